// U diag(g) Vh: a matrix's gradient, given that of its eigenvalues or singular values alone.
#include "core/options.cuh"
#include "core/sheet.cuh"

namespace cuinv {

// U is M x N, and Vh is N x P.
template <class T, class Out, class Design, int P>
__global__ void __launch_bounds__(Design::Threads)
    values_backward(const Layout u_layout, const Layout g_layout, const Layout vh_layout,
                    long long batch, long long options, const char* us, const char* gs,
                    const char* vhs, Out* output) {
  constexpr int M = Design::M, N = Design::N, Lanes = Design::Lanes;
  struct Sheets {
    Sheet<T, M, N, Lanes> u;
    Sheet<RealOf<T>, N, 1, Lanes> g;
    Sheet<T, M, P, Lanes> vh;  // and then the product, which has M >= N rows
  };
  const Share items = Design::share_of_warp(batch);
  if (items.count <= 0) return;
  Sheets& own = sheets_of_warp<Design, Sheets>();
  own.u.load(us, u_layout, items);
  own.g.load(gs, g_layout, items);
  own.vh.template load<N>(vhs, vh_layout, items);

  DealtRows<T, M, P, Lanes> rows;
  rows.template add_product<N>([&](int i, int k) { return times(own.u(i, k), own.g(k)); },
                               [&](int k, int j) {
                                 return select(bool(options & Conjugated), conjugate(own.vh(k, j)),
                                               own.vh(k, j));
                               });
  rows.put(own.vh);
  own.vh.store(output, items);
}

}  // namespace cuinv
