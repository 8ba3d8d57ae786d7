// Solves op(A) X = B, where a small A is general, triangular, or given by its factors.
//
// A team takes `width` columns of one item, so the columns of a very wide B go to many teams, each
// of which prepares A for itself.
#include "core/direct.cuh"
#include "core/options.cuh"
#include "ops/lu.cuh"
#include "ops/solve_operands.cuh"
#include "ops/substitution.cuh"

namespace cuinv {

// Follows a user's pivots. One that is out of range is passed over; returns the first such.
template <class Design>
DEVICE int follow_pivots(ColumnOf<int, Design> pivots, Positions<Design>& position) {
  unsigned partners[Design::Rows];
  UNROLL
  for (int r = 0; r < Design::Rows; r++)
    partners[r] = pivots.at(Design::slot(), Design::row_or_last(r), 0) - 1u;
  UNROLL
  for (int k = 0; k < Design::N; k++) {
    const unsigned p = Design::from_holder(k, partners[k % Design::Rows]);
    position.exchange(k, p < Design::N ? p : k);
  }
  return Design::first_row([&](int r) { return partners[r] >= Design::N; });
}

// B is split only when a team is a whole warp; otherwise `width` is at least `columns`.
// Unless null, `signs` and `logarithms` get the determinants of a general system.
template <class In, class Out, class Design, System Kind, bool Wide, bool Transposes,
          class T = Working<In>>
__global__ void __launch_bounds__(Design::Threads)
    solve(const Layout a_layout, const Layout pivots_layout, const Layout b_layout, long long batch,
          long long options, long long columns, long long width, const char* matrices,
          const char* pivots, const char* sides, Out* output, Out* signs, RealOf<Out>* logarithms,
          int* info, int* any_failed) {
  constexpr int N = Design::N, Rows = Design::Rows;
  constexpr bool IsLU = Kind == System::General || Kind == System::Factored;
  // HasBoth says that the solve substitutes in both triangles.
  constexpr bool IsCholesky = Kind == System::Cholesky, HasBoth = IsLU || IsCholesky;
  // For each row of L U, this records the row of A that it stands for, and that row's exponent.
  __shared__ struct {
    short row, exponent;
  } origins[Design::Warps][N][Design::Count];
  const auto origin = [](int i) -> auto& { return origins[warp_id()][i][Design::slot()]; };

  const long long parts = !Wide || Design::Count > 1 ? 1 : (columns + width - 1) / width;
  const Share turn = Design::share_of_warp(batch * parts);
  if (turn.count <= 0) return;
  const Share items{turn.first / parts, turn.count};
  const bool is_wanted = Design::slot() < items.count;
  constexpr bool transposed = Transposes;  // as an option it would cost registers and compile time
  const long long item = Design::item_or_last(items);
  const long long first = turn.first % parts * width;

  using Shared = typename ByLane<T, Design>::Shared;
  using Factors = RoomFor<TileMemory<Shared>, Wide>;
  constexpr bool ReadsLanes = !Wide || ByLane<T, Design>::IsSplit;  // their rows must be in order
  void* const memory =
      tile_memory<Design, WindowOf<In, Design>, Strip<T, Design>, Factors, ColumnOf<In, Design>,
                  RoomFor<Answers<Out, Design>>, ColumnOf<int, Design>>();
  LU<T, Design, Keeps::FiniteFactors> lu;
  int status = 0;
  if constexpr (Kind == System::General) {
    lu.template factor_in_range<In>(memory, matrices, a_layout, items);
    if (signs && first == 0) {
      Product<T> product = lu.determinant();
      if (speaks_for_one_of<Design>(items)) product.store(signs, logarithms, item);
    }
    if (ReadsLanes) arrange_rows(memory, lu, lu.position, transposed);
  } else {
    IsCholesky ? load_symmetric<In>(memory, matrices, a_layout, items, options & Upper, lu)
               : lu.template load<In>(memory, matrices, a_layout, items, transposed);
  }
  T diagonal[Rows] = {};
  UNROLL
  for (int k = 0; k < N; k++) {
    const int r = k % Rows;
    diagonal[r] = select(Design::row(r) == k, lu.a[r][k], diagonal[r]);
  }
  if constexpr (Kind == System::Factored) {
    status = follow_pivots<Design>(
        stage_column<int, Design>(memory, pivots, pivots_layout, items, true), lu.position);
  } else if (Kind == System::General) {
    status = lu.first_zero_pivot;
  } else if (!(options & UnitDiagonal)) {
    status = Design::first_row([&](int r) { return is_zero(diagonal[r]); });
  }
  if (first == 0) report<Design>(items, status, info, any_failed);

  // Dividing by infinity would give a finite answer.
  const bool unit = options & UnitDiagonal;
  const bool can_divide = Kind == System::General
                              ? lu.is_finite()
                              : !Design::first_row([&](int r) { return !fits<T>(diagonal[r]); });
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
  constexpr bool IsStaged = !Wide && Rows > 1;  // otherwise the lanes' own accesses coalesce
  const long long b_offset = !IsStaged ? b_layout.matrix_offset(item) : 0;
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
    for (long long left = first; left < min(first + width, columns); left += by.Step) {
      // A lane past the last column repeats it, because all must take part in shuffles.
      const bool has_column = !Wide || left + Design::rank() < columns;
      const long long j = !Wide ? left : has_column ? left + Design::rank() : columns - 1;
      T x[Length] = {};
      const auto source = [&](int e) -> int {
        return IsLU && !transposed ? origin(by.row(e)).row : by.row(e);
      };
      if constexpr (!IsStaged) {
        const char* const b = sides + b_offset + j * b_layout.column_stride;
        load_column<In>(x, b_layout.is_aligned<In>(sides),
                        [&](int e) { return b + source(e) * b_layout.row_stride; });
      } else {
        const auto b = stage_column<In, Design>(memory, sides + j * b_layout.column_stride,
                                                b_layout, items, columns == 1);
        UNROLL
        for (int e = 0; e < Length; e++) x[e] = b.at(Design::slot(), source(e), 0);
      }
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
      const auto place = [&](int e) {  // it counts among all the warp's rows
        return Design::slot() * N + (IsLU && transposed ? origin(by.row(e)).row : by.row(e));
      };
      Out* const column = output + items.first * N * columns + j;
      if constexpr (!IsStaged) {
        // If it stored the longest columns all at once, ptxas would spill to align their registers.
        constexpr int AtOnce = sizeof x > 448 ? 4 : Length;
        const bool stores = is_wanted && (Wide ? has_column : Design::exists(0));
        ROLLED
        for (int top = 0; stores && top < Length; top += AtOnce) {
          UNROLL
          for (int e = 0; e < AtOnce; e++) {
            if (top + e < Length) column[place(top + e) * columns] = Format<Out>::narrow(x[e]);
          }
          UNROLL
          for (int e = AtOnce; e < Length; e++) x[e - AtOnce] = x[e];
        }
      } else {
        store_column<Design>(memory, column, columns, items, x, place);
      }
    }
  };
  if constexpr (Wide) {
    const Shared tile(memory, nullptr);
    if constexpr (ReadsLanes) {
      if (Design::exists(0))
        tile.template put<ByLane<T, Design>::Width>(0, Design::row(0), lu.a[0]);
      __syncwarp();
    } else {
      Kind == System::General ? lu.put(tile, lu.position, transposed) : lu.put(tile, Design::row);
    }
    solve_columns(ByLane<T, Design>{tile, lu, diagonal});
  } else {
    solve_columns(ByTeam<T, Design>{lu, diagonal});
  }
}

}  // namespace cuinv
