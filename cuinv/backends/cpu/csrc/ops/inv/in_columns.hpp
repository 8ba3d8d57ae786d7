// Medium matrices, one at a time, with vectors down the columns.
//
// A panel of a few columns is eliminated on its own, and one matrix product then applies its steps
// to the other columns. Every entry is rounded just as if there were no panels. Rows never move:
// with p[k] the pivot row of step k, entry (k, p[j]) of the inverse ends up at (p[k], j).
#pragma once

#include <cstring>

#include "core/buffer.hpp"
#include "core/lanes.hpp"
#include "ops/inv/pivots.hpp"
#include "ops/inv/singularity.hpp"

namespace cuinv::CUINV_ISA {

template <class Z>
class ColumnInverter {
  using Real = typename Z::Real;
  using Mask = typename Z::Mask;
  static constexpr int W = Z::Lanes, Parts = Z::Parts, PanelColumns = 8;
  // The sums of a tile of the product take half of the registers, or three quarters if they are
  // real. But on Zen 3 with AVX2, half is up to a fifth faster for real sums too.
  static constexpr int TileColumns = 4, RealTileVectors = VectorBytes == 32 ? 2 : 3;
  static constexpr int TileVectors = (Z::IsComplex ? 1 : RealTileVectors) * VectorRegisters / 16;
  // Those small real tiles gain 3% if they are unrolled over a whole panel.
  static constexpr bool UnrollsProduct = VectorBytes == 32 && !Z::IsComplex;

  // A vector for each column of a panel, which is to say for each of its steps.
  using Slice = Z[PanelColumns];

 public:
  explicit ColumnInverter(int n)
      : n_(n),
        vectors_(divide_up(n, W)),
        padded_(round_up(n, PanelColumns)),
        stride_(padded_ | PanelColumns),  // an odd number of slices, which share no cache set
        search_(n),
        entries_(vectors_ * stride_),
        multipliers_(vectors_),
        pivot_rows_(divide_up(padded_, W)),
        pivots_(n),
        scales_(vectors_),
        tags_(vectors_),
        steps_(n),
        spare_row_(n * Parts) {
    // Some lanes are never copied to, and arithmetic on whatever they held could be slow.
    for (int v = 0; v < divide_up(padded_, W); v++) {
      for (Z& lanes : pivot_rows_[v]) lanes = Z{};
    }
  }

  // Call this, then step(0) to step(n - 1), then write.
  void read(const Real* in) {
    const int length = n_ * Parts;
    for (int e = 0; e < length; e++) spare_row_[e] = 0;
    for (int v = 0; v < vectors_; v++) {
      const Mask rows = lane_numbers<Real>() + v * W;
      tags_[v] = search_.tag(rows) & (rows < n_);
      scales_[v] = Z{};
      Z* const columns = across(v);
      for (int j = n_; j < padded_; j++) columns[j] = Z{};
      const Real* runs[W];
      for (int l = 0, i = v * W; l < W; l++, i++) runs[l] = i < n_ ? in + i * length : spare_row_;
      runs_to_lanes<0>([&](int lane) { return runs[lane]; }, vectors_of(columns), length);
    }
  }

  INLINE void step(unsigned k) {
    eliminate(k);
    const unsigned own = k % PanelColumns;
    if (own == PanelColumns - 1 || k + 1 == unsigned(n_)) apply_panel(k - own, own + 1);
  }

  Status write(Real* out) {
    if (!scale_and_permute(out)) return status_from_pivots<Z>(pivots_, n_, 0);
    return n_ <= LargestDoubted && any(has_tiny_pivot<Z>(pivots_, n_)) ? Doubtful : Inverted;
  }

 private:
  // Lane l of across(v)[j] holds entry (v W + l, j).
  INLINE Z* across(Index v) const { return entries_ + v * stride_; }

