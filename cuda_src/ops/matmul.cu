// Products of small matrices.
#include "ops/product.cuh"

namespace cuinv {

template <class In, class Out, int Height, int Width>
__global__ void matmul(const Layout a_layout, const Layout b_layout, long long batch,
                       long long /*options*/, long long rows, long long depth, long long columns,
                       const char* lefts, const char* rights, Out* output) {
  const auto put = [&](long long item, int i, int j, Working<In> x) {
    output[(item * rows + i) * columns + j] = Format<Out>::narrow(x);
  };
  multiply<In, Height, Width, false>(a_layout, b_layout, batch, rows, depth, columns, lefts, rights,
                                     put);
}

}  // namespace cuinv
