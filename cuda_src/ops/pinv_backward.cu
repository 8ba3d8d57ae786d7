// The gradient of a matrix A that is not wide, given G for its pseudo-inverse X. With P = X X^H and
// S = X G^H, it is (G^H - A S) P + X^H (S - S X A - G X^H).
#include "core/sheet.cuh"

namespace cuinv {

template <class T, class Out, class Design>
__global__ void __launch_bounds__(Design::Threads)
    pinv_backward(const Layout a_layout, const Layout x_layout, const Layout g_layout,
                  long long batch, long long /*options*/, const char* as, const char* xs,
                  const char* gs, Out* output) {
  constexpr int M = Design::M, N = Design::N, Lanes = Design::Lanes;
  struct Sheets {
    Sheet<T, M, N, Lanes> a;
    Sheet<T, N, M, Lanes> x, g;
    Sheet<T, N, N, Lanes> p, s, inner;
  };
  const Share items = Design::share_of_warp(batch);
  if (items.count <= 0) return;
  auto& [a, x, g, p, s, inner] = sheets_of_warp<Design, Sheets>();
  a.load(as, a_layout, items), x.load(xs, x_layout, items), g.load(gs, g_layout, items);

  set_product<M>(p, x, adjoint(x)), set_product<M>(s, x, adjoint(g));
  DealtRows<T, M, N, Lanes> residual, rows;
  residual.take(adjoint(g));
  residual.template add_product<N>(negated(a), s);
  set_product<M>(inner, x, a);
  residual.put(a);
  subtract_product<N>(s, s, inner), subtract_product<M>(s, g, adjoint(x));
  rows.template add_product<N>(a, p);
  rows.template add_product<N>(adjoint(x), s);
  rows.put(a);
  a.store(output, items);
}

}  // namespace cuinv
