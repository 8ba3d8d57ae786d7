// Medium matrices, one at a time, with vectors down the columns.
//
// A panel of a few columns is eliminated on its own. That leaves in it the row operations of all
// its steps, which a matrix product then applies to each other panel. Rows never move: with p[k]
// the pivot row of step k, entry (k, p[j]) of the inverse ends up at (p[k], j).
#pragma once

#include "buffer.hpp"
#include "pivoting.hpp"
#include "singularity.hpp"
#include "transpose.hpp"

namespace cuinv::CUINV_ISA {

template <class Z>
class ColumnInverter {
  using Real = typename Z::Real;
  using Mask = typename Z::Mask;
  static constexpr int W = Z::Lanes, Parts = Z::Parts, PanelColumns = 8;
  // The sums of a tile of the product take three quarters (real) or half of the registers.
  static constexpr int TileColumns = 4;
  static constexpr int TileVectors = (Z::IsComplex ? 1 : 3) * VectorRegisters / 16;

  // Rows [v W, v W + W) of a panel's column c are panel[v][c].
  using Slice = Z[PanelColumns];

 public:
  explicit ColumnInverter(int n)
      : n_(n),
        vectors_(divide_up(n, W)),
        panel_count_(divide_up(n, PanelColumns)),
        search_(n),
        slices_((panel_count_ + 1) * vectors_),
        panels_(panel_count_ + 1),
        pivots_(n),
        scales_(vectors_),
        tags_(vectors_),
        pivoted_(vectors_),
        steps_(n),
        spare_row_(n * Parts) {
    for (int i = 0; i <= panel_count_; i++) panels_[i] = slices_ + i * vectors_;
    for (int e = 0; e < vectors_ * PanelColumns; e++) {
      panels_[panel_count_][e / PanelColumns][e % PanelColumns] = Z{};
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
      for (int j = n_; j < panel_count_ * PanelColumns; j++) at(v, j) = Z{};
      const Real* runs[W];
      for (int l = 0, i = v * W; l < W; l++, i++) runs[l] = i < n_ ? in + i * length : spare_row_;
      runs_to_lanes<0>([&](int lane) { return runs[lane]; },
                       [&](unsigned e) -> auto& { return at(v, e / Parts).part[e % Parts]; },
                       length);
    }
  }

  INLINE void step(unsigned k) {
    eliminate(k);
    if (k % PanelColumns == PanelColumns - 1 || k + 1 == unsigned(n_))
      apply_panel(k / PanelColumns);
  }

  Status write(Real* out) {
    if (!scale_and_permute(out)) return diagnose<Z>(pivots_, n_, 0);
    return n_ <= LargestDoubted && any(has_tiny_pivot<Z>(pivots_, n_)) ? Doubtful : Inverted;
  }

 private:
  INLINE Z& at(int v, unsigned j) const { return panels_[j / PanelColumns][v][j % PanelColumns]; }

  // Step k, on its own panel alone.
  INLINE void eliminate(unsigned k) {
    Slice* const panel = panels_[k / PanelColumns];
    Mask *const tags = tags_, *const pivoted = pivoted_;
    const int vectors = vectors_, own = k % PanelColumns;
    Mask best{};
    for (int v = 0; v < vectors; v++) best = maximum(best, search_.key(panel[v][own], tags[v]));
    best = maximum_of_lanes(best);
    const Mask chosen = search_.tag_of(best);
    const unsigned p = search_.row_of(best)[0];
    pivot_offsets_[own] = p / W * W * PanelColumns * Parts + p % W;
    steps_[p] = k;

    Slice pivot_row;
    UNROLL
    for (int c = 0; c < PanelColumns; c++) pivot_row[c] = panel[p / W][c].broadcast_lane(p % W);
    const Pivot<Z> pivot(pivots_[k] = panel[p / W][own].broadcast_lane(p % W));
    for (int v = 0; v < vectors; v++) {
      const Mask is_pivot = tags[v] == chosen;
      const Z m = pivot.multiplier(panel[v][own]).zero_where(is_pivot);
      UNROLL
      for (int c = 0; c < PanelColumns; c++) panel[v][c].add_product(m, pivot_row[c]);
      panel[v][own] = select(is_pivot, Z::one(), m);
      tags[v] &= ~is_pivot;
      pivoted[v] = own ? pivoted[v] | is_pivot : is_pivot;
    }
    for (int part = 0; part < Parts; part++) {
      lane_of(scales_[p / W], part, p % W) = pivot.reciprocal.part[part][0];
    }
  }

