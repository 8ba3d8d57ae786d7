// Row orders for a batch of any n.
#include "layout.cuh"
#include "row_order.cuh"

namespace cuinv {

// A thread for each of items [first, first + count), which are rows of n pivots that count from 1.
// `statuses` may be null.
__global__ void row_order(const Layout layout, long long first, long long count, long long n,
                          const char* pivots, int* orders, int* statuses) {
  const long long item = thread_in_grid();
  if (item >= count) return;
  const Source<int> rows{pivots + layout.matrix_offset(first + item), layout};
  const int status = order_rows(orders + item * n, n, [&](int k) { return rows(0, k) - 1u; });
  if (statuses) statuses[item] = status;
}

}  // namespace cuinv
