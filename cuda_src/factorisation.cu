// The factorisations of small matrices, and their determinants. Each warp works alone, and
// factors.cuh says which lane does what.
#include "factors.cuh"

namespace cuinv {

template <class In, class Out, class Design>
__global__ void lu_factor(const Layout layout, long long batch, long long options,
                          const char* input, Out* output, int* pivots, int* info, int* any_failed) {
  const auto f = factors_for<Out, Design>(share_of_warp<Design::Count, Design::Warps>(batch));
  if (f.items.count <= 0) return;
  f.template load<In>(input, layout);
  f.factor_lu(!(options & Unpivoted));
  f.store(output);
  for (unsigned e = lane_id(); e < f.items.count * f.N; e += WarpSize) {
    pivots[f.items.first * f.N + e] = f.shared.pivot_rows[e / f.N][e % f.N] + 1;
  }
  f.report(f.first_zero_on_diagonal(), info, any_failed);
}

template <class In, class Out, class Design, class T = Working<In>>
__global__ void cholesky(const Layout layout, long long batch, long long options, const char* input,
                         Out* output, int* info, int* any_failed) {
  const auto f = factors_for<T, Design>(share_of_warp<Design::Count, Design::Warps>(batch));
  if (f.items.count <= 0) return;
  f.template load<In>(input, layout);
  if (options & Upper) f.transpose();
  f.factor_cholesky();
  if (options & Upper) f.transpose();
  const int status = f.first_on_diagonal([](T root) { return !(real_part(root) > 0); });
  if (__any_sync(AllLanes, f.exists && status != 0)) {
    f.for_each_entry(
        [&](int i, int j) { f.a(i, j) = select(status != 0, not_a_number<T>(), f.a(i, j)); });
  }
  f.store(output);
  f.report(status, info, any_failed);
}

// Serves `det`, whose `logarithms` is null, and `slogdet`.
template <class In, class Out, class Design, class T = Working<In>>
__global__ void determinant(const Layout layout, long long batch, long long /*options*/,
                            const char* input, Out* values, RealOf<Out>* logarithms) {
  const auto f = factors_for<T, Design>(share_of_warp<Design::Count, Design::Warps>(batch));
  if (f.items.count <= 0) return;
  const auto outcome = f.template factor_in_range<In>(input, layout);
  if (f.speaks()) f.determinant(outcome).store(values, logarithms, f.item);
}

}  // namespace cuinv
