// The inverse of a small positive-definite matrix, given the matrix or its Cholesky factor L. It is
// W^H W, with W the inverse of L.
#include "core/options.cuh"
#include "ops/cholesky.cuh"
#include "ops/columns.cuh"

namespace cuinv {

template <class In, class Out, class Design, bool IsFactored, class T = Working<In>>
__global__ void __launch_bounds__(Design::Threads)
    spd_inverse(const Layout layout, long long batch, long long options, const char* input,
                Out* output, int* info, int* any_failed) {
  const Share items = Design::share_of_warp(batch);
  if (items.count <= 0) return;
  void* const memory =
      tile_memory<Design, TileOf<In, Design>, TileOf<T, Design>, TileOf<Out, Design>>();
  const TileOf<T, Design> tile(memory, nullptr);
  const bool upper = options & Upper;  // U^T is the lower factor of the conjugate matrix
  RowsOf<T, Design> rows;
  rows.take(load_tile<In, Design>(memory, input, layout, items), upper);
  int status = 0;
  if constexpr (!IsFactored) status = factor_cholesky<Design>(rows.a);
  rows.put(tile, Design::row);

  const auto diagonal = [&](int r) {
    return tile.at(Design::slot(), Design::row(r), Design::row(r));
  };
  if constexpr (IsFactored) status = Design::first_row([&](int r) { return is_zero(diagonal(r)); });
  // Dividing by infinity would give a finite answer.
  const bool can_divide = !Design::first_row([&](int r) { return !fits<T>(diagonal(r)); });
  report<Design>(items, status, info, any_failed);

  rows.fill([](int r, int j) { return select(j == Design::row(r), T{1}, T{}); });
  divide_columns<false>(tile, rows);
  rows.put(tile, Design::row);
  rows.conjugate_all();
  multiply_columns(tile, rows, tile);  // the transpose of W^H W

  // Rounding differs between the triangles, so one serves for both.
  rows.take_symmetric(tile, true);
  rows.fill([&](int r, int j) {
    const T x = rows.a[r][j], off_diagonal = select((j > Design::row(r)) != upper, conjugate(x), x);
    return select(can_divide && status == 0,
                  select(j == Design::row(r), T{real_part(x)}, off_diagonal), not_a_number<T>());
  });
  rows.store(memory, output, items, Design::row);
}

}  // namespace cuinv