  // Each row gains its entries in panel `done` times the old pivot rows. Those are needed to the
  // last, so each product goes to the spare panel, which then trades places with its source.
  void apply_panel(int done) {
    Slice*& spare = panels_[panel_count_];
    for (int other = 0; other < panel_count_; other++) {
      if (other == done) continue;
      Slice* const source = panels_[other];
      // Columns past the last are left stale. They only ever feed themselves.
      const int columns = smaller(PanelColumns, n_ - other * PanelColumns);
      for (int left = 0; left < columns; left += TileColumns) {
        multiply(done, source, spare, 0, left);
      }
      panels_[other] = spare;
      spare = source;
    }
  }

  template <int Vectors = TileVectors>
  INLINE void multiply(int done, const Slice* from, Slice* to, int top, int left) const {
    const Slice* const factors = panels_[done];
    const int depth = smaller(PanelColumns, n_ - done * PanelColumns);
    for (; top + Vectors <= vectors_; top += Vectors) {
      Z sums[Vectors][TileColumns];
      UNROLL
      for (int t = 0; t < Vectors * TileColumns; t++) {
        const int v = t / TileColumns, c = t % TileColumns;
        // A pivot row is among the terms already.
        sums[v][c] = from[top + v][left + c].zero_where(pivoted_[top + v]);
      }
      for (int d = 0; d < depth; d++) {
        const Real* pivot_row = reinterpret_cast<const Real*>(from[0] + left) + pivot_offsets_[d];
        UNROLL
        for (int c = 0; c < TileColumns; c++) {
          const Z x =
              Z::from_parts([&](int p) { return broadcast(pivot_row[(c * Parts + p) * W]); });
          UNROLL
          for (int v = 0; v < Vectors; v++) sums[v][c].add_product(factors[top + v][d], x);
        }
      }
      UNROLL
      for (int t = 0; t < Vectors * TileColumns; t++) {
        const int v = t / TileColumns, c = t % TileColumns;
        to[top + v][left + c] = sums[v][c];
      }
    }
    if constexpr (Vectors > 1) multiply<Vectors - 1>(done, from, to, top, left);
  }

  // Divides the rows by their pivots, and undoes both permutations while transposing. Returns
  // whether everything is finite.
  bool scale_and_permute(Real* out) {
    const int n = n_, length = n * Parts;
    typename Z::Reals poison{};
    for (int k = 0; k < n; k++) pivots_[k].poison(poison);
    for (int v = 0; v < vectors_; v++) {
      const Z scale = scales_[v];
      for (int j = 0; j < n; j++) (at(v, j) = at(v, j) * scale).poison(poison);
      Real* runs[W];
      for (int l = 0, i = v * W; l < W; l++, i++) {
        runs[l] = i < n ? out + steps_[i] * length : spare_row_;
      }
      lanes_to_runs<0>([&](unsigned e) { return at(v, steps_[e / Parts]).part[e % Parts]; },
                       [&](int lane) { return runs[lane]; }, length);
    }
    return !any(poison != poison);
  }

  const int n_, vectors_, panel_count_;
  const PivotSearch<Z> search_;
  Buffer<Slice> slices_;
  Buffer<Slice*> panels_;  // and then the spare one
  Buffer<Z> pivots_;       // by step, in every lane
  Buffer<Z> scales_;       // their reciprocals, by row
  Buffer<Mask> tags_;
  Buffer<Mask> pivoted_;               // the pivot rows of the current panel
  Index pivot_offsets_[PanelColumns];  // where they start within any panel, in reals
  Buffer<int> steps_;                  // at which each row was the pivot
  Buffer<Real> spare_row_;             // stands in for the rows past the last
};

}  // namespace cuinv::CUINV_ISA
