// (gQ + Q H) R^-H: the gradient of a matrix that is not wide. H is Hermitian, with the lower half
// of R gR^H - gQ^H Q.
#include "ops/sheet_division.cuh"

namespace cuinv {

// Three of the largest matrices would not fit in shared memory, so the operands take turns in two.
template <class T, class Out, class Design>
__global__ void __launch_bounds__(Design::Threads)
    qr_backward(const Layout q_layout, const Layout r_layout, const Layout gq_layout,
                const Layout gr_layout, long long batch, long long /*options*/, const char* qs,
                const char* rs, const char* gqs, const char* grs, Out* output) {
  constexpr int M = Design::M, N = Design::N, Lanes = Design::Lanes;
  struct Sheets {
    Sheet<T, M, N, Lanes> factor, g;
  };
  const Share items = Design::share_of_warp(batch);
  if (items.count <= 0) return;
  Sheets& sheets = sheets_of_warp<Design, Sheets>();
  auto &factor = sheets.factor, &g = sheets.g;

  factor.template load<N>(rs, r_layout, items);
  g.template load<N>(grs, gr_layout, items);
  DealtRows<T, N, N, Lanes> inner;
  inner.template add_product<N>(
      factor, [&](int i, int j) { return select(i < j, T{}, conjugate(g(j, i))); });

  factor.load(qs, q_layout, items);
  g.load(gqs, gq_layout, items);
  inner.template add_product<M>([&](int i, int j) { return -conjugate(g(j, i)); }, factor);
  auto rows = inner.trade(g);
  for_each_pair<N, Lanes>(
      [&](int i, int j) { g(j, i) = select(i == j, T{real_part(g(i, j))}, conjugate(g(i, j))); });
  rows.template add_product<N>(factor, g);
  rows.put(g);

  factor.template load<N>(rs, r_layout, items);
  divide_by_adjoint<M, N, Lanes>(g, factor);
  g.store(output, items);
}

}  // namespace cuinv
