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

// A lane that is alone has this in its registers, so its loops are unrolled. Teams have it in
// shared memory, where short loops serve any n.
template <class T, int N, int Lanes>
struct HermitianReduction {
  using Real = RealOf<T>;
  using Own = Dealt<N, Lanes>;
  template <class Entry, int Width>
  using Storage = TeamStorage<Entry, N, Width, Lanes>;

  // Reflection k is I - tau(k) v v^H, and its v replaces column k below the diagonal.
  Storage<T, N> a;
  Storage<T, 1> tau, w;
  Storage<Real, 1> links;

  DEVICE Tridiagonal<Real, N> reduce() {
    _Pragma("unroll Steps") for (int k = 0; k < Reflections; k++) reflect(k, choose_reflection(k));
    Tridiagonal<Real, N> t;
    UNROLL
    for (int i = 0; i < N; i++) {
      t.d[i] = real_part(a(i, i));
      t.e[i] = i < Reflections ? links(i) : i + 1 < N ? real_part(a(i + 1, i)) : 0;
    }
    return t;
  }

  // Replaces each of a lane's vectors x by Q x.
  DEVICE void restore(T (&x)[Own::Rows][N]) {
    _Pragma("unroll Steps") for (int k = Reflections - 1; k >= 0; k--) {
      T along[Own::Rows] = {};
      for_each_after(
          k, [&](int r, int j) { along[r] = multiply_add(conjugate(a(j, k)), x[r][j], along[r]); });
      UNROLL
      for (int r = 0; r < Own::Rows; r++) along[r] = -tau(k) * along[r];
      Own::sync();  // v is then read again, and not held in as many registers as x
      for_each_after(k, [&](int r, int j) { x[r][j] = multiply_add(a(j, k), along[r], x[r][j]); });
    }
  }

 private:
  // The last of a complex matrix only makes a link real.
  static constexpr int Reflections = N - (IsComplex<T> ? 1 : 2);
  static constexpr int Steps = Lanes == 1 ? N : 1;  // to unroll

  static DEVICE Real sum_of_team(Real x) {
    return combine_lanes<Lanes - 1>(x, [](Real a, Real b) { return a + b; });
  }

  // Calls f(j) for each j > k.
  template <class F>
  static DEVICE void loop_after(int k, F f) {
    if constexpr (Lanes == 1) {
      UNROLL
      for (int j = 1; j < N; j++) {
        if (j > k) f(j);
      }
    } else {
      _Pragma("unroll 4") for (int j = k + 1; j < N; j++) f(j);
    }
  }

  // Calls f(r, j) for each of a lane's vectors, and each j > k, which may index registers.
  template <class F>
  static DEVICE void for_each_after(int k, F f) {
    UNROLL
    for (int j = 1; j < N; j++) {
      UNROLL
      for (int r = 0; r < Own::Rows; r++) {
        if (j > k) f(r, j);
      }
    }
  }

  // As LAPACK's larfg. Returns tau.
  DEVICE T choose_reflection(int k) {
    const T head = a(k + 1, k);
    const Real re = real_part(head);
    Real rest = 0;
    Own::for_each_row([&](int, int i) {
      if (i > k + 1) rest += size_squared(a(i, k));
    });
    rest = sum_of_team(rest);
    if constexpr (IsComplex<T>) rest = fma(head.im, head.im, rest);
    const bool is_needed = rest > EigenRange<Real>::floor_squared();
    const Real link = is_needed ? -copysign(sqrt(fma(re, re, rest)), re) : re;
    const T gap = select(is_needed, head + T{-link}, T{1}), scale = reciprocal(gap);
    const T factor = map_parts(gap, [=](Real x) { return is_needed ? -x / link : 0; });
    Own::sync();
    Own::for_each_row([&](int, int i) {
      if (i > k) a(i, k) = select(i == k + 1, T{1}, a(i, k) * scale);
    });
    if (Own::row(0) == 0) {
      tau(k) = factor;
      links(k) = link;
    }
    Own::sync();
    return factor;
  }

  // From both sides, which subtracts v w^H + w v^H from the rows and columns after k.
  DEVICE void reflect(int k, T factor) {
    T v[Own::Rows] = {}, own_w[Own::Rows] = {};
    loop_after(k, [&](int j) {
      UNROLL
      for (int r = 0; r < Own::Rows; r++) {
        own_w[r] = multiply_add(a(Own::row_or_last(r), j), a(j, k), own_w[r]);
      }
    });
    Real form = 0;  // v^H A v
    Own::for_each_row([&](int r, int i) {
      if (i <= k) return;
      v[r] = a(i, k);
      form += real_part(conjugate(v[r]) * own_w[r]);
    });
    const Real correction = sum_of_team(form) * size_squared(factor) / -2;
    Own::for_each_row([&](int r, int i) {
      w(i) = own_w[r] = multiply_add(factor, own_w[r], times(v[r], correction));
    });
    Own::sync();
    loop_after(k, [&](int j) {
      const T right_v = -conjugate(a(j, k)), right_w = -conjugate(w(j));
      Own::for_each_row([&](int r, int i) {
        if (i > k) a(i, j) = multiply_add(v[r], right_w, multiply_add(own_w[r], right_v, a(i, j)));
      });
    });
    Own::sync();
  }
};

}  // namespace cuinv
