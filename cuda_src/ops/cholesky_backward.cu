// The gradient of a matrix, given the gradient G of its Cholesky factor L; or zero where it failed.
// It is the Hermitian part of L^-H half(L^H G) L^-1, where `half` keeps the lower triangle and
// halves the diagonal.
#include "core/options.cuh"
#include "ops/columns.cuh"

namespace cuinv {

template <class In, class Out, class Design, class T = Working<In>>
__global__ void __launch_bounds__(Design::Threads)
    cholesky_backward(const Layout l_layout, const Layout g_layout, const Layout info_layout,
                      long long batch, long long options, const char* factors,
                      const char* gradients, const char* infos, Out* output) {
  __shared__ TileMemory<TileOf<In, Design>, TileOf<T, Design>, TileOf<Out, Design>>
      memories[Design::Warps][2];
  const Share items = Design::share_of_warp(batch);
  if (items.count <= 0) return;
  auto& memory = memories[warp_id()];
  const TileOf<T, Design> adjoint(&memory[0], nullptr), work(&memory[1], nullptr);
  const bool lower = !(options & Upper);  // the upper factor is L^T for A^T
  const bool failed = number_of<int>(Design::item_or_last(items), infos, info_layout);
  const auto halved = [](T x) { return times(x, 0.5f); };

  RowsOf<T, Design> rows;
  rows.take(load_tile<In, Design>(&memory[0], factors, l_layout, items), lower);
  rows.conjugate_all();
  rows.put(adjoint, Design::row);

  rows.take(load_tile<In, Design>(&memory[1], gradients, g_layout, items), lower);
  rows.fill([&](int r, int i) { return select(i < Design::row(r), T{}, rows.a[r][i]); });
  multiply_columns(adjoint, rows, work);
  rows.take(work, true);
  rows.fill([&](int r, int i) {
    const T x = rows.a[r][i];
    return select(i < Design::row(r), T{}, select(i == Design::row(r), halved(x), x));
  });

  ROLLED
  for (int side = 0; side < 2; side++) {  // each replaces B by (L^-H B)^H
    divide_columns<true>(adjoint, rows);
    rows.put(work, Design::row);
    rows.take(work, true);
    rows.conjugate_all();
  }
  rows.fill([&](int r, int j) {
    const T x = halved(rows.a[r][j] + work.at(Design::slot(), Design::row_or_last(r), j));
    return select(failed, T{}, select(lower, conjugate(x), x));
  });
  rows.store(&memory[0], output, items, Design::row);
}

}  // namespace cuinv
