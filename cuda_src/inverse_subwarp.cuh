// A group of lanes per matrix. Lane l of the group holds rows [l Rows, (l + 1) Rows) in registers.
//
// Rows never move: the pivot row is shuffled to the group, and itself gets a zero multiplier. Each
// update writes one register to the left, so the pivot column is always register 0, and the loop
// stays rolled without indexing registers at run time. After N steps the columns are back in place.
#pragma once

#include "equilibration.cuh"
#include "gauge.cuh"
#include "pivoting.cuh"
#include "tile.cuh"

namespace cuinv {

// The shifts of Count equilibrated matrices.
template <int N, int Count, bool Equilibrates>
struct ShiftRecord {
  short row_shifts[N][Count], column_shifts[N][Count];
};
template <int N, int Count>
struct ShiftRecord<N, Count, false> {};

template <int N, int GroupLanes>
struct SubwarpPerMatrix {
  static constexpr int Size = N, Lanes = GroupLanes, Rows = ceil_div(N, Lanes);
  static constexpr int Count = WarpSize / Lanes;

  // The record of each step, for the end. The matrix is the last index, to spread the banks.
  template <class T, bool Equilibrates>
  struct Scratch : ShiftRecord<N, Count, Equilibrates> {
    T scales[N][Count];
    unsigned char pivot_rows[N][Count];
  };

  template <class In, class Out, class Gauge, class T = Working<In>>
  static DEVICE Status invert(Tile<In, N, Count, Rows> from, Tile<Out, N, Count, Rows> to,
                              Scratch<T, Gauge::Equilibrates>& steps, Gauge& gauge) {
    using Shifts = QuickShifts<T>;
    const unsigned matrix = lane_id() / Lanes, top = lane_id() % Lanes * Rows;
    const auto exists = [&](int i) { return Lanes * Rows == N || top + i < N; };
    T a[Rows][N];
    unsigned tags[Rows];  // once a row has been the pivot, the step at which it was
    UNROLL
    for (int i = 0; i < Rows; i++) {
      from.template take<N>(matrix, exists(i) ? top + i : N - 1, a[i]);
      tags[i] = exists(i) ? candidate_tag(top + i) : 0;
    }
    const auto with_ridge = [&](auto& gauge, int i, int j) {
      // Only these of a lane's entries can be on the diagonal.
      if (j % Rows == i) a[i][j] = gauge.shifted(a[i][j], top + i == j);
      return select(exists(i), a[i][j], T{});
    };
    Status status = Inverted;
    int top_shift = 0;
    if constexpr (Gauge::Equilibrates) {
      int row_shifts[Rows];
      bool in_reach = true;
      UNROLL
      for (int i = 0; i < Rows; i++) {
        UNROLL
        for (int j = 0; j < N; j++) a[i][j] = with_ridge(gauge, i, j);
        row_shifts[i] = exists(i) ? Shifts::template of_row<N>(a[i]) : Shifts::NoRow;
        in_reach &= Shifts::reaches_row(row_shifts[i]);
        if (exists(i)) {
          steps.row_shifts[top + i][matrix] = row_shifts[i];
          top_shift = max(top_shift, row_shifts[i]);
        }
      }
      UNROLL
      for (int j = 0; j < N; j++) {
        const int shift = Shifts::template scale_column<Lanes - 1>(
            row_shifts, [&](int i) -> T& { return a[i][j]; });
        in_reach &= Shifts::reaches_column(shift);
        if (top == 0) steps.column_shifts[j][matrix] = shift;
      }
      if (group_max<Lanes>(!in_reach)) status = OutOfRange;
      gauge.of_matrix =
          gauge.template norm<Rows, N, Lanes - 1>([&](int i, int j) { return a[i][j]; });
    } else if constexpr (Gauge::IsOn) {
      gauge.of_matrix = gauge.template norm<Rows, N, Lanes - 1>(
          [&](int i, int j) { return with_ridge(gauge, i, j); });
    }

    ROLLED
    for (int k = 0; k < N; k++) {
      unsigned keys[Rows], best = 0;
      UNROLL
      for (int i = 0; i < Rows; i++) best = max(best, keys[i] = pivot_key(a[i][0], tags[i]));
      best = group_max<Lanes>(best);
      const auto from_pivot_row = [&](int j) {
        T x = a[0][j];
        UNROLL
        for (int i = 1; i < Rows; i++) x = select(keys[i] == best, a[i][j], x);
        return shuffle<Lanes>(x, row_of(best) / Rows);
      };

      const Pivot<T> pivot(from_pivot_row(0));
      status = pivot.judge(status, k);
      if (top == 0) {
        steps.scales[k][matrix] = pivot.inverse;
        steps.pivot_rows[k][matrix] = row_of(best);
      }
      T m[Rows];
      UNROLL
      for (int i = 0; i < Rows; i++) m[i] = select(keys[i] == best, T{}, pivot.multiplier(a[i][0]));
      UNROLL
      for (int j = 1; j < N; j++) {
        const T x = from_pivot_row(j);
        UNROLL
        for (int i = 0; i < Rows; i++) a[i][j - 1] = multiply_add(m[i], x, a[i][j]);
      }
      UNROLL
      for (int i = 0; i < Rows; i++) {
        a[i][N - 1] = select(keys[i] == best, T{1}, m[i]);
        tags[i] = keys[i] == best ? k : tags[i];
      }
    }

    __syncwarp();  // the steps are on record, and the two tiles share their memory
    T scales[Rows];
    Out* results[Rows];
    UNROLL
    for (int i = 0; i < Rows; i++) {
      scales[i] = select(status == Inverted, steps.scales[tags[i]][matrix], not_a_number<T>());
      results[i] = to.row(matrix, tags[i]);
    }
    const auto unscaled = [&](T y, int i, unsigned column) {
      if constexpr (Gauge::Equilibrates) {
        return Shifts::scale(
            y, steps.column_shifts[tags[i]][matrix] + steps.row_shifts[column][matrix]);
      } else {
        return y;
      }
    };
    bool all_fit = true;
    UNROLL
    for (int j = 0; j < N; j++) {
      const unsigned column = steps.pivot_rows[j][matrix];
      UNROLL
      for (int i = 0; i < Rows; i++) {
        const T y = a[i][j] * scales[i], x = unscaled(y, i, column);
        all_fit &= fits<Out>(x) | !exists(i);
        if (exists(i)) results[i][column] = Format<Out>::narrow(x);
        a[i][j] = select(exists(i), y, T{});
      }
      if constexpr (Gauge::IsOn) {
        const auto sum =
            gauge.template norm<Rows, 1, Lanes - 1>([&](int i, int) { return a[i][j]; });
        gauge.of_inverse = j ? larger(gauge.of_inverse, sum) : sum;
      }
    }
    if constexpr (Gauge::IsOn && IsHalf<Out>) {
      if (__any_sync(AllLanes, gauge.template may_underflow<Out>(top_shift))) {
        Underflow<Out, Gauge::Equilibrates> underflow;
        UNROLL
        for (int j = 0; j < N; j++) {
          UNROLL
          for (int i = 0; i < Rows; i++) {
            underflow.include(unscaled(a[i][j], i, steps.pivot_rows[j][matrix]), a[i][j]);
          }
        }
        gauge.underflows = underflow.found([](float x) { return largest_of_lanes<Lanes - 1>(x); });
      }
    }
    const bool any_misfit = group_max<Lanes>(!all_fit);
    return status == Inverted && any_misfit ? OutOfRange : status;
  }
};

}  // namespace cuinv
