// Small matrices, one per SIMD lane. Lanes never mix, so a matrix gives the same bits in any.
#pragma once

#include "pivoting.hpp"
#include "singularity.hpp"
#include "transpose.hpp"

namespace cuinv::CUINV_ISA {

// Reports on the lanes that are `doubtful`, or whose pivots or results, the latter summed in
// `poison`, are not finite. Returns whether there is none.
template <class Z, int N>
INLINE bool report_lanes(const Z (&pivots)[N], typename Z::Reals poison, typename Z::Mask doubtful,
                         Status* status) {
  UNROLL
  for (int k = 0; k < N; k++) pivots[k].poison(poison);
  if (!any((poison != poison) | doubtful)) [[likely]]
    return true;
  for (int lane = 0; lane < Z::Lanes; lane++) {
    if (doubtful[lane]) status[lane] = Doubtful;
    if (poison[lane] != poison[lane]) status[lane] = diagnose(pivots, N, lane);
  }
  return false;
}

// The smallest matrices: unrolled, with rows exchanged under masks.
template <class Z, int N>
INLINE bool invert_by_swaps(const typename Z::Real* in, typename Z::Real* out, Status* status) {
  constexpr int Length = N * N * Z::Parts;
  Z a[N * N], pivots[N], scales[N];
  typename Z::Mask swapped[N][N];
  runs_to_lanes<Length>(in, Length, vectors_of(a));

  UNROLL
  for (int k = 0; k < N; k++) {
    UNROLL
    for (int i = k + 1; i < N; i++) {
      swapped[k][i] = a[i * N + k].magnitude() > a[k * N + k].magnitude();
      UNROLL
      for (int j = 0; j < N; j++) swap_where(swapped[k][i], a[k * N + j], a[i * N + j]);
    }
    const Pivot<Z> pivot(pivots[k] = a[k * N + k]);
    scales[k] = pivot.reciprocal;
    UNROLL
    for (int i = 0; i < N; i++) {
      if (i == k) continue;
      // Rows above hold no more pivots, so they need no exact quotient.
      const Z m = i > k ? pivot.multiplier(a[i * N + k]) : a[i * N + k] * -pivot.reciprocal;
      UNROLL
      for (int j = 0; j < N; j++) {
        if (j == k) {
          a[i * N + j] = m;
        } else if (i > k && j > k) {
          // Without an FMA here, these sizes need no second opinion: see singularity.hpp.
          a[i * N + j] = a[i * N + j] + m * a[k * N + j];
        } else {
          a[i * N + j].add_product(m, a[k * N + j]);
        }
      }
    }
    a[k * N + k] = Z::one();
  }

  typename Z::Reals poison{};
  UNROLL
  for (int i = 0; i < N; i++) {
    Z* row = a + i * N;
    UNROLL
    for (int j = 0; j < N; j++) (row[j] = row[j] * scales[i]).poison(poison);
    UNROLL
    for (int k = N - 2; k >= 0; k--) {
      UNROLL
      for (int j = N - 1; j > k; j--) swap_where(swapped[k][j], row[k], row[j]);
    }
  }
  lanes_to_runs<Length>(vectors_of(a), out, Length);
  return report_lanes(pivots, poison, typename Z::Mask{}, status);
}

// Lane l of the result is lane l of rows[l][column].
template <class Z, int Count = Z::Lanes, int First = 0>
INLINE Z pick_lanes(const Z* const* rows, int column) {
  if constexpr (Count == 1) {
    return rows[First][column];
  } else {
    const Z low = pick_lanes<Z, Count / 2, First>(rows, column);
    const Z high = pick_lanes<Z, Count / 2, First + Count / 2>(rows, column);
    return Z::from_parts([&](int p) {
      return shuffle(low.part[p], high.part[p],
                     [](int lane) { return lane & Count / 2 ? lane + Z::Lanes : lane; });
    });
  }
}

// Larger ones: exchanges would cost more than the arithmetic, so rows stay where they are. Each
// lane picks its own pivot row, and both permutations are undone on the way out.
template <class Z, int N>
INLINE bool invert_by_picks(const typename Z::Real* in, typename Z::Real* out, Status* status) {
  using Mask = typename Z::Mask;
  constexpr int Length = N * N * Z::Parts;
  const PivotSearch<Z> search(N);
  Z a[N * N], pivots[N], scales[N] = {};
  Mask tags[N], pivot_rows[N], best{};
  runs_to_lanes<Length>(in, Length, vectors_of(a));
  for (int i = 0; i < N; i++) {
    tags[i] = search.tag(Mask{} + i);
    best = maximum(best, search.key(a[i * N], tags[i]));
  }

  for (int k = 0; k < N; k++) {
    if constexpr (Z::Lanes * Length * sizeof(*in) > PrefetchBytes) {  // a share for each step
      prefetch_run(in + Z::Lanes * (Length + k * N * Z::Parts), Z::Lanes * N * Z::Parts);
      prefetch_run(out + Z::Lanes * (Length + k * N * Z::Parts), Z::Lanes * N * Z::Parts);
    }
    const Mask chosen = search.tag_of(best);
    pivot_rows[k] = search.row_of(best);
    const Z* rows[Z::Lanes];
    UNROLL
    for (int lane = 0; lane < Z::Lanes; lane++) rows[lane] = a + pivot_rows[k][lane] * N;
    const Pivot<Z> pivot(pivots[k] = pick_lanes(rows, k));
    Z pivot_row[N];
    UNROLL
    for (int j = 0; j < N; j++) pivot_row[j] = pick_lanes(rows, j);

    const int next = k + 1 < N ? k + 1 : k;
    best = Mask{};
    UNROLL_BY(1)
    for (int i = 0; i < N; i++) {
      Z* row = a + i * N;
      const Mask is_pivot = tags[i] == chosen;
      const Z m = select(is_pivot, Z{}, pivot.multiplier(row[k]));
      UNROLL
      for (int j = 0; j < N; j++) row[j].add_product(m, pivot_row[j]);
      row[k] = select(is_pivot, Z::one(), m);
      scales[i] = select(is_pivot, pivot.reciprocal, scales[i]);
      tags[i] &= ~is_pivot;
      best = maximum(best, search.key(row[next], tags[i]));
    }
  }

  typename Z::Reals poison{};
  for (int i = 0; i < N; i++) {
    typename Z::Reals row_poison{};  // a sum per row keeps the chain of additions short
    UNROLL
    for (int j = 0; j < N; j++) (a[i * N + j] = a[i * N + j] * scales[i]).poison(row_poison);
    poison += row_poison;
  }
  // With p the pivot rows, entry (k, p[j]) of the inverse lies at (p[k], j).
  for (int lane = 0; lane < Z::Lanes; lane++) {
    Index p[N];
    UNROLL
    for (int j = 0; j < N; j++) p[j] = pivot_rows[j][lane];
    UNROLL_BY(1)
    for (int k = 0; k < N; k++, out += N * Z::Parts) {
      const Z* row = a + p[k] * N;
      UNROLL
      for (int e = 0; e < N * Z::Parts; e++) {
        const int j = e / Z::Parts, part = e % Z::Parts;
        out[p[j] * Z::Parts + part] = row[j].part[part][lane];
      }
    }
  }
  return report_lanes(pivots, poison, has_tiny_pivot(pivots, N), status);
}

// Inverts `count` dense matrices, a multiple of the lanes. Leaves the status of good ones alone.
template <class Z, int N>
bool invert_lanes(const typename Z::Real* in, typename Z::Real* out, Status* status, Index count) {
  bool all_well = true;
  for (Index i = 0; i < count; i += Z::Lanes) {
    const Index offset = i * N * N * Z::Parts;
    prefetch<Z::Lanes * N * N * Z::Parts>(in + offset);
    prefetch<Z::Lanes * N * N * Z::Parts>(out + offset);
    if constexpr (N <= 4) {
      all_well &= invert_by_swaps<Z, N>(in + offset, out + offset, status + i);
    } else {
      all_well &= invert_by_picks<Z, N>(in + offset, out + offset, status + i);
    }
  }
  return all_well;
}

}  // namespace cuinv::CUINV_ISA
