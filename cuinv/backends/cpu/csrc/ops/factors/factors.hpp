// LU and Cholesky of square matrices, in either form. Cholesky reads the lower triangle, and from a
// pivot that is not positive on, its result means nothing.
#pragma once

#include "core/forms.hpp"
#include "ops/factors/in_columns.hpp"
#include "ops/factors/in_lanes.hpp"

namespace cuinv::CUINV_ISA {

template <class Matrix>
struct LU : Matrix {
  using Size = std::remove_const_t<decltype(Matrix::rows)>;
  const Size n;
  Storage<typename Matrix::Mask, Known<Size>> pivot_rows;

  INLINE explicit LU(Size n) : Matrix(n, n), n(n), pivot_rows(n) {}
};

// Counting from 1, the first diagonal entry that is `bad`; or 0.
template <class Matrix>
INLINE auto first_on_diagonal(Matrix& a, auto bad) {
  typename Matrix::Mask found{};
  for (int k = a.columns; k > 0; k--) found = bad(a(k - 1, k - 1)) ? decltype(found){} + k : found;
  return found;
}

INLINE auto first_zero_on_diagonal(auto& a) {
  return first_on_diagonal(a, []<class Z>(Z pivot) { return pivot.equals(Z{}); });
}

// Stores a group's info, and returns how many of its first `count` failed.
template <int Group, class Mask>
INLINE Index store_info(Mask info, std::int32_t* to, Index count) {
  for (int lane = 0; lane < Group; lane++) to[lane] = info[lane];
  Index failures = 0;
  if (any(info != 0)) [[unlikely]] {
    for (int lane = 0; lane < smaller(Group, count); lane++) failures += to[lane] != 0;
  }
  return failures;
}

}  // namespace cuinv::CUINV_ISA
