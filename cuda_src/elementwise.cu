// Small jobs that need no more than a thread for each result.
#include "layout.cuh"
#include "team.cuh"

namespace cuinv {

// The operands of a product of small matrices are shared through the cache.
template <class T>
__global__ void matmul(const Layout a_layout, const Layout b_layout, long long batch,
                       long long rows, long long depth, long long columns, const char* lefts,
                       const char* rights, T* output) {
  const long long e = thread_in_grid(), item = e / (rows * columns);
  if (item >= batch) return;
  const unsigned within = e - item * rows * columns, width = columns;
  const Source<T> a{lefts + a_layout.matrix_offset(item), a_layout};
  const Source<T> b{rights + b_layout.matrix_offset(item), b_layout};
  T sum = {};
  for (int k = 0; k < depth; k++)
    sum = multiply_add(a(within / width, k), b(k, within % width), sum);
  output[e] = sum;
}

// For items [first, first + count), each with a row of n pivots. Any that is out of range is passed
// over, and the first such, counting from 1, goes to `statuses` unless that is null.
__global__ void row_order(const Layout layout, long long first, long long count, long long n,
                          const char* pivots, int* orders, int* statuses) {
  const long long item = thread_in_grid();
  if (item >= count) return;
  const Source<int> rows{pivots + layout.matrix_offset(first + item), layout};
  int* const order = orders + item * n;
  int status = 0;
  for (int k = 0; k < n; k++) order[k] = k;
  for (int k = 0; k < n; k++) {
    const unsigned p = rows(0, k) - 1u;
    if (p < n) exchange(order[k], order[p]);
    if (p >= n && status == 0) status = k + 1;
  }
  if (statuses) statuses[item] = status;
}

}  // namespace cuinv
