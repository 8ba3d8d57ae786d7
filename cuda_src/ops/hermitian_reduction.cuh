// A = Q T Q^H for a Hermitian A, where T is real and tridiagonal, and Q is a product of
// reflections.
#pragma once

#include "core/sheet.cuh"
#include "ops/tridiagonal.cuh"

namespace cuinv {

template <class T>
DEVICE RealOf<T> size_squared(T x) {
  return real_part(x * conjugate(x));
}

// A stays in the team's registers. A lane that is alone has all this there too, so its loops are
// unrolled. Teams have it in shared memory, where one loop serves every reflection.
template <class T, int N, int Lanes, bool KeepsReflections>
struct HermitianReduction {
  using Real = RealOf<T>;
  using Own = Dealt<N, Lanes>;
  using Matrix = DealtRows<T, N, N, Lanes>;
  template <class Entry, int Length = N>
  using Storage = TeamStorage<Entry, Length, 1, Lanes>;

  // Reflection k is I - tau(k) v v^H, where v is zero up to its entry k.
  struct Reflections {
    Storage<T, (KeepsReflections && N > 1 ? N * (N - 1) / 2 : 1)> triangle;
    Storage<T, (KeepsReflections ? N : 1)> tau;

    DEVICE T& v(int i, int k) { return triangle(i * (i - 1) / 2 + k); }

    // Replaces each of a lane's vectors x by Q x.
    DEVICE void apply(T (&x)[Own::Rows][N]) {
      _Pragma("unroll Steps") for (int k = Count - 1; k >= 0; k--) {
        T along[Own::Rows] = {};
        for_each_after(k, [&](int r, int j) {
          along[r] = multiply_add(conjugate(v(j, k)), x[r][j], along[r]);
        });
        UNROLL
        for (int r = 0; r < Own::Rows; r++) along[r] = -tau(k) * along[r];
        Own::sync();  // v is then read again, and not held in as many registers as x
        for_each_after(k,
                       [&](int r, int j) { x[r][j] = multiply_add(v(j, k), along[r], x[r][j]); });
      }
    }
  };

  Storage<T> v, w;  // of the present reflection
  Storage<Real> links;

  DEVICE Tridiagonal<Real, N> reduce(Matrix& a, Reflections& kept) {
    T column[Own::Rows];
    UNROLL
    for (int r = 0; r < Own::Rows; r++) column[r] = a.a[r][0];
    _Pragma("unroll Steps") for (int k = 0; k < Count; k++) {
      const T tau = choose_reflection(k, column);
      if constexpr (KeepsReflections) {
        if (Own::row(0) == 0) kept.tau(k) = tau;
        Own::for_each_row([&](int r, int i) {
          if (i > k) kept.v(i, k) = column[r];
        });
      }
      reflect(a, k, tau, column);
    }
    Own::for_each_row([&](int r, int i) {
      T diagonal{};
      UNROLL
      for (int j = r * Lanes; j < (r + 1) * Lanes && j < N; j++) {
        diagonal = select(i == j, a.a[r][j], diagonal);
      }
      w(i) = diagonal;
      if (!IsComplex<T> && N > 1 && i == N - 1) links(i - 1) = real_part(column[r]);
    });
    Own::sync();
    Tridiagonal<Real, N> t;
    UNROLL
    for (int i = 0; i < N; i++) {
      t.d[i] = real_part(w(i));
      t.e[i] = i + 1 < N ? links(i) : 0;
    }
    return t;
  }

 private:
  // The last reflection of a complex matrix only makes a link real.
  static constexpr int Count = N - (IsComplex<T> ? 1 : 2);
  static constexpr int Steps = Lanes == 1 ? N : 1;  // to unroll

  static DEVICE Real sum_of_team(Real x) {
    return combine_lanes<Lanes - 1>(x, [](Real a, Real b) { return a + b; });
  }

  // Calls f(r, j) for each of a lane's rows, and each j > k, which may index registers. It takes or
  // skips a Panel of them together.
  template <int Panel = 1, class F>
  static DEVICE void for_each_after(int k, F f) {
    UNROLL
    for (int first = 0; first < N; first += Panel) {
      if (first + Panel - 1 <= k) continue;
      UNROLL
      for (int j = first; j < first + Panel && j < N; j++) {
        UNROLL
        for (int r = 0; r < Own::Rows && j > 0; r++) f(r, j);
      }
    }
  }

  // As LAPACK's larfg. It replaces the lane's entries of column k by those of v, and returns tau.
  DEVICE T choose_reflection(int k, T (&column)[Own::Rows]) {
    T head{};
    Real rest = 0;
    Own::for_each_row([&](int r, int i) {
      head = select(i == k + 1, column[r], head);
      if (i > k + 1) rest += size_squared(column[r]);
    });
    if constexpr (Lanes > 1) head = shuffle<Lanes>(head, (k + 1) % Lanes);
    const Real re = real_part(head);
    rest = sum_of_team(rest);
    if constexpr (IsComplex<T>) rest = fma(head.im, head.im, rest);
    const bool is_needed = rest > EigenRange<Real>::floor_squared();
    const Real link = is_needed ? -copysign(sqrt(fma(re, re, rest)), re) : re;
    const T gap = select(is_needed, head + T{-link}, T{1}), scale = reciprocal(gap);
    Own::for_each_row([&](int r, int i) {
      v(i) = column[r] = select(i > k + 1, column[r] * scale, T{Real(i == k + 1)});
    });
    if (Own::row(0) == 0) links(k) = link;
    Own::sync();
    return map_parts(gap, [=](Real x) { return is_needed ? -x / link : 0; });
  }

  // From both sides, which subtracts v w^H + w v^H. Up to entry k both are zero. It is given the
  // lane's entries of v, and leaves those of the next column.
  DEVICE void reflect(Matrix& a, int k, T tau, T (&column)[Own::Rows]) {
    constexpr int Panel = Lanes == 1 ? 1 : 4;
    T own_v[Own::Rows] = {}, own_w[Own::Rows] = {};
    for_each_after<Panel>(
        k, [&](int r, int j) { own_w[r] = multiply_add(a.a[r][j], v(j), own_w[r]); });
    Real form = 0;  // v^H A v
    Own::for_each_row([&](int r, int i) {
      own_v[r] = column[r];
      if (i > k) form += real_part(conjugate(own_v[r]) * own_w[r]);
    });
    const Real correction = sum_of_team(form) * size_squared(tau) / -2;
    Own::for_each_row([&](int r, int i) {
      w(i) = own_w[r] =
          select(i > k, multiply_add(tau, own_w[r], times(own_v[r], correction)), T{});
    });
    Own::sync();
    for_each_after<Panel>(k, [&](int r, int j) {
      if (Lanes == 1 && r <= k) return;
      T& x = a.a[r][j];
      x = multiply_add(own_v[r], -conjugate(w(j)), multiply_add(own_w[r], -conjugate(v(j)), x));
      column[r] = select(j == k + 1, x, column[r]);
    });
    Own::sync();
  }
};

}  // namespace cuinv
