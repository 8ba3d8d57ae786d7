// A matrix per lane, whose rows stay where they are. Each lane chooses its own pivot row, and both
// permutations are undone on the way out.
#pragma once

#include "ops/inv/lane_group.hpp"

namespace cuinv::CUINV_ISA {

// Lane l of the result is lane l of rows[l][column].
template <class Z, int Count = Z::Lanes, int First = 0>
INLINE Z gather_lanes(const Z* const* rows, int column) {
  if constexpr (Count == 1) {
    return rows[First][column];
  } else {
    const Z low = gather_lanes<Z, Count / 2, First>(rows, column);
    const Z high = gather_lanes<Z, Count / 2, First + Count / 2>(rows, column);
    return Z::from_parts([&](int p) {
      return shuffle(low.part[p], high.part[p],
                     [](int lane) { return lane & Count / 2 ? lane + Z::Lanes : lane; });
    });
  }
}

template <class Z, int N>
INLINE bool invert_with_implicit_pivoting(LaneGroup<Z> group) {
  using Mask = typename Z::Mask;
  const PivotSearch<Z> search(N);
  Z a[N * N], pivots[N], scales[N] = {};
  Mask tags[N], pivot_rows[N], best{};
  group.template read<N>(a);
  for (int i = 0; i < N; i++) {
    tags[i] = search.tag(Mask{} + i);
    best = maximum(best, search.key(a[i * N], tags[i]));
  }

  for (int k = 0; k < N; k++) {
    prefetch_share<Z, N>(group.in, k), prefetch_share<Z, N>(group.out, k);
    const Mask chosen = search.tag_of(best);
    pivot_rows[k] = search.row_of(best);
    const Z* rows[Z::Lanes];
    UNROLL
    for (int lane = 0; lane < Z::Lanes; lane++) rows[lane] = a + pivot_rows[k][lane] * N;
    const Pivot<Z> pivot(pivots[k] = gather_lanes(rows, k));
    Z pivot_row[N];
    UNROLL
    for (int j = 0; j < N; j++) pivot_row[j] = gather_lanes(rows, j);

    const int next = k + 1 < N ? k + 1 : k;
    best = Mask{};
    UNROLL_BY(1)
    for (int i = 0; i < N; i++) {
      Z* row = a + i * N;
      const Mask is_pivot = tags[i] == chosen;
      const Z m = pivot.multiplier(row[k]).zero_where(is_pivot);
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
  group.template measure<N>(a);
  auto* out = group.out;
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
  return report_lanes(pivots, poison, has_tiny_pivot(pivots, N), group.status);
}

}  // namespace cuinv::CUINV_ISA
