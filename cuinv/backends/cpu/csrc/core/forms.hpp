// Chooses the form in which a kernel holds its matrices, Group at a time.
#pragma once

#include "core/column_major.hpp"
#include "core/lanes.hpp"
#include "core/staging.hpp"

namespace cuinv::CUINV_ISA {

// Returns f.operator()<Matrix>(rows, columns), given the arguments for Matrix's constructor.
auto with_form(const Matrices& matrices, auto f) {
  constexpr int LargestInLanes = 32;
  const int rows = matrices.rows, columns = matrices.columns;
  return with_numbers(matrices, [&]<class Z>() {
    if (maximum(rows, columns) > LargestInLanes) {
      return f.template operator()<ColumnMajor<Z>>(rows, columns);
    }
    const auto in_lanes = [&]<class Size>(Size m, Size n) {
      return f.template operator()<Lanes<Z, Size, Size>>(m, n);
    };
    if (rows != columns) return in_lanes(rows, columns);
    return with_size(rows, [&](auto n) { return in_lanes(n, n); });
  });
}

}  // namespace cuinv::CUINV_ISA
