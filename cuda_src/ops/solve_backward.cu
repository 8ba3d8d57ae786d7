// -op(G X^H), or a triangle of it: the gradient of a system's matrix.
#include "core/options.cuh"
#include "ops/product.cuh"

namespace cuinv {

// X's layout is that of its transpose.
template <class In, class Out, int Height, int Width, class T = Working<In>>
__global__ void solve_backward(const Layout g_layout, const Layout x_layout, long long batch,
                               long long options, long long n, long long depth, long long /*n*/,
                               const char* gradients, const char* solutions, Out* output) {
  const auto put = [&](long long item, int row, int column, T x) {
    const int i = options & Transposed ? column : row, j = options & Transposed ? row : column;
    const int inwards = options & Upper ? j - i : i - j;  // from the diagonal
    const bool is_kept = !(options & Triangle) || inwards >= (options & UnitDiagonal ? 1 : 0);
    const T entry = -select(options & Conjugated, conjugate(x), x);
    output[(item * n + i) * n + j] = Format<Out>::narrow(select(is_kept, entry, T{}));
  };
  multiply<In, Height, Width, true>(g_layout, x_layout, batch, n, depth, n, gradients, solutions,
                                    put);
}

}  // namespace cuinv
