// The permutation that a list of pivots stands for.
#pragma once

#include "team.cuh"

namespace cuinv {

// One thread sets order[i] to the row of A that became row i of L U. A pivot that is out of range
// is passed over; returns the first such, counting from 1.
template <class Index, class PivotRow>
DEVICE int order_rows(Index* order, int n, PivotRow pivot_row) {
  int status = 0;
  for (int k = 0; k < n; k++) order[k] = k;
  ROLLED
  for (int k = 0; k < n; k++) {
    const unsigned p = pivot_row(k);
    if (p < n) exchange(order[k], order[p]);
    if (p >= n && status == 0) status = k + 1;
  }
  return status;
}

}  // namespace cuinv
