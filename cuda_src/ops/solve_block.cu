// Solves op(A) X = B, where A is too large for a warp's tile. It is general, triangular, or given
// by its factors.
//
// A block takes `width` columns of one item, so the columns of a very wide B go to many blocks,
// each of which prepares A for itself.
#include "core/options.cuh"
#include "ops/block_lu.cuh"
#include "ops/block_triangle.cuh"

namespace cuinv {

// Takes a user's pivots. One that is out of range is passed over; returns the first such.
template <class Block, int N>
DEVICE int take_pivots(Source<int> pivots, int (&partners)[N]) {
  const auto partner = [&](int k) { return pivots(k, 0) - 1u; };
  ROLLED
  for (int k = threadIdx.x; k < N; k += Block::Threads)
    partners[k] = partner(k) < N ? partner(k) : k;
  Block::sync();
  return first_failure(N, [&](int k) { return partner(k) >= N; });
}

// Unless null, `signs` and `logarithms` get the determinants of a general system.
template <class In, class Out, class Block, System Kind, class T = Working<In>>
__global__ void __launch_bounds__(Block::Threads)
    solve_block(const Layout a_layout, const Layout pivots_layout, const Layout b_layout,
                long long /*batch*/, long long options, long long columns, long long width,
                const char* matrices, const char* pivots, const char* sides, Out* output,
                Out* signs, RealOf<Out>* logarithms, int* info, int* any_failed) {
  constexpr int N = Block::N;
  constexpr bool IsGeneral = Kind == System::General, IsLU = IsGeneral || Kind == System::Factored;
  constexpr bool IsCholesky = Kind == System::Cholesky;
  using Sides = BlockCyclic<N, 4 * Block::Warps, 8, Block::Warps>;  // these are solved at one time
  __shared__ BlockLU<T, Block> lu;
  __shared__ PackedTriangle<T, N> triangle;
  __shared__ int origins[N];

  const unsigned parts = max(1ll, (columns + width - 1) / width);
  const long long item = blockIdx.x / parts, first = blockIdx.x % parts * width;
  const bool transposed = options & Transposed, unit = options & UnitDiagonal;
  const Source<In> source{matrices + a_layout.matrix_offset(item), a_layout};
  const auto diagonal = [&](int k) { return IsGeneral ? lu.pivots[k] : source(k, k); };

  typename Block::template Registers<T> a;
  if constexpr (IsGeneral) {
    lu.factor_in_range(a, source);
    if (signs && first == 0 && Block::warp() == 0) {
      Product<T> product = lu.determinant();
      if (threadIdx.x == 0) product.store(signs, logarithms, item);
    }
  } else if constexpr (IsLU) {
    Block::load(a, source);
  } else {
    Block::load_lower(a, source, options & Upper);
    triangle.template put_lower<Block>(a);
  }
  int status = 0;
  if constexpr (Kind == System::Factored) {
    status = take_pivots<Block>({pivots + pivots_layout.matrix_offset(item), pivots_layout},
                                lu.partners);
  } else if (!unit) {
    status = first_failure(N, [&](int k) { return is_zero(diagonal(k)); });
  }
  if (first == 0) report_for_block(item, status, info, any_failed);
  if constexpr (IsLU) lu.trace(origins);
  Block::sync();

  // Dividing by infinity would give a finite answer.
  const bool can_divide = unit || !first_failure(N, [&](int k) { return !fits<T>(diagonal(k)); });
  const auto one_or_nan = can_divide && !(IsLU && status != 0) ? 1 : not_a_number<RealOf<T>>();

  // A = P L U, so the transpose has its unit diagonal above, and its exchanges last.
  const bool upper = bool(options & Upper) != transposed;
  const char* const b = sides + b_layout.matrix_offset(item);
  const long long end = min(first + width, columns);
  ROLLED
  for (long long start = first; start < end; start += Sides::N) {
    const long long j = min(start + Sides::left(), end - 1);
    const bool warp_has_work = start + Sides::warp() * Sides::ColumnLanes < end;
    typename Sides::template Registers<T> x = {};
    const auto conjugate_if = [&](bool asked) {
      Sides::for_each([&](int i, int) { x[i][0] = select(asked, conjugate(x[i][0]), x[i][0]); });
    };
    const auto scale_rows = [&] {
      Sides::for_each(
          [&](int i, int) { x[i][0] = times(x[i][0], lu.scale(origins[Sides::row(i)])); });
    };
    Sides::template gather<In>(x, b_layout.is_aligned<In>(b), [&](int i, int) {
      const int row = IsLU && !transposed ? origins[Sides::row(i)] : Sides::row(i);
      return b + j * b_layout.column_stride + row * b_layout.row_stride;
    });
    Sides::for_each([&](int i, int) { x[i][0] = times(x[i][0], one_or_nan); });
    // A solve with an adjoint is one with the transpose, between two conjugations.
    conjugate_if(IsCholesky ? upper : options & Conjugated);
    if (IsGeneral && !transposed) scale_rows();
    ROLLED
    for (int backwards = 0; backwards < 2; backwards++) {
      if (Kind == System::Triangular && backwards != upper) continue;
      const bool by_lower = backwards == transposed;
      if constexpr (IsLU) {
        by_lower ? triangle.template put_lower<Block>(a) : triangle.template put_upper<Block>(a);
        Block::sync();
      }
      conjugate_if(IsCholesky && backwards);
      if (warp_has_work) triangle.template substitute<Sides>(x, backwards, IsLU ? by_lower : unit);
      if constexpr (IsLU) Block::sync();
    }
    if (IsGeneral && transposed) scale_rows();
    conjugate_if(IsCholesky ? !upper : options & Conjugated);
    if (start + Sides::left() >= end) continue;
    Sides::for_each([&](int i, int) {
      const int row = IsLU && transposed ? origins[Sides::row(i)] : Sides::row(i);
      output[(item * N + row) * columns + j] = Format<Out>::narrow(x[i][0]);
    });
  }
}

}  // namespace cuinv
