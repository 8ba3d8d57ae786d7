// The LU factors of small matrices. Each warp works alone; rows.cuh says which lane holds what.
#include "core/options.cuh"
#include "ops/lu.cuh"

namespace cuinv {

template <class In, class Out, class Design>
__global__ void __launch_bounds__(Design::Threads)
    lu_factor(const Layout layout, long long batch, long long options, const char* input,
              Out* output, int* pivots, int* info, int* any_failed) {
  const Share items = Design::share_of_warp(batch);
  if (items.count <= 0) return;
  void* const memory = tile_memory<Design, TileOf<In, Design>, TileOf<Out, Design>>();
  LU<Out, Design> lu;
  lu.take(load_tile<In, Design>(memory, input, layout, items));
  lu.factor(!(options & Unpivoted));
  lu.store(memory, output, items, lu.position);
  UNROLL
  for (int r = 0; r < Design::Rows; r++) {
    if (Design::slot() < items.count && Design::row(r) < lu.Steps) {
      pivots[(items.first + Design::slot()) * lu.Steps + Design::row(r)] = lu.partners[r] + 1;
    }
  }
  report<Design>(items, lu.first_zero_pivot(), info, any_failed);
}

}  // namespace cuinv
