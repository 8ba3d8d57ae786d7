// The Cholesky factorisation of a matrix that a team holds.
#pragma once

#include "core/rows.cuh"

namespace cuinv {

// Reads the lower triangle, and leaves junk in the upper. Returns the first step, counting from 1,
// whose pivot is not positive; or 0. Products are rounded before they are subtracted, as in LU.
template <class Design, class T, int Rows, int N>
DEVICE int factor_cholesky(T (&a)[Rows][N]) {
  int status = 0;
  UNROLL
  for (int k = 0; k < N; k++) {
    const auto root = sqrt(Design::from_holder(k, real_part(a[k % Rows][k])));
    status = status == 0 && !(root > 0) ? k + 1 : status;
    UNROLL
    for (int r = 0; r < Rows; r++) {
      const T below = map_parts(a[r][k], [=](auto x) { return x / root; });
      a[r][k] = select(Design::row(r) > k, below, T{root});
    }
    UNROLL
    for (int j = k + 1; j < N; j++) {
      const T right = conjugate(Design::from_holder(j, a[j % Rows][k]));
      UNROLL
      for (int r = 0; r < Rows; r++) a[r][j] = a[r][j] + -(a[r][k] * right);
    }
  }
  return status;
}

}  // namespace cuinv
