// H X + X H = C for a Hermitian H, which is a division by sums of eigenvalues in H's own basis.
#include "core/options.cuh"
#include "ops/eigensystem.cuh"
#include "ops/subspaces.cuh"

namespace cuinv {

template <class T, class Out, class Design>
__global__ void __launch_bounds__(Design::Threads)
    sylvester(const Layout h_layout, const Layout c_layout, long long batch, long long options,
              const char* hs, const char* cs, Out* output) {
  constexpr int N = Design::N, Lanes = Design::Lanes;
  using Real = RealOf<T>;
  using System = Eigensystem<T, Design>;
  struct Sheets {
    Sheet<T, N, N, Lanes> vectors, x;
    Sheet<Real, N, 1, Lanes> w;
  };
  const Share items = Design::share_of_warp(batch);
  if (items.count <= 0) return;
  void* const shared = tile_memory<Design, System, RoomFor<Sheets>>();
  System h(shared, hs, h_layout, items);

  Sheets& own = *static_cast<Sheets*>(shared);
  auto& x = own.x;
  __syncwarp();
  System::Own::for_each_row([&](int r, int k) { own.w(k) = h.own[r].value; });
  h.vectors.update([&](int, int, T entry) { return select(h.is_valid, entry, not_a_number<T>()); });
  h.vectors.put(own.vectors);
  x.load(cs, c_layout, items);

  const auto v = transposed(own.vectors);
  set_product<N>(x, x, v), set_product<N>(x, adjoint(v), x);
  const Real sign = options & Hermitian ? 1 : -1;
  for_each_pair<N, Lanes>([&](int i, int j) {
    const T part = times(x(i, j), Real{0.5}) + times(conjugate(x(j, i)), sign / 2);
    const Real sum = h.scale.apply(own.w(i) + own.w(j), -1);
    const T quotient = divide_if_defined(part, fmax(sum, Real{0}), !is_zero(part));
    x(j, i) = times(conjugate(quotient), sign);
    x(i, j) = quotient;
  });
  set_product<N>(x, x, adjoint(v)), set_product<N>(x, v, x);
  x.store(output, items);
}

}  // namespace cuinv
