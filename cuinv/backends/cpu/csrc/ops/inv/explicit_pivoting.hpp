// A matrix per lane, with rows exchanged under masks.
#pragma once

#include "ops/inv/lane_group.hpp"

namespace cuinv::CUINV_ISA {

// A step's search collects the pivot row, and its update puts row k in that row's place.
template <class Z, int N>
INLINE bool invert_with_explicit_pivoting(LaneGroup<Z> group) {
  using Mask = typename Z::Mask;
  Z entries[N * N], pivots[N], scales[N];
  const auto a = [&](int i, int j) -> Z& { return entries[i * N + j]; };
  Mask partners[N];
  group.template read<N>(entries);

  UNROLL_BY(1)
  for (int k = 0; k < N; k++) {
    prefetch_share<Z, N>(group.in, k), prefetch_share<Z, N>(group.out, k);
    Z largest = a(k, k), pivot_row[N];
    Mask partner = Mask{} + k;
    UNROLL
    for (int j = 0; j < N; j++) pivot_row[j] = a(k, j);
    UNROLL_BY(1)
    for (int i = k + 1; i < N; i++) {
      const Mask larger = a(i, k).magnitude() > largest.magnitude();
      largest = select(larger, a(i, k), largest);
      partner = larger ? Mask{} + i : partner;
      UNROLL
      for (int j = 0; j < N; j++) pivot_row[j] = select(larger, a(i, j), pivot_row[j]);
    }
    const Pivot<Z> pivot(pivots[k] = largest);
    partners[k] = partner;
    scales[k] = pivot.reciprocal;

    UNROLL_BY(1)
    for (int i = k + 1; i < N; i++) {
      const Mask displaced = partner == i;
      const Z m = pivot.multiplier(select(displaced, a(k, k), a(i, k)));
      UNROLL
      for (int j = 0; j < N; j++) {
        Z entry = select(displaced, a(k, j), a(i, j));
        entry.add_product(m, pivot_row[j]);
        a(i, j) = entry;
      }
      a(i, k) = m;
    }
    UNROLL_BY(1)
    for (int i = 0; i < k; i++) {
      const Z m = a(i, k) * -pivot.reciprocal;
      UNROLL
      for (int j = 0; j < N; j++) a(i, j).add_product(m, pivot_row[j]);
      a(i, k) = m;
    }
    UNROLL
    for (int j = 0; j < N; j++) a(k, j) = pivot_row[j];
    a(k, k) = Z::one();
  }

  typename Z::Reals poison{};
  UNROLL_BY(1)
  for (int i = 0; i < N; i++) {
    Z row[N];
    typename Z::Reals row_poison{};  // a sum per row keeps the chain of additions short
    UNROLL
    for (int j = 0; j < N; j++) (row[j] = a(i, j) * scales[i]).poison(row_poison);
    poison += row_poison;
    UNROLL
    for (int k = N - 2; k >= 0; k--) {
      UNROLL
      for (int j = k + 1; j < N; j++) swap_where(partners[k] == j, row[k], row[j]);
    }
    UNROLL
    for (int j = 0; j < N; j++) a(i, j) = row[j];
  }
  group.template write<N>(entries);
  return report_lanes(pivots, poison, has_tiny_pivot(pivots, N), group.status);
}

}  // namespace cuinv::CUINV_ISA
