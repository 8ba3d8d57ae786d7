// This reduces a Hermitian A to A = Q T Q^H. T is real and tridiagonal, and Q is a product of
// reflections and exchanges. An entry next to T's diagonal is called a link.
#pragma once

#include "core/sheet.cuh"
#include "ops/symmetric_pivots.cuh"
#include "ops/tridiagonal.cuh"

namespace cuinv {

template <class T>
DEVICE RealOf<T> size_squared(T x) {
  return real_part(x * conjugate(x));
}

// A stays in the team's registers. A lane that is alone has the Memory there too, so its loops are
// unrolled. Teams have it in shared memory, where one loop serves every reflection.
//
// Reflection k is I - tau v v^H, where v is zero up to its entry k. The lane of row k + 1 has tau.
template <class T, int N, int Lanes, bool KeepsReflections>
class HermitianReduction {
  using Real = RealOf<T>;
  using Own = Dealt<N, Lanes>;
  using Matrix = DealtRows<T, N, N, Lanes>;

  // The last reflection of a complex matrix only makes a link real.
  static constexpr int Count = N - (IsComplex<T> ? 1 : 2);
  static constexpr int Steps = Lanes == 1 ? N : 1;  // this many steps are unrolled
  static constexpr int Panel = Lanes == 1 ? 1 : 4;  // this many columns are skipped together
  // The kept reflections grow from the start of the memory, while the present v and w shrink
  // towards its end. With panels of 4, they never meet if there are 9 entries to spare.
  static constexpr int Length = KeepsReflections ? N * (N - 1) / 2 + 9 : 2 * N;

 public:
  using Memory = TeamStorage<T, Length, 1, Lanes>;

  DEVICE explicit HermitianReduction(Memory& memory) : memory_(memory) {}

  DEVICE Tridiagonal<Real, N> reduce(Matrix& a) {
    T column[Own::Rows] = {};
    Real links[Own::Rows] = {};  // a link joins a row to the row before
    pivots_.begin(a);
    // The first exchange has no reflection. It shares the loop so that it is compiled only once.
    _Pragma("unroll Steps") for (int k = -1; k < Count; k++) {
      pivots_.choose(a, column, k + 1);
      if (k < 0) {
        UNROLL
        for (int r = 0; r < Own::Rows; r++) column[r] = a.a[r][0];
        continue;
      }
      Real link;
      const T tau = choose_reflection(k, column, link);
      Own::for_each_row([&](int r, int i) {
        if (i == k + 1) taus_[r] = tau, links[r] = link;
        if (KeepsReflections && i > k) kept(i) = column[r];
      });
      start_ += N - 2 - k;
      reflect(a, k, tau, column);
    }
    Own::for_each_row([&](int r, int i) {
      if (!IsComplex<T> && i == N - 1) links[r] = real_part(column[r]);
    });
    T diagonal[Own::Rows];
    a.take_diagonal(diagonal);
    Tridiagonal<Real, N> t;
    UNROLL
    for (int i = 0; i < N; i++) {
      t.d[i] = real_part(Own::entry(diagonal, i));
      t.e[i] = i + 1 < N ? Own::entry(links, i + 1) : 0;
    }
    return t;
  }

  // Replaces each of a lane's vectors x by Q x.
  DEVICE void apply(T (&x)[Own::Rows][N]) {
    _Pragma("unroll Steps") for (int k = Count - 1; k >= 0; k--) {
      start_ -= N - 2 - k;
      const T tau = Own::entry(taus_, k + 1);
      T along[Own::Rows] = {};
      for_each_after<1>(
          k, [&](int r, int j) { along[r] = multiply_add(conjugate(kept(j)), x[r][j], along[r]); });
      UNROLL
      for (int r = 0; r < Own::Rows; r++) along[r] = -tau * along[r];
      Own::sync();  // v is then read again, and not held in as many registers as x
      for_each_after<1>(k,
                        [&](int r, int j) { x[r][j] = multiply_add(kept(j), along[r], x[r][j]); });
      pivots_.undo(x, k + 1);
    }
    pivots_.undo(x, 0);
  }

 private:
  DEVICE T& kept(int i) { return memory_(start_ + i - 1); }
  DEVICE T& v(int i) { return memory_(Length - 2 * (N - i)); }
  DEVICE T& w(int i) { return memory_(Length - 2 * (N - i) + 1); }
  static DEVICE bool is_read(int i, int k) { return i + Panel - 1 > k; }

  static DEVICE Real sum_of_team(Real x) { return sum_of_lanes<Lanes - 1>(x); }

  // Calls f(r, j) for each of a lane's rows, and each j > k, which may index registers. It takes or
  // skips a Group of columns together.
  template <int Group, class F>
  static DEVICE void for_each_after(int k, F f) {
    UNROLL
    for (int first = 0; first < N; first += Group) {
      if (first + Group - 1 <= k) continue;
      UNROLL
      for (int j = first; j < first + Group && j < N; j++) {
        UNROLL
        for (int r = 0; r < Own::Rows && j > 0; r++) f(r, j);
      }
    }
  }

  // This works as LAPACK's larfg does. It replaces the lane's entries of column k by those of v,
  // and returns tau.
  DEVICE T choose_reflection(int k, T (&column)[Own::Rows], Real& link) {
    const T head = Own::entry(column, k + 1);
    Real rest = 0;
    Own::for_each_row([&](int r, int i) {
      if (i > k + 1) rest += size_squared(column[r]);
    });
    const Real re = real_part(head);
    rest = sum_of_team(rest);
    if constexpr (IsComplex<T>) rest = fma(head.im, head.im, rest);
    const bool is_needed = rest > EigenRange<Real>::floor_squared();
    link = is_needed ? -copysign(sqrt(fma(re, re, rest)), re) : re;
    const T gap = select(is_needed, head + T{-link}, T{1}), scale = reciprocal(gap);
    Own::for_each_row([&](int r, int i) {
      column[r] = select(i > k + 1, column[r] * scale, T{Real(i == k + 1)});
      if (is_read(i, k)) v(i) = column[r];
    });
    Own::sync();
    return map_parts(gap, [=](Real x) { return is_needed ? -x / link : 0; });
  }

  // Applies the reflection from both sides, which subtracts v w^H + w v^H. Both vectors are zero up
  // to entry k. `column` has the lane's entries of v, and is left with its entries of the next
  // column.
  DEVICE void reflect(Matrix& a, int k, T tau, T (&column)[Own::Rows]) {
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
      own_w[r] = select(i > k, multiply_add(tau, own_w[r], times(own_v[r], correction)), T{});
      if (is_read(i, k)) w(i) = own_w[r];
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

  Memory& memory_;
  SymmetricPivots<T, N, Lanes> pivots_;
  int start_ = 0;  // the present kept reflection starts k entries after this place
  T taus_[Own::Rows] = {};
};

}  // namespace cuinv
