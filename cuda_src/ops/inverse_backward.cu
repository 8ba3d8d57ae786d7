// -X^H G X^H: the gradient of an inverse X, or zero where it failed. Each warp works alone, on
// tiles of X and G in shared memory.
#include "core/rows.cuh"

namespace cuinv {

// Lane l of a matrix's team computes rows [l Rows, (l + 1) Rows) of both products.
template <class T, class Stored, class Design>
__global__ void __launch_bounds__(Design::Threads)
    inverse_backward(const Layout x_layout, const Layout g_layout, const Layout info_layout,
                     long long batch, long long /*options*/, const char* inverses,
                     const char* gradients, const char* infos, Stored* output) {
  constexpr int N = Design::N, Rows = Design::Rows, Warps = Design::Warps;
  using XTile = TileOf<T, Design>;
  using GTile = TileOf<Stored, Design>;
  __shared__ struct {
    alignas(16) char x[XTile::Bytes];
    alignas(16) char g[GTile::Bytes];  // and then the result
  } shared_by_warp[Warps];

  const auto [first, count] = Design::share_of_warp(batch);
  if (Warps > 1 && count <= 0) return;
  auto& shared = shared_by_warp[Warps > 1 ? warp_id() : 0];
  const unsigned matrix = lane_id() / Design::Lanes, top = lane_id() % Design::Lanes * Rows;
  const bool failed = matrix < count && *reinterpret_cast<const int*>(
                                            infos + info_layout.matrix_offset(first + matrix));
  const XTile x = XTile::load(shared.x, inverses, x_layout, first, count);
  const GTile g = GTile::load(shared.g, gradients, g_layout, first, count);
  __syncwarp();

  T left[Rows][N] = {}, row[N];
  _Pragma("unroll 4") for (int k = 0; k < N; k++) {
    g.template take<N>(matrix, k, row);
    UNROLL
    for (int i = 0; i < Rows; i++) {
      const T factor = -conjugate(x.row(matrix, k)[min(top + i, N - 1)]);
      UNROLL
      for (int j = 0; j < N; j++) left[i][j] = multiply_add(factor, row[j], left[i][j]);
    }
  }
  __syncwarp();

  Stored* const result = output + first * N * N;
  const GTile to(shared.g, result);
  _Pragma("unroll 4") for (int j = 0; j < N; j++) {
    x.template take<N>(matrix, j, row);
    UNROLL
    for (int i = 0; i < Rows; i++) {
      T sum = {};
      UNROLL
      for (int k = 0; k < N; k++) sum = multiply_add(left[i][k], conjugate(row[k]), sum);
      if (top + i < N)
        to.row(matrix, top + i)[j] = Format<Stored>::narrow(select(failed, T{}, sum));
    }
  }
  __syncwarp();
  to.copy_out(result, count);
}

}  // namespace cuinv
