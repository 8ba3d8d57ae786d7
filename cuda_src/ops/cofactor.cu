// The cofactor matrix: the gradient of det, singular or not.
//
// Complete pivoting gives P A Q = L D U, with unit triangles whose entries are at most 1, so that
// adj(P A Q) = U^-1 adj(D) L^-1 needs no division by a small pivot.
#include "core/rows.cuh"
#include "core/scaling.cuh"
#include "core/team.cuh"

namespace cuinv {

template <class T>
struct Step {
  T weight;
  int row, column;
};

template <class Team, class T>
DEVICE void exchange_lines(Matrix<T> a, int n, int k, int row, int column) {
  share<Team>(0, n, [&](int j) { exchange(a(k, j), a(row, j)); });
  Team::sync();
  share<Team>(0, n, [&](int i) { exchange(a(i, k), a(i, column)); });
  Team::sync();
}

// Replaces A by its adjugate.
template <class Team, class T>
DEVICE void adjugate(Matrix<T> a, int n, Step<T>* steps) {
  bool odd = false;
  ROLLED
  for (int k = 0; k < n; k++) {  // the triangles hold L^-1 and U^-1 as they grow
    Candidate<RealOf<T>> best;
    for_rectangle<Team>(k, n, k, n, [&](int i, int j) {
      best.consider(a(i, j), static_cast<long long>(i) << 32 | j);
    });
    const long long position = Team::elect(best).position;
    const int row = position >> 32, column = position;
    if (Team::rank() == 0) steps[k] = {T{}, row, column};
    odd ^= (row != k) != (column != k);
    exchange_lines<Team>(a, n, k, row, column);

    share<Team>(k + 1, n, [&](int i) { a(i, k) = -multiplier(a(i, k), a(k, k)); });
    Team::sync();
    for_rectangle<Team>(k + 1, n, 0, n, [&](int i, int j) {
      if (j != k) a(i, j) = a(i, j) + a(i, k) * a(k, j);
    });
    share<Team>(k + 1, n, [&](int j) { a(k, j) = -multiplier(a(k, j), a(k, k)); });
    Team::sync();
    for_rectangle<Team>(0, k, k + 1, n,
                        [&](int i, int j) { a(i, j) = multiply_add(a(i, k), a(k, j), a(i, j)); });
  }

  const auto all_pivots_but = [&](int k) {
    Product<T> others;
    others.negate_if(odd);
    ROLLED
    for (int i = 0; i < n; i++) others.multiply(select(i == k, T{1}, a(i, i)));
    return others;
  };
  // The last weight is about the largest. Were it to overflow, it would turn zeros into NaN.
  const int excess = max(0, all_pivots_but(n - 1).exponent - (sizeof(RealOf<T>) == 4 ? 111 : 1007));
  share<Team>(0, n, [&](int k) {
    const Product<T> others = all_pivots_but(k);
    steps[k].weight = times_power_of_two(others.mantissa, others.exponent - excess);
  });
  Team::sync();

  ROLLED
  for (int k = 0; k < n; k++) {  // column k of U^-1 times row k of L^-1
    const T weight = steps[k].weight;
    share<Team>(0, k + 1, [&](int i) { a(i, k) = select(i == k, weight, a(i, k) * weight); });
    Team::sync();
    for_rectangle<Team>(0, k, 0, k,
                        [&](int i, int j) { a(i, j) = multiply_add(a(i, k), a(k, j), a(i, j)); });
    share<Team>(0, k, [&](int j) { a(k, j) = a(k, j) * weight; });
    Team::sync();
  }
  for_rectangle<Team>(0, excess ? n : 0, 0, n,
                      [&](int i, int j) { a(i, j) = times_power_of_two(a(i, j), excess); });
  ROLLED
  for (int k = n - 1; k >= 0; k--) exchange_lines<Team>(a, n, k, steps[k].column, steps[k].row);
}

// Team t of a warp holds its matrix t in shared memory.
// The layouts are those of the transposes, whose adjugates are the cofactor matrices. Given a
// determinant's gradient g, the result is the matrix's, g conj(C).
template <class In, class Out, class Design, class T = Working<In>>
__global__ void cofactor(const Layout layout, const Layout g_layout, long long batch,
                         long long /*options*/, const char* input, const char* gradients,
                         Out* output) {
  constexpr int N = Design::N, Lanes = Design::Lanes;
  // An odd pitch, and an odd multiple of Lanes rows for each matrix, give each lane its own bank.
  constexpr int Pitch = N | 1, Height = (Design::Rows | 1) * Lanes;
  __shared__ T entries[Design::Warps][Design::Count][Height * Pitch];
  __shared__ Step<T> steps[Design::Warps][Design::Count][N];
  const auto [first, count] = Design::share_of_warp(batch);
  if (count <= 0) return;
  const auto matrix = [](int m) { return Matrix<T>{entries[warp_id()][m], Pitch}; };
  gather<In, N, N>(input, layout, first, count,
                   [&](int m, int i, int j, In x) { matrix(m)(i, j) = Format<In>::widen(x); });
  __syncwarp();
  adjugate<Group<Lanes>>(matrix(Design::slot()), N, steps[warp_id()][Design::slot()]);
  if (gradients) {
    const T g = number_of<In>(Design::item_or_last({first, count}), gradients, g_layout);
    const Matrix<T> c = matrix(Design::slot());
    for_rectangle<Group<Lanes>>(0, N, 0, N,
                                [&](int i, int j) { c(i, j) = g * conjugate(c(i, j)); });
  }
  for (unsigned e = lane_id(); e < count * N * N; e += WarpSize) {
    output[first * N * N + e] = Format<Out>::narrow(matrix(e / (N * N))(e / N % N, e % N));
  }
}

// A block for each matrix, which works in the result's own memory.
template <class T, int Warps>
__global__ void __launch_bounds__(Warps* WarpSize)
    large_cofactor(const Layout layout, long long /*batch*/, long long /*options*/, long long n,
                   const char* input, T* output, Step<T>* steps) {
  using Team = WholeBlock<Warps>;
  const Source<T> from{input + layout.matrix_offset(blockIdx.x), layout};
  const Matrix<T> a{output + blockIdx.x * n * n, static_cast<int>(n)};
  for_rectangle<Team>(0, n, 0, n, [&](int i, int j) { a(i, j) = from(i, j); });
  adjugate<Team>(a, n, steps + blockIdx.x * n);
}

}  // namespace cuinv
