// H X + X H = C for a Hermitian H, which is a division by sums of eigenvalues in H's own basis.
#include "core/options.cuh"
#include "ops/eigensystem.cuh"
#include "ops/subspaces.cuh"

namespace cuinv {

// Replaces X by X B, where the team holds the columns of B as its rows. It then conjugates those.
template <class Entries, class T, int N, int Lanes>
DEVICE void multiply_and_conjugate(Entries&& x, DealtRows<T, N, N, Lanes>& b) {
  constexpr int Rows = Dealt<N, Lanes>::Rows;
  ROLLED
  for (int i = 0; i < N; i++) {
    T sums[Rows] = {};
    UNROLL
    for (int j = 0; j < N; j++) {
      UNROLL
      for (int r = 0; r < Rows; r++) sums[r] = multiply_add(x(i, j), b.a[r][j], sums[r]);
    }
    b.sync();
    b.for_each_row([&](int r, int k) { x(i, k) = sums[r]; });
  }
  b.sync();
  b.update([](int, int, T entry) { return conjugate(entry); });
}

// V stays in registers, so that there is only X in shared memory.
template <class T, class Out, class Design>
__global__ void __launch_bounds__(Design::Threads)
    sylvester(const Layout h_layout, const Layout c_layout, long long batch, long long options,
              const char* hs, const char* cs, Out* output) {
  constexpr int N = Design::N, Lanes = Design::Lanes;
  using Real = RealOf<T>;
  using System = Eigensystem<T, Design>;
  using Team = Grid<1, Lanes>;
  static_assert(Design::Warps == 1);
  struct Sheets {
    GridSheet<T, Team, N, N> x;
    GridSheet<Real, Team, N, 1> w;
  };
  const Share items = Team::share(batch);
  void* const shared = tile_memory<Design, System, RoomFor<Sheets>>();
  System h(shared, hs, h_layout, items);

  auto& x = static_cast<Sheets*>(shared)->x;
  auto& w = static_cast<Sheets*>(shared)->w;
  auto& v = h.vectors;
  __syncwarp();
  v.for_each_row([&](int r, int k) { w(k) = h.own[r].value; });
  v.update([&](int, int, T entry) { return select(h.is_valid, entry, not_a_number<T>()); });
  x.load(cs, c_layout, items);

  multiply_and_conjugate(x, v), multiply_and_conjugate(transposed(x), v);
  const Real sign = options & Hermitian ? 1 : -1;
  share_pairs<Team, N>([&](int i, int j) {  // this leaves the transpose
    const T part = times(x(i, j), Real{0.5}) + times(conjugate(x(j, i)), sign / 2);
    const Real sum = h.scale.apply(w(i) + w(j), -1);
    const T quotient = divide_if_defined(part, fmax(sum, Real{0}), !is_zero(part));
    x(i, j) = times(conjugate(quotient), sign);
    x(j, i) = quotient;
  });
  v.trade(x), v.trade(transposed(x));  // which transposes both
  v.update([](int, int, T entry) { return conjugate(entry); });
  multiply_and_conjugate(x, v), multiply_and_conjugate(transposed(x), v);
  x.store(output, items);
}

}  // namespace cuinv