  // Does step k, within its own panel alone. Each step moves the panel's columns one place to the
  // left, and the first to the end. So the next pivot is sought while its column is in a register.
  INLINE void eliminate(unsigned k) {
    const int vectors = vectors_, own = k % PanelColumns;
    const Index stride = stride_;
    const PivotSearch<Z> search = search_;
    Z* const panel = entries_ + (k - own);
    Slice* const multipliers = multipliers_;
    Mask* const tags = tags_;
    Mask best = own ? best_ : Mask{};
    for (int v = 0; !own && v < vectors; v++) {
      best = maximum(best, search.key(panel[v * stride], tags[v]));
    }
    best = maximum_of_lanes(best);
    const unsigned p = search.row_of(best)[0];
    pivot_multipliers_[own] = &lane_of(*multipliers[p / W], 0, p % W);
    steps_[p] = k;

    Z* const source = panel + p / W * stride;
    Slice pivot_row;
    UNROLL
    for (int c = 0; c < PanelColumns; c++) pivot_row[c] = source[c].broadcast_lane(p % W);
    const Pivot<Z> pivot(pivots_[k] = pivot_row[0]);
    const Mask is_pivot = tags[p / W] == search.tag_of(best);
    source[0] = source[0].zero_where(is_pivot);  // which makes that row's multiplier zero
    tags[p / W] &= ~is_pivot;
    copy_pivot_row(p, k - own, own);  // done here, since all that follows must wait for a division
    best = Mask{};
    for (int v = 0; v < vectors; v++) {
      Z* const slice = panel + v * stride;
      const Z m = multipliers[v][own] = pivot.multiplier(slice[0]);
      UNROLL
      for (int c = 1; c < PanelColumns; c++) {
        Z entry = slice[c];
        entry.add_product(m, pivot_row[c]);
        if (c == 1) best = maximum(best, search.key(entry, tags[v]));
        slice[c - 1] = entry;
      }
      slice[PanelColumns - 1] = m;
    }
    best_ = best;
    source[PanelColumns - 1] = select(is_pivot, Z::one(), source[PanelColumns - 1]);
    for (int part = 0; part < Parts; part++) {
      lane_of(scales_[p / W], part, p % W) = pivot.reciprocal.part[part][0];
    }
  }

  // Puts the columns of a short last panel back in their places.
  void unrotate(int first, int depth) {
    for (int v = 0; v < vectors_; v++) {
      Z* const slice = across(v) + first;
      for (int c = 0; c < depth; c++) slice[c] = slice[c + PanelColumns - depth];
    }
  }

  // Copies row p, outside the panel at `first`, to pivot_rows_[...][d].
  INLINE void copy_pivot_row(unsigned p, int first, int d) {
    constexpr int Run = smaller(W, PanelColumns);
    const Real* const row = &lane_of(*across(p / W), 0, p % W);
    Slice* const copies = pivot_rows_;
    for_other_columns<Run>(first, [&](std::size_t left) INLINE_LAMBDA {
      UNROLL
      for (int part = 0; part < Parts; part++) {
        const Real* const entries = row + (left * Parts + part) * W;
        auto lanes = broadcast(entries[0]);
        for_each_constant<Run - 1>([&]<class Previous>(Previous) INLINE_LAMBDA {
          lanes = shuffle(lanes, broadcast(entries[(Previous::value + 1) * Parts * W]),
                          [](int lane) { return lane == Previous::value + 1 ? W + lane : lane; });
        });
        std::memcpy(&lane_of(copies[left / W][d], part, left % W), &lanes, Run * sizeof(Real));
      }
    });
  }

  // Applies steps [first, first + depth) to the columns outside their panel. The panel itself holds
  // the product of those steps, but must not be used: its terms cancel, with a different error in
  // each row, which leaves AX - I larger by a factor of up to the condition number.
  void apply_panel(int first, int depth) {
    if (depth == PanelColumns) {  // a copy with no tests of the depth
      substitute(first, PanelColumns);
      if constexpr (UnrollsProduct) return multiply(first, Constant<PanelColumns>{}, 0);
    } else {
      unrotate(first, depth);
      substitute(first, depth);
    }
    multiply(first, depth, 0);
  }

  // Makes the copy of each pivot row what that row was at its own step, by forward substitution.
  // The product comes to those very values on its way: it adds the same terms in the same order.
  INLINE void substitute(int first, int depth) {
    for_other_columns<W>(first, [&](std::size_t left) INLINE_LAMBDA {
      Z* const copies = pivot_rows_[left / W];
      Slice rows;
      UNROLL
      for (int d = 0; d < PanelColumns; d++) rows[d] = copies[d];
      UNROLL
      for (int j = 0; j + 1 < PanelColumns; j++) {
        if (j + 1 == depth) break;
        UNROLL
        for (int d = j + 1; d < PanelColumns; d++) {
          if (d < depth) add_multiple(rows[d], pivot_multipliers_[d] + j * Parts * W, rows[j]);
        }
        copies[j + 1] = rows[j + 1];
      }
    });
  }

