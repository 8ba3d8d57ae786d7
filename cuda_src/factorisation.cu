// The factorisations of small matrices, and their determinants. Each warp works alone, and
// rows.cuh says which lane holds what.
#include "lu.cuh"
#include "options.cuh"

namespace cuinv {

template <class In, class Out, class Design>
__global__ void __launch_bounds__(Design::Warps* WarpSize)
    lu_factor(const Layout layout, long long batch, long long options, const char* input,
              Out* output, int* pivots, int* info, int* any_failed) {
  constexpr int N = Design::N;
  const Share items = share_of_warp<Design::Count, Design::Warps>(batch);
  if (items.count <= 0) return;
  void* const memory = Design::template tile_memory<In, Out>();
  LU<Out, Design> lu;
  lu.take(Design::template load<In>(memory, input, layout, items));
  lu.factor(!(options & Unpivoted));

  Out* const result = output + items.first * N * N;
  const typename Design::template TileOf<Out> to(memory, result);
  lu.put(to, lu.position);
  to.copy_out(result, items.count);
  UNROLL
  for (int r = 0; r < Design::Rows; r++) {
    if (Design::slot() < items.count && Design::exists(r)) {
      pivots[(items.first + Design::slot()) * N + Design::row(r)] = lu.partners[r] + 1;
    }
  }
  report<Design>(items, lu.first_zero_pivot(), info, any_failed);
}

// Reads the lower triangle, and leaves junk in the upper. Returns the first step, counting from 1,
// whose pivot is not positive; or 0. Products are rounded before they are subtracted, as in LU.
template <class Design, class T, int Rows, int N>
DEVICE int factor_cholesky(T (&a)[Rows][N]) {
  int status = 0;
  UNROLL
  for (int k = 0; k < N; k++) {
    const auto root = sqrt(Design::from_holder(k, real_part(a[k % Rows][k])));
    status = status == 0 && !(root > 0) ? k + 1 : status;
    UNROLL
    for (int r = 0; r < Rows; r++) {
      const T below = map_parts(a[r][k], [=](auto x) { return x / root; });
      a[r][k] = select(Design::row(r) > k, below, T{root});
    }
    UNROLL
    for (int j = k + 1; j < N; j++) {
      const T right = conjugate(Design::from_holder(j, a[j % Rows][k]));
      UNROLL
      for (int r = 0; r < Rows; r++) a[r][j] = a[r][j] + -(a[r][k] * right);
    }
  }
  return status;
}

template <class In, class Out, class Design, class T = Working<In>>
__global__ void __launch_bounds__(Design::Warps* WarpSize)
    cholesky(const Layout layout, long long batch, long long options, const char* input,
             Out* output, int* info, int* any_failed) {
  constexpr int N = Design::N;
  const Share items = share_of_warp<Design::Count, Design::Warps>(batch);
  if (items.count <= 0) return;
  void* const memory = Design::template tile_memory<In, Out>();
  RowsOf<T, Design> rows;
  rows.take(Design::template load<In>(memory, input, layout, items), options & Upper);
  const int status = factor_cholesky<Design>(rows.a);
  const T blank = select(status != 0, not_a_number<T>(), T{});
  UNROLL
  for (int r = 0; r < Design::Rows; r++) {
    const int last = status != 0 ? -1 : Design::row(r);
    UNROLL
    for (int j = 0; j < N; j++) rows.a[r][j] = select(j <= last, rows.a[r][j], blank);
  }

  Out* const result = output + items.first * N * N;
  const typename Design::template TileOf<Out> to(memory, result);
  rows.put(to, [](int r) { return Design::row(r); }, options & Upper);
  to.copy_out(result, items.count);
  report<Design>(items, status, info, any_failed);
}

// Serves `det`, whose `logarithms` is null, and `slogdet`.
template <class In, class Out, class Design, class T = Working<In>>
__global__ void __launch_bounds__(Design::Warps* WarpSize)
    determinant(const Layout layout, long long batch, long long /*options*/, const char* input,
                Out* values, RealOf<Out>* logarithms) {
  const Share items = share_of_warp<Design::Count, Design::Warps>(batch);
  if (items.count <= 0) return;
  void* const memory = Design::template tile_memory<In, In>();
  LU<T, Design> lu;
  lu.factor_in_range(Design::template load<In>(memory, input, layout, items),
                     Design::slot() < items.count);
  Product<T> product = lu.determinant();
  if (speaks_for_one_of<Design>(items)) {
    product.store(values, logarithms, items.first + Design::slot());
  }
}

}  // namespace cuinv
