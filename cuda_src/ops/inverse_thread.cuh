// A thread inverts each matrix, in its registers. The loops are unrolled, and selects exchange the
// rows.
#pragma once

#include "core/equilibration.cuh"
#include "core/pivoting.cuh"
#include "core/rows.cuh"
#include "ops/condition.cuh"

namespace cuinv {

template <class T>
DEVICE void exchange_if(bool condition, T& a, T& b) {
  const T first = select(condition, b, a), second = select(condition, a, b);
  a = first;
  b = second;
}

// Only a row below the pivot holds later pivots, and so needs its zeros to be exact.
template <int N, class T>
DEVICE void eliminate_row(T* row, const T* pivot_row, Pivot<T> pivot, int k, bool below) {
  const T m = below ? pivot.multiplier(row[k]) : row[k] * -pivot.inverse;
  UNROLL
  for (int j = 0; j < N; j++) {
    // Rounding the product lets 2 - (1/3) 6 be zero; an FMA would miss that it is singular.
    row[j] = below && j > k ? row[j] + m * pivot_row[j] : multiply_add(m, pivot_row[j], row[j]);
  }
  row[k] = m;
}

// Gives the rows the roots of the diagonal for their exponents, if those suit the matrix.
template <int N, class T>
DEVICE void prefer_roots_by_thread(const T (&a)[N][N], int imbalance, int (&row_exponents)[N]) {
  using Roots = DiagonalRoots<T>;
  Roots all;
  int roots[N];
  UNROLL
  for (int i = 0; i < N; i++) all.include(roots[i] = Roots::of(a[i][i]));
  bool suit = all.template may_suit<0>(N, imbalance);
  UNROLL
  for (int j = 0; j < N; j++) {
    suit &= Roots::bound_column(roots, roots[j], [&](int i) { return a[i][j]; });
  }
  UNROLL
  for (int i = 0; i < N; i++) row_exponents[i] = suit ? roots[i] : row_exponents[i];
}

template <class Out, class T, class Design, class Condition, class Deliver>
DEVICE Status invert_by_thread(RowsOf<T, Design>& rows, Condition& condition, Deliver deliver) {
  constexpr int N = Design::N;
  using Scaling = QuickScaling<T>;
  auto& a = rows.a;
  T scales[N];
  int pivot_rows[N], row_exponents[N], column_exponents[N], top_exponent = 0;
  UNROLL
  for (int i = 0; i < N; i++) pivot_rows[i] = i;
  const auto entry = [&](int i, int j) -> T& { return a[i][j]; };
  Status status = Inverted;
  if constexpr (Condition::IsOn) {
    UNROLL
    for (int i = 0; i < N; i++) entry(i, i) = condition.add_ridge(entry(i, i), true);
    if constexpr (Condition::Equilibrates) {
      const int imbalance = Scaling::template of_rows<0>(a, N, row_exponents);
      prefer_roots_by_thread(a, imbalance, row_exponents);
      UNROLL
      for (int i = 0; i < N; i++) {
        top_exponent = max(top_exponent, row_exponents[i]);
        if (!Scaling::reaches_row(row_exponents[i])) status = OutOfRange;
      }
      const int top_row = top_exponent;
      UNROLL
      for (int j = 0; j < N; j++) {
        column_exponents[j] = Scaling::template scale_column<0>(
            row_exponents, [&](int i) -> T& { return entry(i, j); });
        top_exponent = max(top_exponent, top_row + column_exponents[j]);
        if (!Scaling::reaches_column(column_exponents[j])) status = OutOfRange;
      }
    }
    condition.matrix_norm = condition.template norm<N, N, 0>(entry);
  }

  UNROLL
  for (int k = 0; k < N; k++) {
    UNROLL
    for (int i = k + 1; i < N; i++) {
      const bool larger = magnitude_bits(a[i][k]) > magnitude_bits(a[k][k]);
      UNROLL
      for (int j = 0; j < N; j++) exchange_if(larger, a[k][j], a[i][j]);
      exchange_if(larger, pivot_rows[k], pivot_rows[i]);
      if constexpr (Condition::Equilibrates)
        exchange_if(larger, row_exponents[k], row_exponents[i]);
    }
    const Pivot<T> pivot(a[k][k]);
    status = pivot.status_after(status, k);
    scales[k] = pivot.inverse;
    a[k][k] = T{1};
    UNROLL
    for (int i = 0; i < N; i++) {
      if (i != k) eliminate_row<N>(a[i], a[k], pivot, k, i > k);
    }
  }

  const auto exponent = [&](int i, int j) {  // by which equilibration has scaled the inverse
    return Condition::Equilibrates ? column_exponents[i] + row_exponents[j] : 0;
  };
  const auto unscaled = [&](int i, int j) {
    return Condition::Equilibrates ? Scaling::scale(entry(i, j), exponent(i, j)) : entry(i, j);
  };
  bool all_fit = true;
  UNROLL
  for (int i = 0; i < N; i++) {
    const T scale = select(status == Inverted, scales[i], not_a_number<T>());
    UNROLL
    for (int j = 0; j < N; j++) {
      entry(i, j) = entry(i, j) * scale;
      all_fit &= fits<Out>(unscaled(i, j));
    }
  }
  if constexpr (Condition::IsOn) condition.inverse_norm = condition.template norm<N, N, 0>(entry);
  if constexpr (Condition::IsOn && IsHalf<Out>) {
    if (condition.template may_underflow<Out>(top_exponent)) {
      Underflow<Out> underflow;
      UNROLL
      for (int e = 0; e < N * N; e++) {
        const float weight = power_of_two(0.f, exponent(e / N, e % N));
        underflow.include(unscaled(e / N, e % N), [=](float x) { return x * weight; });
      }
      condition.underflows = underflow.found([](float x) { return x; });
    }
  }
  status = status == Inverted && !all_fit ? OutOfRange : status;
  deliver(status, [&](auto put) {
    UNROLL
    for (int e = 0; e < N * N; e++) put(e / N, pivot_rows[e % N], unscaled(e / N, e % N));
  });
  return status;
}

}  // namespace cuinv
