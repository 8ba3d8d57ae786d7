// This is the LU factorisation of a matrix that a block holds in its registers, with one barrier
// for each step.
//
// The warp that holds column k finds the pivot and publishes the multipliers. Every warp then
// exchanges its parts of the two rows, and updates its columns. Products are rounded before they
// are subtracted: an FMA would miss that 2 - (1/3) 6 is 0.
#pragma once

#include "ops/block_cyclic.cuh"
#include "ops/pivot_records.cuh"

namespace cuinv {

// Returns the largest of a warp's sizes, which must be neither negative nor NaN.
DEVICE float largest_size(float x) { return __uint_as_float(group_max(__float_as_uint(x))); }
DEVICE double largest_size(double x) {
  const unsigned high = group_max(__double2hiint(x));
  return __hiloint2double(high, group_max(__double2hiint(x) == high ? __double2loint(x) : 0));
}

// Calls f(i) in a branch of its own for each i, so that i may index registers.
template <int First, int End, class F>
DEVICE void with_constant(unsigned i, F f) {
  constexpr int Middle = (First + End) / 2;
  if constexpr (Middle == First) {
    f(First);
  } else {
    i < Middle ? with_constant<First, Middle>(i, f) : with_constant<Middle, End>(i, f);
  }
}

// An object of this class lives in shared memory. Unless it `KeepsFactors`, it records only the
// steps, and leaves junk in the finished rows and columns.
template <class T, class Block, bool KeepsFactors = true>
class BlockLU {
  static constexpr int M = Block::M, N = Block::N, Rows = Block::Rows, Columns = Block::Columns;
  using Real = RealOf<T>;
  using Registers = typename Block::template Registers<T>;

  // The steps of a panel share one rolled loop. Shorter panels would take too long to compile.
  static constexpr int PanelSteps = 16;

 public:
  static constexpr int Steps = M < N ? M : N;

  T pivots[Steps];
  int partners[Steps];  // the row that step k exchanged with row k
  int exponents[M];     // after `factor_in_range`, the factors are of each row times 2^exponent

  // Leaves the factors packed as LAPACK packs them.
  template <int First = 0>
  DEVICE void factor(Registers& a, bool pivoted) {
    ROLLED
    for (unsigned k = First; k < min(First + PanelSteps, Steps); k++) {
      if (Block::warp_holds(k)) choose_pivot<First>(a, k, pivoted);
      exchange_rows<First>(a, k);
      update<First>(a, k);
    }
    if constexpr (First + PanelSteps < Steps) factor<First + PanelSteps>(a, pivoted);
  }

  // Loads the matrix and factors it, with a second try if it left the range of its type. A value
  // that overflows reaches a pivot. A multiplier that underflows does harm only between rows so far
  // apart in size that their pivots are too.
  template <class In>
  DEVICE void factor_in_range(Registers& a, Source<In> source) {
    static_assert(M == N);
    ROLLED
    for (int i = threadIdx.x; i < M; i += Block::Threads) exponents[i] = 0;
    // Within the loop, this load's addresses would take registers, and time to compile.
    const bool is_aligned = source.layout.template is_aligned<In>(source.data);
    if (is_aligned) Block::load(a, source);
    ROLLED
    for (bool is_scaled = false;; is_scaled = true) {
      if (is_scaled || !is_aligned) {
        Block::fill(a, [&](int i, int c) {
          return times(source(Block::row(i), Block::column(c)),
                       is_scaled ? scale(Block::row(i)) : 1);
        });
      }
      factor(a, true);
      if (is_scaled) return;
      const Real greatest = largest_pivot();
      const Real far_apart = power_of_two(greatest, RowRange<T>::Spread);
      const auto is_tiny = [&](int k) { return sum_of_parts(pivots[k]) * far_apart < greatest; };
      if (is_finite() && first_where(N, is_tiny) == N) return;
      const auto is_extreme = [&](int k) {
        const Real size = sum_of_parts(pivots[k]);
        return !RowRange<T>::is_normal(size) || !is_below(size, infinity());
      };
      if (first_where(N, is_extreme) == N && has_graded_columns(source)) return;
      measure(source, is_below(greatest, infinity()) ? ilogb(greatest) : RowRange<T>::None);
    }
  }

  DEVICE Real scale(int row) const { return power_of_two(Real{}, exponents[row]); }

  // Readers of `origins` must pass a barrier first.
  DEVICE void trace(int* origins) const {
    trace_rows(M, Steps, [&](int k) { return partners[k]; }, origins);
  }

  // A whole warp must ask for each of these.

  DEVICE int first_zero_pivot() const {
    return first_failure(Steps, [&](int k) { return is_zero(pivots[k]); });
  }

  DEVICE Product<T> determinant() const {
    return product_by_warp<T>(
        N, is_finite(), [&](int k) { return select(partners[k] != k, -pivots[k], pivots[k]); },
        [&](int k) { return exponents[k]; });
  }

 private:
  // NaN counts as infinity.
  static DEVICE Real size_of(T x) { return fmin(sum_of_parts(x), Real{infinity()}); }

