// Solves op(A) X = B, where a small A is general, triangular, or given by its factors.
//
// A team takes `width` columns of one item, so the columns of a very wide B go to many teams, each
// of which prepares A for itself.
#include "core/options.cuh"
#include "ops/lu.cuh"
#include "ops/substitution.cuh"

namespace cuinv {

enum class System { General, Factored, Triangular, Cholesky };

// Sets each x[i] to the element at address(i).
template <class In, class T, int N, class Address>
DEVICE void load_column(T (&x)[N], bool aligned, Address address) {
  if (aligned) {
    UNROLL
    for (int i = 0; i < N; i++) x[i] = Format<In>::widen(*reinterpret_cast<const In*>(address(i)));
    return;
  }
  ROLLED
  for (int row = 0; row < N; row++) {
    UNROLL
    for (int i = 1; i < N; i++) x[i - 1] = x[i];
    x[N - 1] = Format<In>::widen(load_unaligned<In>(address(row)));
  }
}

// Follows a user's pivots. One that is out of range is passed over; returns the first such.
template <class Design>
DEVICE int follow_pivots(Source<int> pivots, Positions<Design>& position) {
  unsigned partners[Design::Rows];
  UNROLL
  for (int r = 0; r < Design::Rows; r++) partners[r] = pivots(Design::row_or_last(r), 0) - 1u;
  UNROLL
  for (int k = 0; k < Design::N; k++) {
    const unsigned p = Design::from_holder(k, partners[k % Design::Rows]);
    position.exchange(k, p < Design::N ? p : k);
  }
  return Design::first_row([&](int r) { return partners[r] >= Design::N; });
}

// B is split only when a team is a whole warp; otherwise `width` is at least `columns`.
// Unless null, `signs` and `logarithms` get the determinants of a general system.
template <class In, class Out, class Design, System Kind, bool Wide, class T = Working<In>>
__global__ void __launch_bounds__(Design::Threads)
    solve(const Layout a_layout, const Layout pivots_layout, const Layout b_layout, long long batch,
          long long options, long long columns, long long width, const char* matrices,
          const char* pivots, const char* sides, Out* output, Out* signs, RealOf<Out>* logarithms,
          int* info, int* any_failed) {
  constexpr int N = Design::N, Rows = Design::Rows;
  constexpr bool IsLU = Kind == System::General || Kind == System::Factored;
  constexpr bool IsCholesky = Kind == System::Cholesky, HasBoth = IsLU || IsCholesky;  // triangles
  // For each row of L U, the row of A that it stands for, and that row's exponent.
  __shared__ struct {
    short row, exponent;
  } origins[Design::Warps][N][Design::Count];
  const auto origin = [](int i) -> auto& { return origins[warp_id()][i][Design::slot()]; };

  const long long parts = !Wide || Design::Count > 1 ? 1 : (columns + width - 1) / width;
  const Share turn = Design::share_of_warp(batch * parts);
  if (turn.count <= 0) return;
  const Share items{turn.first / parts, turn.count};
  const bool is_wanted = Design::slot() < items.count, transposed = options & Transposed;
  const long long item = Design::item_or_last(items);
  const long long first = turn.first % parts * width;

  void* const memory = tile_memory<Design, TileOf<In, Design>, TileOf<T, Design>>();
  const auto from = load_tile<In, Design>(memory, matrices, a_layout, items);
  const TileOf<T, Design> tile(memory, nullptr);
  LU<T, Design> lu;
  int status = 0;
  if constexpr (Kind == System::General) {
    lu.factor_in_range(from, is_wanted);
    if (signs && first == 0) {
      Product<T> product = lu.determinant();
      if (speaks_for_one_of<Design>(items)) product.store(signs, logarithms, item);
    }
    lu.put(tile, lu.position);
    lu.take(tile, transposed);
  } else {
    IsCholesky ? lu.take_symmetric(from, options & Upper) : lu.take(from, transposed);
    UNROLL
    for (int r = 0; r < Rows; r++) {
      lu.pivots[r] = from.at(Design::slot(), Design::row_or_last(r), Design::row_or_last(r));
    }
  }
  if constexpr (Kind == System::Factored) {
    status =
        follow_pivots({pivots + pivots_layout.matrix_offset(item), pivots_layout}, lu.position);
  } else if (!(options & UnitDiagonal)) {
    status = lu.first_zero_pivot();
  }
  if (first == 0) report<Design>(items, status, info, any_failed);

  // Dividing by infinity would give a finite answer.
  const bool unit = options & UnitDiagonal;
  const bool can_divide = !Design::first_row([&](int r) { return !fits<T>(lu.pivots[r]); });
  const bool answerable = (can_divide || unit) && !(IsLU && status != 0);
  const auto one_or_nan = answerable ? 1 : not_a_number<RealOf<T>>();
  UNROLL
  for (int r = 0; IsLU && r < Rows; r++) {
    if (!Design::exists(r)) continue;
    origin(lu.position(r)).row = Design::row(r);
    origin(lu.position(r)).exponent = lu.exponents[r];
  }
  __syncwarp();

  // A = P L U, so the transpose has its unit diagonal above, and its exchanges last.
  const bool upper = bool(options & Upper) != transposed;
  const char* const b = sides + b_layout.matrix_offset(item);
  const auto solve_columns = [&](auto by) {
    constexpr int Length = decltype(by)::Length;
    const auto conjugate_if = [](bool asked, T(&x)[Length]) {
      UNROLL
      for (int e = 0; e < Length; e++) x[e] = select(asked, conjugate(x[e]), x[e]);
    };
    const auto scale_rows = [&](T(&x)[Length]) {
      UNROLL
      for (int e = 0; e < Length; e++) {
        x[e] = times(x[e], power_of_two(RealOf<T>{}, origin(by.row(e)).exponent));
      }
    };
    ROLLED
    for (long long j = first + by.first_column(); j < min(first + width, columns); j += by.Step) {
      T x[Length] = {};
      load_column<In>(x, b_layout.is_aligned<In>(b), [&](int e) {
        const int i = IsLU && !transposed ? origin(by.row(e)).row : by.row(e);
        return b + j * b_layout.column_stride + i * b_layout.row_stride;
      });
      UNROLL
      for (int e = 0; e < Length; e++) x[e] = times(x[e], one_or_nan);
      // A solve with an adjoint is one with the transpose, between two conjugations.
      conjugate_if(IsCholesky ? upper : options & Conjugated, x);
      if (lu.is_scaled && !transposed) scale_rows(x);
      if (HasBoth || !upper) by.template substitute<false>(x, IsLU ? !transposed : unit);
      conjugate_if(IsCholesky, x);
      if (HasBoth || upper) by.template substitute<true>(x, IsLU ? transposed : unit);
      if (lu.is_scaled && transposed) scale_rows(x);
      conjugate_if(IsCholesky ? !upper : options & Conjugated, x);
      UNROLL
      for (int e = 0; e < Length; e++) {
        const long long i = item * N + (IsLU && transposed ? origin(by.row(e)).row : by.row(e));
        if (is_wanted && by.exists(e)) output[i * columns + j] = Format<Out>::narrow(x[e]);
      }
    }
  };
  if constexpr (Wide) {
    lu.put(tile, [](int r) { return Design::row(r); });
    solve_columns(ByLane<T, Design>{tile});
  } else {
    solve_columns(ByTeam<T, Design>{lu, lu.pivots});
  }
}

}  // namespace cuinv
