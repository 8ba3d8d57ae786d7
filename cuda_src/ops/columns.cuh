// Steps on a square B whose transpose a team holds, so that each lane has whole columns of B.
#pragma once

#include "ops/substitution.cuh"

namespace cuinv {

// Replaces B by A^-1 B. Only one triangle of A is read: the upper if Backwards.
template <bool Backwards, class T, class Design>
DEVICE void divide_columns(TileOf<T, Design> a, RowsOf<T, Design>& b) {
  UNROLL
  for (int r = 0; r < Design::Rows; r++) {
    ByLane<T, Design>{a}.template substitute<Backwards>(b.a[r], false);
  }
}

// Puts A B in a tile, which may be A's own.
template <class T, class Design>
DEVICE void multiply_columns(TileOf<T, Design> a, const RowsOf<T, Design>& b,
                             TileOf<T, Design> product) {
  constexpr int N = Design::N;
  ROLLED
  for (int i = 0; i < N; i++) {
    T row[N];
    a.template take<N>(Design::slot(), i, row);
    __syncwarp();
    UNROLL
    for (int r = 0; r < Design::Rows; r++) {
      T sum = {};
      UNROLL
      for (int k = 0; k < N; k++) sum = multiply_add(b.a[r][k], row[k], sum);
      if (Design::exists(r)) product.row(Design::slot(), i)[Design::row(r)] = sum;
    }
  }
  __syncwarp();
}

}  // namespace cuinv
