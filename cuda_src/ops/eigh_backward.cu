// V (diag(gw) + skew(V^H gV) / gaps) V^H: the gradient of a Hermitian matrix.
#include "ops/subspaces.cuh"

namespace cuinv {

template <class T, class Out, class Design>
__global__ void __launch_bounds__(Design::Threads)
    eigh_backward(const Layout v_layout, const Layout w_layout, const Layout gv_layout,
                  const Layout gw_layout, long long batch, long long /*options*/, const char* vs,
                  const char* ws, const char* gvs, const char* gws, Out* output) {
  constexpr int N = Design::N, Lanes = Design::Lanes;
  struct Sheets {
    Sheet<T, N, N, Lanes> v, g;
    Sheet<RealOf<T>, N, 1, Lanes> w, gw;
  };
  const Share items = Design::share_of_warp(batch);
  if (items.count <= 0) return;
  Sheets& sheets = sheets_of_warp<Design, Sheets>();
  auto &v = sheets.v, &g = sheets.g;
  auto &w = sheets.w, &gw = sheets.gw;
  v.load(vs, v_layout, items);
  g.load(gvs, gv_layout, items);
  w.load(ws, w_layout, items);
  gw.load(gws, gw_layout, items);
  const auto multiply = [&](auto&& left, auto&& right) {  // into g
    DealtRows<T, N, N, Lanes> rows;
    rows.template add_product<N>(left, right);
    rows.put(g);
  };

  const auto used = UsedColumns::of<N, N, Lanes>(g);
  multiply(adjoint(v), g);
  for_each_pair<N, Lanes>([&](int i, int j) {
    const bool matters = i != j && (used.has(i) || used.has(j));
    const T c = divide_if_defined(skew(g, i, j), gap(w(i), w(j)), matters);
    g(j, i) = conjugate(c);
    g(i, j) = select(i == j, T{gw(i)}, c);
  });
  multiply(v, g);
  multiply(g, adjoint(v));
  g.store(output, items);
}

}  // namespace cuinv
