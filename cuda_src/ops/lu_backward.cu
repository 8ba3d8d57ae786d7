// The gradients that involve square factors P L U, which are given packed. `below` keeps the
// entries under the diagonal, and `rest` the others.
#include "core/team.cuh"
#include "ops/sheet_division.cuh"

namespace cuinv {

template <class T, int N, int Lanes>
struct FactorsAndGradient {
  Sheet<T, N, N, Lanes> lu, g;
  Sheet<int, N, 1, Lanes> pivots;

  // Replaces G by P^T G, or by P G if `back`. A pivot that is out of range is passed over.
  DEVICE void exchange_rows(bool back) {
    Dealt<N, Lanes>::loop_over_rows([&](int j) {
      ROLLED
      for (int step = 0; step < N; step++) {
        const unsigned k = back ? N - 1 - step : step, p = pivots(k) - 1u;
        if (p < N) exchange(g(k, j), g(p, j));
      }
    });
    __syncwarp();
  }

  // Replaces G by L^H G where is_of_lower(i, j), and elsewhere by G U^H.
  template <class Predicate>
  DEVICE void multiply(Predicate is_of_lower) {
    DealtRows<T, N, N, Lanes> rows;
    ROLLED
    for (int k = 0; k < N; k++) {
      rows.update([&](int i, int j, T sum) {
        const T lower = select(k > i, lu(k, i), T{RealOf<T>(k == i)});
        const T upper = select(k >= j, lu(j, k), T{});
        const bool which = is_of_lower(i, j);
        return multiply_add(conjugate(select(which, lower, upper)), select(which, g(k, j), g(i, k)),
                            sum);
      });
    }
    rows.put(g);
  }
};

// Of the matrix, given G for its factors: P L^-H (below(L^H G) + rest(G U^H)) U^-H, or zero where
// it failed. Without `infos`, of the factors, given G for their product: below(P^T G U^H) +
// rest(L^H P^T G).
template <class T, class Out, class Design>
__global__ void __launch_bounds__(Design::Threads)
    lu_backward(const Layout lu_layout, const Layout pivots_layout, const Layout g_layout,
                const Layout info_layout, long long batch, long long /*options*/,
                const char* factors, const char* pivots, const char* gradients, const char* infos,
                Out* output) {
  constexpr int N = Design::N, Lanes = Design::Lanes;
  const Share items = Design::share_of_warp(batch);
  if (items.count <= 0) return;
  auto& own = sheets_of_warp<Design, FactorsAndGradient<T, N, Lanes>>();
  own.lu.load(factors, lu_layout, items);
  own.pivots.load(pivots, pivots_layout, items);
  own.g.load(gradients, g_layout, items);

  const bool of_matrix = infos;
  if (!of_matrix) own.exchange_rows(false);
  own.multiply([=](int i, int j) { return (j < i) == of_matrix; });
  if (of_matrix) {
    divide_by_adjoint<N, N, Lanes>(transposed(own.g), transposed(own.lu), true);
    divide_by_adjoint<N, N, Lanes>(own.g, own.lu);
    own.exchange_rows(true);
    const bool failed = number_of<int>(Design::item_or_last(items), infos, info_layout);
    Dealt<N, Lanes>::loop_over_rows([&](int i) {
      for (int j = 0; failed && j < N; j++) own.g(i, j) = T{};
    });
  }
  own.g.store(output, items);
}

}  // namespace cuinv
