// Products of small matrices.
#include "layout.cuh"
#include "warp.cuh"

namespace cuinv {

// Thread e computes element e of the dense output. The operands are shared through the cache.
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

}  // namespace cuinv
