// A kernel of the shape that a QR or an SVD has: one rectangle in, and outputs of three shapes.
#include "core/rows.cuh"

namespace cuinv {

template <class In, class Out, class Design, class T = Working<In>>
__global__ void rectangles(const Layout layout, long long batch, long long /*options*/,
                           const char* input, Out* copy, Out* transpose, Out* last_column) {
  constexpr int M = Design::M, N = Design::N;
  using Turned = TileOf<Out, typename Design::template Reshaped<N, M>>;
  const Share items = Design::share_of_warp(batch);
  if (items.count <= 0) return;
  void* const memory = tile_memory<Design, TileOf<In, Design>, TileOf<Out, Design>, Turned>();
  RowsOf<T, Design> rows;
  rows.template load<In>(memory, input, layout, items);
  rows.store(memory, copy, items, Design::row);

  const Turned turned(memory, transpose + items.first * M * N);
  rows.put(turned, Design::row, true);
  turned.copy_out(transpose + items.first * M * N, items.count);

  RowsOf<T, typename Design::template Reshaped<M, 1>> column;
  for (int r = 0; r < Design::Rows; r++) column.a[r][0] = rows.a[r][N - 1];
  column.store(memory, last_column, items, Design::row);
}

// The matrix upside down, and its transpose in two ways.
template <class In, class Out, class Design>
__global__ void windows(const Layout layout, long long batch, long long /*options*/,
                        const char* input, Out* reversed, Out* stored_turned, Out* loaded_turned) {
  static_assert(WindowOf<In, Design>::Parts > 1);
  const Share items = Design::share_of_warp(batch);
  if (items.count <= 0) return;
  void* const memory = tile_memory<Design, WindowOf<In, Design>>();
  RowsOf<Working<In>, Design> rows;
  rows.template load<In>(memory, input, layout, items);
  rows.store(memory, reversed, items, [](int r) { return Design::M - 1 - Design::row(r); });
  rows.store(memory, stored_turned, items, Design::row, true);
  rows.template load<In>(memory, input, layout, items, true);
  rows.store(memory, loaded_turned, items, Design::row);
}

}  // namespace cuinv
