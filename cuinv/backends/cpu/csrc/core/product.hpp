// Matrix products, one per SIMD lane.
#pragma once

#include "core/lanes.hpp"

namespace cuinv::CUINV_ISA {

// The last tile of a row or column overlaps its neighbour, so none is ever partial.
template <int TileRows, int TileColumns, class Z, class Rows, class Columns, class A, class B>
INLINE void multiply_by_tiles(Lanes<Z, Rows, Columns>& c, auto depth, A a, B b) {
  for (int i = 0; i < c.rows; i += TileRows) {
    for (int j = 0; j < c.columns; j += TileColumns) {
      const int top = smaller(i, c.rows - TileRows), left = smaller(j, c.columns - TileColumns);
      Z sums[TileRows * TileColumns];
      UNROLL
      for (int t = 0; t < TileRows * TileColumns; t++) {
        sums[t] = a(top + t / TileColumns, 0) * b(0, left + t % TileColumns);
      }
      for (int k = 1; k < depth; k++) {
        UNROLL
        for (int t = 0; t < TileRows * TileColumns; t++) {
          sums[t].add_product(a(top + t / TileColumns, k), b(k, left + t % TileColumns));
        }
      }
      UNROLL
      for (int t = 0; t < TileRows * TileColumns; t++) {
        c(top + t / TileColumns, left + t % TileColumns) = sums[t];
      }
    }
  }
}

// Sets c(i, j) to the sum of a(i, k) b(k, j) over k < depth. Neither may read c.
template <class Z, class Rows, class Columns, class A, class B>
INLINE void multiply(Lanes<Z, Rows, Columns>& c, auto depth, A a, B b) {
  constexpr int Tile = Z::IsComplex ? 2 : 3;  // the sums take half of the registers or so
  if constexpr (Known<Columns>) {
    multiply_by_tiles<1, Known<Columns>>(c, depth, a, b);
  } else if (c.rows >= Tile && c.columns >= Tile) {
    multiply_by_tiles<Tile, Tile>(c, depth, a, b);
  } else {
    multiply_by_tiles<1, 1>(c, depth, a, b);
  }
}

}  // namespace cuinv::CUINV_ISA
