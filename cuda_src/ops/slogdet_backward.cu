// g A^-H, the gradient of a log-determinant; but zero where A is singular and g is zero.
#include "ops/inverse_step.cuh"

namespace cuinv {

template <class In, class Out, class Design, class T = Working<In>>
__global__ void __launch_bounds__(Design::Threads)
    slogdet_backward(const Layout layout, const Layout g_layout, long long batch,
                     long long /*options*/, const char* input, const char* gradients, Out* output) {
  const Share items = Design::share_of_warp(batch);
  if (items.count <= 0) return;
  void* const memory =
      tile_memory<Design, TileOf<In, Design>, TileOf<T, Design>, TileOf<Out, Design>>();
  const TileOf<T, Design> inverse(memory, nullptr);
  const T g = number_of<In>(Design::item_or_last(items), gradients, g_layout);
  const int info = invert_tile<In, Design>(
      load_tile<In, Design>(memory, input, layout, items), inverse, items,
      [&](int m) { return entries_of<In>(items.first + m, input, layout); });

  RowsOf<T, Design> rows;
  rows.take(inverse, true);
  const bool is_unused = info != 0 && is_zero(g);
  rows.fill([&](int r, int j) { return select(is_unused, T{}, g * conjugate(rows.a[r][j])); });
  rows.store(memory, output, items, Design::row);
}

}  // namespace cuinv
