// A = P L U for small matrices, as three matrices.
#include "ops/lu.cuh"

namespace cuinv {

// A lane's row r is row place(r) of the output, if it has one. Part is the design for that shape.
template <class Design, class Part, class Out, class Place, class Entry>
DEVICE void store_factor(void* memory, Out* output, Share items, Place place, Entry entry) {
  RowsOf<Working<Out>, typename Design::template Reshaped<Design::M, Part::N>> rows;
  rows.fill(entry);
  Out* const run = output + items.first * Part::M * Part::N;
  const TileOf<Out, Part> to(memory, run);
  __syncwarp();
  UNROLL
  for (int r = 0; r < Design::Rows; r++) {
    if (Design::exists(r) && place(r) < Part::M)
      to.template put<Part::N>(Design::slot(), place(r), rows.a[r]);
  }
  __syncwarp();
  to.copy_out(run, items.count);
}

// Without `permutations` it does not pivot.
template <class In, class Out, class Design, class T = Working<In>>
__global__ void __launch_bounds__(Design::Threads)
    plu(const Layout layout, long long batch, long long /*options*/, const char* input,
        Out* permutations, Out* lowers, Out* uppers) {
  constexpr int Steps = LU<T, Design>::Steps;
  using P = typename Design::template Reshaped<Design::M, Design::M>;
  using L = typename Design::template Reshaped<Design::M, Steps>;
  using U = typename Design::template Reshaped<Steps, Design::N>;
  const Share items = Design::share_of_warp(batch);
  if (items.count <= 0) return;
  void* const memory =
      tile_memory<Design, TileOf<In, Design>, TileOf<Out, P>, TileOf<Out, L>, TileOf<Out, U>>();
  LU<T, Design> lu;
  lu.take(load_tile<In, Design>(memory, input, layout, items));
  lu.factor(permutations != nullptr);

  const auto one = [&](int r, int j) { return select(j == lu.position(r), T{1}, T{}); };
  if (permutations) store_factor<Design, P>(memory, permutations, items, Design::row, one);
  store_factor<Design, L>(memory, lowers, items, lu.position, [&](int r, int j) {
    return select(j < lu.position(r), lu.a[r][j], T{}) + one(r, j);  // as `unit_lower`: no -0
  });
  store_factor<Design, U>(memory, uppers, items, lu.position, [&](int r, int j) {
    return select(j < lu.position(r), T{}, lu.a[r][j]);
  });
}

}  // namespace cuinv
