// A thread per matrix: unrolled, with the whole matrix in registers and rows exchanged by selects.
#pragma once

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

  template <class T>
  struct Scratch {};

  template <class In, class Out, class Gauge, class T = Working<In>>
  static DEVICE Status invert(Tile<In, N, Count, Rows> from, Tile<Out, N, Count, Rows> to,
                              Scratch<T>&, Gauge& gauge) {
    T a[N * N], scales[N];
    int pivot_rows[N];
    from.template take<N * N>(lane_id(), 0, a);
    UNROLL
    for (int i = 0; i < N; i++) pivot_rows[i] = i;
    const auto entry = [&](int i, int j) -> T& { return a[i * N + j]; };
    if constexpr (Gauge::IsOn) {
      UNROLL
      for (int i = 0; i < N; i++) entry(i, i) = gauge.shifted(entry(i, i), true);
      gauge.of_matrix = gauge.template norm<N, N, 0>(entry);
    }

    Status status = Inverted;
    UNROLL
    for (int k = 0; k < N; k++) {
      UNROLL
      for (int i = k + 1; i < N; i++) {
        const bool larger = magnitude_bits(a[i * N + k]) > magnitude_bits(a[k * N + k]);
        UNROLL
        for (int j = 0; j < N; j++) swap_if(larger, a[k * N + j], a[i * N + j]);
        swap_if(larger, pivot_rows[k], pivot_rows[i]);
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
    bool all_fit = true;
    UNROLL
    for (int i = 0; i < N; i++) {
      const T scale = select(status == Inverted, scales[i], not_a_number<T>());
      UNROLL
      for (int j = 0; j < N; j++) {
        const T x = entry(i, j) = entry(i, j) * scale;
        all_fit &= fits<Out>(x);
        result[i * N + pivot_rows[j]] = Format<Out>::narrow(x);
      }
    }
    if constexpr (Gauge::IsOn) gauge.of_inverse = gauge.template norm<N, N, 0>(entry);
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
