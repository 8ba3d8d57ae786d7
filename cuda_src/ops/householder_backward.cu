// The gradients of a product of Count reflections, by the formulas of its declaration. Row k of Y
// and of Z takes in the rows after it or before it, so each lane substitutes in whole columns.
#include "core/sheet.cuh"

namespace cuinv {

template <class T, class Out, class Design, int Count>
__global__ void __launch_bounds__(Design::Threads)
    householder_backward(const Layout a_layout, const Layout tau_layout, const Layout g_layout,
                         long long batch, long long /*options*/, const char* as, const char* taus,
                         const char* gs, Out* of_a, Out* of_tau) {
  constexpr int M = Design::M, N = Design::N, Lanes = Design::Lanes;
  struct Sheets {
    Sheet<T, M, N, Lanes> a, g;
    Sheet<T, Count, 1, Lanes> tau, g_tau;
    Sheet<T, Count, Count, Lanes> s;
    Sheet<T, Count, N, Lanes> inner, z;
  };
  const Share items = Design::share_of_warp(batch);
  if (items.count <= 0) return;
  Sheets& own = sheets_of_warp<Design, Sheets>();
  own.a.load(as, a_layout, items), own.tau.load(taus, tau_layout, items),
      own.g.load(gs, g_layout, items);
  const auto v = [&](int i, int k) { return select(i > k, own.a(i, k), T{RealOf<T>(i == k)}); };
  const auto y = [&](int k, int j) { return multiply_add(own.tau(k), own.inner(k, j), T{}); };
  const auto g_top = [&](int k, int j) {
    return multiply_add(conjugate(own.tau(k)), own.z(k, j), T{});
  };

  set_product<M>(own.s, adjoint(v), v), set_product<M>(own.z, adjoint(v), negated(own.g));
  Dealt<N, Lanes>::loop_over_rows([&](int j) {
    ROLLED
    for (int k = Count - 1; k >= 0; k--) {
      T x = conjugate(v(j, k));
      for (int l = k + 1; l < Count; l++) x = multiply_add(-own.s(k, l), y(l, j), x);
      own.inner(k, j) = x;
    }
    ROLLED
    for (int k = 0; k < Count; k++) {
      for (int l = 0; l < k; l++)
        own.z(k, j) = multiply_add(-conjugate(own.s(l, k)), g_top(l, j), own.z(k, j));
    }
  });
  Dealt<N, Lanes>::sync();
  Dealt<Count, Lanes>::loop_over_rows([&](int k) {
    T sum{};
    for (int j = 0; j < N; j++) sum = multiply_add(own.z(k, j), conjugate(own.inner(k, j)), sum);
    own.g_tau(k) = sum;
  });

  set_product<N>(own.s, g_top, adjoint(y));
  DealtRows<T, M, Count, Lanes> rows;
  rows.take([&](int i, int k) { return select(i < N, conjugate(g_top(k, min(i, N - 1))), T{}); });
  rows.template add_product<Count>(negated(v), [&](int k, int l) {
    return select(k == l, T{}, select(k < l, own.s(k, l), conjugate(own.s(l, k))));
  });
  rows.template add_product<N>(negated(own.g), adjoint(y));
  rows.put(own.a);
  Dealt<M, Lanes>::loop_over_rows([&](int i) {
    for (int j = min(i, Count); j < N; j++) own.a(i, j) = T{};
  });
  own.a.store(of_a, items), own.g_tau.store(of_tau, items);
}

}  // namespace cuinv
