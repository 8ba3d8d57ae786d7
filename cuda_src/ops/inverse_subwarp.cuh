// A team of lanes inverts each matrix, with implicit pivoting. It holds the matrix as rows.cuh
// says.
#pragma once

#include "core/equilibration.cuh"
#include "core/rows.cuh"
#include "ops/condition.cuh"
#include "ops/elimination_step.cuh"

namespace cuinv {

// This records the exponents of Count equilibrated matrices.
template <int N, int Count, bool Equilibrates>
struct ScalingRecord {
  short row_exponents[N][Count], column_exponents[N][Count];
};
template <int N, int Count>
struct ScalingRecord<N, Count, false> {};

// This records each step, for the final scaling and permutation. The matrix is the last index, to
// spread the banks.
template <class T, int N, int Count, bool Equilibrates>
struct StepRecord : ScalingRecord<N, Count, Equilibrates> {
  T scales[N][Count];
  unsigned char pivot_rows[N][Count];
};
template <class T, int N, bool Equilibrates>
struct StepRecord<T, N, WarpSize, Equilibrates> {};  // a thread with a whole matrix needs none

// Gives the rows the roots of the diagonal for their exponents, if those suit the matrix.
template <int Lanes, int Rows, int N, class T>
DEVICE void prefer_roots_by_subwarp(const T (&a)[Rows][N], int imbalance,
                                    int (&row_exponents)[Rows]) {
  using Roots = DiagonalRoots<T>;
  const unsigned top = lane_id() % Lanes * Rows;
  Roots all;
  int roots[Rows];
  UNROLL
  for (int i = 0; i < Rows; i++) {
    T diagonal{};
    UNROLL
    for (int j = i; j < N; j += Rows) diagonal = select(top + i == j, a[i][j], diagonal);
    roots[i] = top + i < N ? Roots::of(diagonal) : QuickScaling<T>::NoRow;
    if (top + i < N) all.include(roots[i]);
  }
  bool suit = all.template may_suit<Lanes - 1>(N, imbalance);
  if (!__any_sync(AllLanes, suit)) return;
  UNROLL
  for (int j = 0; j < N; j++) {
    const int of_column = shuffle<Lanes>(roots[j % Rows], j / Rows);
    suit &= Roots::bound_column(roots, of_column, [&](int i) { return a[i][j]; });
  }
  suit = !group_max<Lanes>(!suit);
  UNROLL
  for (int i = 0; i < Rows; i++) row_exponents[i] = suit ? roots[i] : row_exponents[i];
}

template <class Out, class T, class Design, class Steps, class Condition, class Deliver>
DEVICE Status invert_by_subwarp(RowsOf<T, Design>& rows, Steps& steps, Condition& condition,
                                Deliver deliver) {
  constexpr int N = Design::N, Lanes = Design::Lanes, Rows = Design::Rows;
  using Scaling = QuickScaling<T>;
  const unsigned matrix = lane_id() / Lanes, top = lane_id() % Lanes * Rows;
  const auto exists = [&](int i) { return Lanes * Rows == N || top + i < N; };
  auto& a = rows.a;
  unsigned tags[Rows];  // a pivot row's tag becomes the number of its step
  UNROLL
  for (int i = 0; i < Rows; i++) tags[i] = exists(i) ? candidate_tag(top + i) : 0;
  const auto with_ridge = [&](auto& condition, int i, int j) {
    // Only these of a lane's entries can be on the diagonal.
    if (j % Rows == i) a[i][j] = condition.add_ridge(a[i][j], top + i == j);
    return select(exists(i), a[i][j], T{});
  };
  Status status = Inverted;
  int top_exponent = 0;
  if constexpr (Condition::Equilibrates) {
    int row_exponents[Rows];
    bool in_reach = true;
    UNROLL
    for (int i = 0; i < Rows; i++) {
      UNROLL
      for (int j = 0; j < N; j++) a[i][j] = with_ridge(condition, i, j);
    }
    const int count = Lanes * Rows == N ? Rows : N - static_cast<int>(top);
    const int imbalance = Scaling::template of_rows<Lanes - 1>(a, count, row_exponents);
    prefer_roots_by_subwarp<Lanes>(a, imbalance, row_exponents);
    UNROLL
    for (int i = 0; i < Rows; i++) {
      in_reach &= Scaling::reaches_row(row_exponents[i]);
      if (exists(i)) {
        steps.row_exponents[top + i][matrix] = row_exponents[i];
        top_exponent = max(top_exponent, row_exponents[i]);
      }
    }
    const int top_row = top_exponent;
    UNROLL
    for (int j = 0; j < N; j++) {
      const int exponent = Scaling::template scale_column<Lanes - 1>(
          row_exponents, [&](int i) -> T& { return a[i][j]; });
      in_reach &= Scaling::reaches_column(exponent);
      top_exponent = max(top_exponent, top_row + exponent);
      if (top == 0) steps.column_exponents[j][matrix] = exponent;
    }
    if (group_max<Lanes>(!in_reach)) status = OutOfRange;
    condition.matrix_norm =
        condition.template norm<Rows, N, Lanes - 1>([&](int i, int j) { return a[i][j]; });
  } else if constexpr (Condition::IsOn) {
    condition.matrix_norm = condition.template norm<Rows, N, Lanes - 1>(
        [&](int i, int j) { return with_ridge(condition, i, j); });
  }

  ROLLED
  for (int k = 0; k < N; k++) {
    eliminate_column<Lanes>(a, tags, k, 1, [&](const Pivot<T>& pivot, unsigned row) {
      status = pivot.status_after(status, k);
      if (top == 0) {
        steps.scales[k][matrix] = pivot.inverse;
        steps.pivot_rows[k][matrix] = row;
      }
    });
  }

  __syncwarp();  // the steps are on record
  T scales[Rows];
  UNROLL
  for (int i = 0; i < Rows; i++) {
    scales[i] = select(status == Inverted, steps.scales[tags[i]][matrix], not_a_number<T>());
  }
  const auto exponent = [&](int i, int j) {  // by which equilibration has scaled the inverse
    if constexpr (Condition::Equilibrates) {
      const unsigned column = steps.pivot_rows[j][matrix];
      return steps.column_exponents[tags[i]][matrix] + steps.row_exponents[column][matrix];
    } else {
      return 0;
    }
  };
  UNROLL
  for (int j = 0; j < N; j++) {
    UNROLL
    for (int i = 0; i < Rows; i++) a[i][j] = select(exists(i), a[i][j] * scales[i], T{});
    if constexpr (Condition::IsOn) {
      const auto sum =
          condition.template norm<Rows, 1, Lanes - 1>([&](int i, int) { return a[i][j]; });
      condition.inverse_norm = j ? larger(condition.inverse_norm, sum) : sum;
    }
  }
  bool all_fit = true;
  UNROLL
  for (int j = 0; j < N; j++) {
    UNROLL
    for (int i = 0; i < Rows; i++) {
      if (Condition::Equilibrates) a[i][j] = Scaling::scale(a[i][j], exponent(i, j));
      all_fit &= fits<Out>(a[i][j]) | !exists(i);
    }
  }
  if constexpr (Condition::Equilibrates && HasFloatRange<Out>) {
    // Within the scaling's reach this is very rare, and the exact test is slow to compile. So the
    // second try decides.
    all_fit &= !condition.template may_underflow<Out>(top_exponent);
  } else if constexpr (Condition::IsOn && IsHalf<Out>) {
    if (__any_sync(AllLanes, condition.template may_underflow<Out>(top_exponent))) {
      Underflow<Out> underflow;
      UNROLL
      for (int j = 0; j < N; j++) {
        UNROLL
        for (int i = 0; i < Rows; i++) {
          const float weight = power_of_two(0.f, exponent(i, j));
          underflow.include(a[i][j], [=](float x) { return x * weight; });
        }
      }
      condition.underflows =
          underflow.found([](float x) { return largest_of_lanes<Lanes - 1>(x); });
    }
  }
  const bool any_misfit = group_max<Lanes>(!all_fit);
  status = status == Inverted && any_misfit ? OutOfRange : status;
  deliver(status, [&](auto put) {
    UNROLL
    for (int j = 0; j < N; j++) {
      const unsigned column = steps.pivot_rows[j][matrix];
      UNROLL
      for (int i = 0; i < Rows; i++) {
        if (exists(i)) put(tags[i], column, a[i][j]);
      }
    }
  });
  return status;
}

}  // namespace cuinv
