// These kernels find ranks, pseudo-inverses, and the shortest solutions of least squares.
#include "core/options.cuh"
#include "ops/pseudo_inverse.cuh"

namespace cuinv {

template <class In, class Out, class Grid, int M, int K>
__global__ void __launch_bounds__(Grid::Threads, LeastBlocks<M>)
    matrix_rank(const Layout layout, long long batch, long long options, const char* input,
                Out* ranks, int* /*any_failed*/, const Tolerances tolerances) {
  const PseudoInverse<In, Grid, M, K, Wanted::Rank> a(input, layout, batch, tolerances,
                                                      options & Hermitian);
  if (Grid::rank() == 0 && Grid::is_wanted(batch)) ranks[Grid::item(batch)] = a.rank;
}

// The adjoint of (Q W)^+ is found a column at a time.
template <class In, class Grid, int M, int K, bool IsWide, class Out>
DEVICE void store_pseudo_inverse(const Layout& layout, long long batch, long long options,
                                 const char* input, Out* output, Tolerances tolerances) {
  using Matrix = PseudoInverse<In, Grid, M, K, Wanted::Inverse>;
  using Inverses = typename Matrix::template Output<Out, M, K, !IsWide>;
  __shared__ TileMemory<Inverses> shared;
  const Matrix a(input, layout, batch, tolerances, options & Hermitian);
  const Inverses sink(&shared, output, batch);
  ROLLED
  for (int first = 0; first < K; first += Grid::Across) {
    const int j = first + Grid::across();
    const auto top = a.adjoint_column(min(j, K - 1));
    const auto x = a.q.multiply(top.template resized<M>());
    sink.put(j, x.scaled(a.scale).conjugated().or_nan(a.rank >= 0));
  }
  sink.finish();
}

template <class In, class Out, class Grid, int M, int K, bool IsWide>
__global__ void __launch_bounds__(Grid::Threads, LeastBlocks<M>)
    pinv_by_numbers(const Layout layout, long long batch, long long options, const char* input,
                    Out* output, int* /*any_failed*/, const Tolerances tolerances) {
  store_pseudo_inverse<In, Grid, M, K, IsWide>(layout, batch, options, input, output, tolerances);
}

template <class In, class Out, class Grid, int M, int K, bool IsWide>
__global__ void __launch_bounds__(Grid::Threads, LeastBlocks<M>)
    pinv(const Layout layout, const Layout absolute_layout, const Layout relative_layout,
         long long batch, long long options, const char* input, const char* absolute,
         const char* relative, Out* output) {
  using Real = RealOf<Working<In>>;
  const Tolerances own{number_of<Real>(Grid::item(batch), absolute, absolute_layout),
                       number_of<Real>(Grid::item(batch), relative, relative_layout)};
  store_pseudo_inverse<In, Grid, M, K, IsWide>(layout, batch, options, input, output, own);
}

// This is the call's scalar.
struct Cutoff {
  double relative;
};

// Each system has `parts` teams, which take its columns in turn. Each factors A for itself.
template <class In, class Out, class Grid, int M, int K, bool IsWide>
__global__ void __launch_bounds__(Grid::Threads, LeastBlocks<M>)
    lstsq(const Layout a_layout, const Layout b_layout, long long batch, long long /*options*/,
          long long columns, long long parts, const char* matrices, const char* sides, Out* output,
          int64* ranks, int* /*any_failed*/, const Cutoff cutoff) {
  using T = Working<In>;
  constexpr int Equations = IsWide ? K : M, Unknowns = IsWide ? M : K;
  const long long turn = Grid::item(batch * parts), item = turn / parts, part = turn % parts;
  const bool is_wanted = Grid::is_wanted(batch * parts);
  const PseudoInverse<In, Grid, M, K, Wanted::Solutions> a(matrices, a_layout, batch,
                                                           {0, cutoff.relative}, false, parts);
  if (is_wanted && part == 0 && Grid::rank() == 0) ranks[item] = a.rank;

  const auto solve = [&](const Column<T, Grid, Equations>& b) {
    if constexpr (IsWide) {  // a solve with a transpose is one with the adjoint, conjugated twice
      const auto top = a.template multiply<true>(b.conjugated());
      return a.q.multiply(top.template resized<M>()).conjugated();
    } else {
      return a.template multiply<false>(a.q.multiply_by_adjoint(b).template resized<K>());
    }
  };
  // A side is scaled as high as the condition number allows, to keep its small entries. That number
  // is under 1 / cutoff.
  constexpr int Highest = 2 * Ceiling<RealOf<T>>, Lowest = Highest / 4;
  const int target = max(Lowest, Highest + exponent_of_normal(cutoff.relative));
  const Source<In> from{sides + b_layout.matrix_offset(item), b_layout};
  ROLLED
  for (long long first = 0; first < columns; first += parts * Grid::Across) {
    const long long j = first + part * Grid::Across + Grid::across();
    const auto b = Column<T, Grid, Equations>::load(from, min(j, columns - 1));
    const auto largest = b.largest(), scale = scale_for(largest, target);
    const int exponent = exponent_of_normal(a.scale) - exponent_of_normal(scale);
    const auto x = solve(b.scaled(scale)).or_nan(a.rank >= 0 && largest < infinity());
    if (!is_wanted || j >= columns) continue;
    x.each([&](int i, T entry) {
      output[(item * Unknowns + i) * columns + j] =
          Format<Out>::narrow(times_power_of_two(entry, exponent));
    });
  }
}

}  // namespace cuinv