  // Rounds as sum.add_product(m, x) does. That would negate m, which GCC does before broadcasting
  // it, and so with three instructions in place of none.
  static INLINE void add_multiple(Z& sum, const Real* m, Z x) {
    UNROLL
    for (int p = 0; p < Parts; p++) {
      sum.part[p] = multiply_add(broadcast(m[0]), x.part[p], sum.part[p]);
      if constexpr (Z::IsComplex) {
        sum.part[p] = multiply_add(broadcast(m[W]), p ? x.part[0] : -x.part[1], sum.part[p]);
      }
    }
  }

  // Each row from vector `top` down gains its multipliers times those pivot rows.
  template <int Vectors = TileVectors>
  INLINE void multiply(int first, auto depth, int top) const {
    const Index stride = stride_;
    const Slice* const pivot_rows = pivot_rows_;
    for (; top + Vectors <= vectors_; top += Vectors) {
      const Slice* const multipliers = multipliers_ + top;
      Z* const tiles = across(top);
      for_other_columns<TileColumns>(first, [&](std::size_t left) INLINE_LAMBDA {
        Z sums[Vectors][TileColumns];
        UNROLL
        for (int t = 0; t < Vectors * TileColumns; t++) {
          const int v = t / TileColumns, c = t % TileColumns;
          sums[v][c] = tiles[v * stride + left + c];
        }
        const Real* row = reinterpret_cast<const Real*>(pivot_rows[left / W]) + left % W;
        const auto add_step = [&](int d) INLINE_LAMBDA {
          UNROLL
          for (int c = 0; c < TileColumns; c++) {
            const Real* entry = row + (c / W * PanelColumns + d) * Parts * W + c % W;
            const Z x = Z::from_parts([&](int p) { return broadcast(entry[p * W]); });
            UNROLL
            for (int v = 0; v < Vectors; v++) sums[v][c].add_product(multipliers[v][d], x);
          }
        };
        if constexpr (Known<decltype(depth)>) {
          for_each_constant<PanelColumns>(add_step);
        } else {
          UNROLL_BY(2)
          for (int d = 0; d < depth; d++) add_step(d);
        }
        UNROLL
        for (int t = 0; t < Vectors * TileColumns; t++) {
          const int v = t / TileColumns, c = t % TileColumns;
          tiles[v * stride + left + c] = sums[v][c];
        }
      });
    }
    if constexpr (Vectors > 1) multiply<Vectors - 1>(first, depth, top);
  }

  // Calls f(left) for each run of columns that the product needs: all but the panel at `first`.
  template <int Run>
  INLINE void for_other_columns(Index first, auto f) const {
    const Index end = Run < TileColumns ? round_up(n_, TileColumns) : n_;
    for (Index left = 0; left < end; left += Run) {
      if (Run > PanelColumns || (left & -PanelColumns) != first) f(left);
    }
  }

  // Divides the rows by their pivots, and undoes both permutations while transposing. Returns
  // whether everything is finite.
  bool scale_and_permute(Real* out) {
    const int n = n_, length = n * Parts;
    const int* const steps = steps_;
    typename Z::Reals poison{};
    Mask not_finite{};  // the bits of zero or of NaN; unlike a sum, this makes no long chain
    for (int k = 0; k < n; k++) pivots_[k].poison(poison);
    for (int v = 0; v < vectors_; v++) {
      const Z scale = scales_[v];
      Z* const columns = across(v);
      const auto scaled = [&](unsigned e) INLINE_LAMBDA {
        const auto x = (columns[steps[e / Parts]] * scale).part[e % Parts];
        not_finite |= (Mask)(x - x);
        return x;
      };
      Real* runs[W];
      for (int l = 0, i = v * W; l < W; l++, i++) {
        runs[l] = i < n ? out + steps[i] * length : spare_row_;
      }
      lanes_to_runs<0>(scaled, [&](int lane) { return runs[lane]; }, length);
    }
    poison += (typename Z::Reals)not_finite;
    return !any(poison != poison);
  }

  const int n_, vectors_, padded_, stride_;
  const PivotSearch<Z> search_;
  Buffer<Z> entries_;
  // The next three members are for the steps of the current panel.
  Buffer<Slice> multipliers_;
  const Real* pivot_multipliers_[PanelColumns];  // where each pivot row's multipliers start
  Buffer<Slice> pivot_rows_;                     // lane l of [v][d]: step d's row, column v W + l
  Buffer<Z> pivots_;                             // by step, in every lane
  Buffer<Z> scales_;                             // their reciprocals, by row
  Buffer<Mask> tags_;
  Mask best_{};             // each lane's largest key in the next column
  Buffer<int> steps_;       // the step at which each row was the pivot
  Buffer<Real> spare_row_;  // stands in for the rows past the last
};

}  // namespace cuinv::CUINV_ISA
