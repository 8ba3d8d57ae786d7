// What can be done with either kind of factors. Each holds Group matrices at a time.
#pragma once

#include "core/staging.hpp"
#include "ops/factors/in_columns.hpp"
#include "ops/factors/in_lanes.hpp"

namespace cuinv::CUINV_ISA {

// Returns f.operator()<Factors>(n), with the kind that suits these square matrices.
template <class F>
Index with_factors(const Matrices& matrices, F f) {
  constexpr int LargestFactorsInLanes = 32;
  return with_numbers(matrices, [&]<class Z>() {
    const int n = matrices.rows;
    if (n > LargestFactorsInLanes) return f.template operator()<ColumnFactors<Z>>(n);
    Index result = 0;
    with_size(n, [&]<class Size>(Size size) {
      result = f.template operator()<LaneFactors<Z, Size>>(size);
    });
    return result;
  });
}

// Counting from 1, the first diagonal entry that is `bad`; or 0.
template <class Factors>
INLINE auto first_on_diagonal(Factors& a, auto bad) {
  typename Factors::Mask found{};
  for (int k = a.n; k > 0; k--) found = bad(a(k - 1, k - 1)) ? decltype(found){} + k : found;
  return found;
}

template <class Factors, class Z = typename Factors::Z>
INLINE auto first_zero_on_diagonal(Factors& a) {
  return first_on_diagonal(a, [](Z pivot) { return pivot.equals(Z{}); });
}

// Stores a group's info, and returns how many of its first `count` failed.
template <int Group, class Mask>
INLINE Index report(Mask info, std::int32_t* to, Index count) {
  for (int lane = 0; lane < Group; lane++) to[lane] = info[lane];
  Index failures = 0;
  if (any(info != 0)) [[unlikely]] {
    for (int lane = 0; lane < smaller(Group, count); lane++) failures += to[lane] != 0;
  }
  return failures;
}

}  // namespace cuinv::CUINV_ISA