  // LAPACK's rule: the largest |re| + |im| wins, and then the first.
  template <int First>
  DEVICE void choose_pivot(const Registers& a, unsigned k, bool pivoted) {
    constexpr int Searched = ceil_div(M - First, WarpSize);
    constexpr int End = ceil_div(First + PanelSteps < N ? First + PanelSteps : N, Block::Across);
    UNROLL
    for (int c = First / Block::Across; c < End; c++) {
      if (Block::column(c) != k) continue;
      column_.template put<First / Block::RowLanes>(Block::top(), [&](int i) { return a[i][c]; });
    }
    __syncwarp();

    const auto row = [](int q) { return First + q * WarpSize + lane_id(); };
    const auto is_left = [&](int q) { return row(q) >= k && row(q) < M; };
    T entries[Searched];
    Real best = 0;
    UNROLL
    for (int q = 0; q < Searched; q++) {
      entries[q] = column_[min(row(q), M - 1u)];
      if (is_left(q)) best = fmax(best, size_of(entries[q]));
    }
    best = largest_size(best);
    unsigned remaining = 0;  // this counts the rows from the first largest entry on
    UNROLL
    for (int q = Searched - 1; q >= 0; q--) {
      if (is_left(q) && size_of(entries[q]) == best) remaining = M - row(q);
    }
    remaining = group_max(remaining);

    const unsigned p = pivoted ? M - remaining : k;
    const T pivot = column_[p], displaced = column_[k];
    UNROLL
    for (int q = 0; q < Searched; q++) {
      const T m = multiplier(select(row(q) == p, displaced, entries[q]), pivot);
      if (row(q) < M) multipliers_[k % 2][row(q)] = m;
    }
    if (lane_id() == 0) {
      pivots[k] = pivot;
      partners[k] = p;
    }
  }

  // This holds the step's barrier. It also leaves the pivot row in `pivot_row_`.
  template <int First>
  DEVICE void exchange_rows(Registers& a, unsigned k) {
    constexpr int Top = First / Block::RowLanes;
    constexpr int End = ceil_div(First + PanelSteps < M ? First + PanelSteps : M, Block::RowLanes);
    constexpr int Left = KeepsFactors ? 0 : First / Block::Across;
    const auto put = [&](auto& line, int i) {
      line.template put<Left>(Block::left(), [&](int c) { return a[i][c]; });
    };
    UNROLL
    for (int i = Top; i < End; i++) {
      if (Block::row(i) == k) put(displaced_row_, i);
    }
    Block::sync();
    const unsigned p = partners[k];
    with_constant<Top, Rows>(p / Block::RowLanes, [&](int i) {
      if (Block::top() == p % Block::RowLanes) {
        put(pivot_row_, i);
        displaced_row_.template take<Left>(Block::left(), a[i]);
      }
      __syncwarp();
    });
    UNROLL
    for (int i = Top; i < End; i++) {
      if (KeepsFactors && Block::row(i) == k) pivot_row_.take(Block::left(), a[i]);
    }
  }

  template <int First>
  DEVICE void update(Registers& a, unsigned k) const {
    constexpr int Top = First / Block::RowLanes, C = First / Block::Across;
    T m[Rows], u[Columns];
    multipliers_[k % 2].template take<Top>(Block::top(), m);
    pivot_row_.template take<C>(Block::left(), u);
    UNROLL
    for (int i = Top; i < Rows; i++) {
      if (KeepsFactors && i * Block::RowLanes < First + PanelSteps && Block::row(i) <= k) continue;
      UNROLL
      for (int c = C; c < Columns; c++) {
        const bool is_guarded = KeepsFactors && c * Block::Across < First + PanelSteps;
        if (!is_guarded || Block::column(c) > k) a[i][c] = a[i][c] + -(m[i] * u[c]);
        if (is_guarded && Block::column(c) == k) a[i][c] = m[i];
      }
    }
  }

  DEVICE bool is_finite() const {
    return first_where(N, [&](int k) { return !fits<T>(pivots[k]); }) == N;
  }

  DEVICE Real largest_pivot() const {
    Real largest = 0;
    ROLLED
    for (int k = lane_id(); k < N; k += WarpSize) largest = fmax(largest, size_of(pivots[k]));
    return largest_size(largest);
  }

  // Every warp finds the whole answer.
  template <class In>
  static DEVICE bool has_graded_columns(Source<In> source) {
    int imbalance = 0;
    ROLLED
    for (int k = lane_id(); k < N; k += WarpSize) {
      RowRange<T> row, column;
      ROLLED
      for (int e = 0; e < N; e++) row.include(source(k, e)), column.include(source(e, k));
      imbalance += row.imbalance(column);
    }
    return sum_of_lanes<WarpSize - 1>(imbalance) > 0;
  }

  template <class In>
  DEVICE void measure(Source<In> source, int top) {
    ROLLED
    for (int i = threadIdx.x; i < M; i += Block::Threads) {
      RowRange<T> range;
      ROLLED
      for (int j = 0; j < N; j++) range.include(source(i, j));
      exponents[i] = range.scaling_exponent(top);
    }
    Block::sync();
  }

  ColumnOfBlock<T, Block> column_;
  ColumnOfBlock<T, Block> multipliers_[2];  // slow warps read one while the next step's are written
  RowOfBlock<T, Block> pivot_row_, displaced_row_;
};

}  // namespace cuinv
