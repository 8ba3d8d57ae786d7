// A thread per matrix: unrolled, with the whole matrix in registers and rows exchanged by selects.
#pragma once

#include "equilibration.cuh"
#include "gauge.cuh"
#include "pivoting.cuh"
#include "tile.cuh"

namespace cuinv {

template <class T>
DEVICE void swap_if(bool condition, T& a, T& b) {
  const T first = select(condition, b, a), second = select(condition, a, b);
  a = first;
  b = second;
}

template <int N>
struct ThreadPerMatrix {
  static constexpr int Size = N, Lanes = 1, Rows = N, Count = WarpSize;

  template <class T, bool Equilibrates>
  struct Scratch {};

  template <class In, class Out, class Gauge, class T = Working<In>>
  static DEVICE Status invert(Tile<In, N, Count, Rows> from, Tile<Out, N, Count, Rows> to,
                              Scratch<T, Gauge::Equilibrates>&, Gauge& gauge) {
    using Shifts = QuickShifts<T>;
    T a[N * N], scales[N];
    int pivot_rows[N], row_shifts[N], column_shifts[N], top_shift = 0;
    from.template take<N * N>(lane_id(), 0, a);
    UNROLL
    for (int i = 0; i < N; i++) pivot_rows[i] = i;
    const auto entry = [&](int i, int j) -> T& { return a[i * N + j]; };
    Status status = Inverted;
    if constexpr (Gauge::IsOn) {
      UNROLL
      for (int i = 0; i < N; i++) entry(i, i) = gauge.shifted(entry(i, i), true);
      if constexpr (Gauge::Equilibrates) {
        UNROLL
        for (int i = 0; i < N; i++) {
          row_shifts[i] = Shifts::template of_row<N>(a + i * N);
          top_shift = max(top_shift, row_shifts[i]);
          if (!Shifts::reaches_row(row_shifts[i])) status = OutOfRange;
        }
        UNROLL
        for (int j = 0; j < N; j++) {
          column_shifts[j] = Shifts::template scale_column<0>(
              row_shifts, [&](int i) -> T& { return entry(i, j); });
          if (!Shifts::reaches_column(column_shifts[j])) status = OutOfRange;
        }
      }
      gauge.of_matrix = gauge.template norm<N, N, 0>(entry);
    }

    UNROLL
    for (int k = 0; k < N; k++) {
      UNROLL
      for (int i = k + 1; i < N; i++) {
        const bool larger = magnitude_bits(a[i * N + k]) > magnitude_bits(a[k * N + k]);
        UNROLL
        for (int j = 0; j < N; j++) swap_if(larger, a[k * N + j], a[i * N + j]);
        swap_if(larger, pivot_rows[k], pivot_rows[i]);
        if constexpr (Gauge::Equilibrates) swap_if(larger, row_shifts[k], row_shifts[i]);
      }
      const Pivot<T> pivot(a[k * N + k]);
      status = pivot.judge(status, k);
      scales[k] = pivot.inverse;
      a[k * N + k] = T{1};
      UNROLL
      for (int i = 0; i < N; i++) {
        if (i != k) eliminate(a + i * N, a + k * N, pivot, k, i > k);
      }
    }

    __syncwarp();  // the two tiles share their memory
    Out* const result = to.row(lane_id(), 0);
    const auto unscaled = [&](int i, int j) {
      if constexpr (Gauge::Equilibrates) {
        return Shifts::scale(entry(i, j), column_shifts[i] + row_shifts[j]);
      } else {
        return entry(i, j);
      }
    };
    bool all_fit = true;
    UNROLL
    for (int i = 0; i < N; i++) {
      const T scale = select(status == Inverted, scales[i], not_a_number<T>());
      UNROLL
      for (int j = 0; j < N; j++) {
        entry(i, j) = entry(i, j) * scale;
        const T x = unscaled(i, j);
        all_fit &= fits<Out>(x);
        result[i * N + pivot_rows[j]] = Format<Out>::narrow(x);
      }
    }
    if constexpr (Gauge::IsOn) gauge.of_inverse = gauge.template norm<N, N, 0>(entry);
    if constexpr (Gauge::IsOn && IsHalf<Out>) {
      if (gauge.template may_underflow<Out>(top_shift)) {
        Underflow<Out, Gauge::Equilibrates> underflow;
        UNROLL
        for (int e = 0; e < N * N; e++) underflow.include(unscaled(e / N, e % N), a[e]);
        gauge.underflows = underflow.found([](float x) { return x; });
      }
    }
    return status == Inverted && !all_fit ? OutOfRange : status;
  }

 private:
  // Only a row below the pivot holds later pivots, and so needs its zeros to be exact.
  template <class T>
  static DEVICE void eliminate(T* row, const T* pivot_row, Pivot<T> pivot, int k, bool below) {
    const T m = below ? pivot.multiplier(row[k]) : row[k] * -pivot.inverse;
    UNROLL
    for (int j = 0; j < N; j++) {
      // Rounding the product lets 2 - (1/3) 6 be zero; an FMA would miss that it is singular.
      row[j] = below && j > k ? row[j] + m * pivot_row[j] : multiply_add(m, pivot_row[j], row[j]);
    }
    row[k] = m;
  }
};

}  // namespace cuinv
