// Medium matrices, one at a time, with vectors along the rows.
//
// A panel of a few columns is transposed, so that its vectors run down the columns, and eliminated
// on its own. That leaves in it the row operations of all its steps, which one matrix product then
// applies to the other columns. Rows never move; both permutations are undone on the way out.
#pragma once

#include "buffer.hpp"
#include "pivoting.hpp"
#include "singularity.hpp"
#include "transpose.hpp"

namespace cuinv::CUINV_ISA {

template <class Z>
class RowInverter {
  using Real = typename Z::Real;
  using Mask = typename Z::Mask;
  static constexpr int W = Z::Lanes, Parts = Z::Parts;
  static constexpr int PanelColumns = 8, PanelVectors = PanelColumns / W;
  // A tile of the product takes 12 (real) or 8 (complex) of the 16 registers.
  static constexpr int TileRows = Z::IsComplex || W < 4 ? 2 : 4, TileVectors = Z::IsComplex ? 2 : 3;

 public:
  explicit RowInverter(int n)
      : n_(n),
        vectors_(divide_up(n, W)),
        stride_(round_up(vectors_, PanelVectors) | 1),  // odd, so that rows share no cache set
        search_(n),
        matrix_(vectors_ * W * stride_),
        panel_(vectors_ * PanelColumns),
        panel_pivot_rows_(PanelColumns * stride_),
        pivots_(n),
        tags_(vectors_),
        pivot_rows_(n),
        positions_(n) {}

  Status invert(const Real* in, Real* out) {
    read(in);
    for (int v = 0; v < vectors_; v++) {
      const Mask rows = lane_numbers<Real>() + v * W;
      tags_[v] = search_.tag(rows) & (rows < n_);
    }
    for (int first = 0; first < n_; first += PanelColumns) {
      const int columns = smaller(PanelColumns, n_ - first);
      take_panel(first / W);
      for_each_constant<PanelColumns>([&](auto j) {
        if (j < columns) eliminate<j>(first + j);
      });
      apply_panel(first, columns);
      return_panel(first / W);
    }
    if (!write(out)) return diagnose<Z>(pivots_, n_, 0);
    return n_ <= LargestDoubted && any(has_tiny_pivot<Z>(pivots_, n_)) ? Doubtful : Inverted;
  }

 private:
  Z* row(Index i) const { return matrix_ + i * stride_; }
  Real* reals(Index i, int v, int part) const {
    return reinterpret_cast<Real*>(&row(i)[v].part[part]);
  }

  // Pads with zeros, and keeps real and imaginary parts in separate vectors.
  void read(const Real* in) {
    const int whole = n_ / W;
    for (int i = 0; i < n_; i++, in += n_ * Parts) {
      for (int v = 0; v < whole; v++) row(i)[v] = load_numbers(in + v * W * Parts);
      for (int v = whole; v < stride_; v++) row(i)[v] = Z{};
      for (int e = whole * W * Parts; e < n_ * Parts; e++) {
        reals(i, whole, e % Parts)[e / Parts - whole * W] = in[e];
      }
    }
    for (Z* padding = row(n_); padding < row(vectors_ * W); padding++) *padding = Z{};
  }

  static INLINE Z load_numbers(const Real* in) {
    if constexpr (Z::IsComplex) {
      const auto low = load<Real>(in), high = load<Real>(in + W);
      return Z(shuffle(low, high, [](int lane) { return 2 * lane; }),
               shuffle(low, high, [](int lane) { return 2 * lane + 1; }));
    } else {
      return Z(load<Real>(in));
    }
  }

  // Calls move(runs, stride, vector) for each W x W square of the panel that starts at `first`.
  // Rows [v W, v W + W) of panel column j are panel_[v * PanelColumns + j].
  template <class Move>
  INLINE void for_each_square(int first, Move move) {
    for (int v = 0; v < vectors_; v++) {
      UNROLL
      for (int square = 0; square < PanelVectors * Parts; square++) {
        const int across = square / Parts, part = square % Parts;
        Z* columns = panel_ + v * PanelColumns + across * W;
        move(reals(v * W, first + across, part), Index{stride_} * W * Parts,
             [=](int j) -> auto& { return columns[j].part[part]; });
      }
    }
  }

  void take_panel(int first) {
    for_each_square(first, [](Real* runs, Index stride, auto vector) {
      runs_to_lanes<W>(runs, stride, vector);
    });
  }

  void return_panel(int first) {
    for_each_square(first, [](Real* runs, Index stride, auto vector) {
      lanes_to_runs<W>(vector, runs, stride);
    });
  }

  // Step k, on the panel alone, in which it is column J.
  template <int J>
  void eliminate(int k) {
    Z* const panel = panel_;
    Mask* const tags = tags_;
    const int vectors = vectors_;
    Mask best{};
    for (int v = 0; v < vectors; v++) {
      best = maximum(best, search_.key(panel[v * PanelColumns + J], tags[v]));
    }
    best = maximum_of_lanes(best);
    const Mask chosen = search_.tag_of(best);
    const unsigned p = pivot_rows_[k] = search_.row_of(best)[0];

    Z pivot_row[PanelColumns];
    UNROLL
    for (int j = 0; j < PanelColumns; j++) {
      pivot_row[j] = panel[p / W * PanelColumns + j].broadcast_lane(p % W);
    }
    const Pivot<Z> pivot(pivots_[k] = pivot_row[J]);
    for (int v = 0; v < vectors; v++) {
      Z* entries = panel + v * PanelColumns;
      const Mask is_pivot = tags[v] == chosen;
      const Z m = select(is_pivot, Z{}, pivot.multiplier(entries[J]));
      UNROLL
      for (int j = 1; j < PanelColumns; j++) {  // the next step's column first
        entries[(J + j) % PanelColumns].add_product(m, pivot_row[(J + j) % PanelColumns]);
      }
      entries[J] = select(is_pivot, Z::one(), m);
      tags[v] &= ~is_pivot;
    }
  }

  // Each row gains its panel entries times the old pivot rows. A pivot row is among those terms
  // already, so it starts from zero.
  void apply_panel(int first, int columns) {
    for (int j = 0; j < columns; j++) {
      Z *from = row(pivot_rows_[first + j]), *to = panel_pivot_rows_ + j * stride_;
      for (int v = 0; v < vectors_; v++) {
        to[v] = from[v];
        from[v] = Z{};
      }
    }
    multiply(0, first / W, columns);
    multiply(first / W + PanelVectors, vectors_, columns);
  }

  template <int Vectors = TileVectors>
  void multiply(int begin, int end, int depth) {
    for (; begin + Vectors <= end; begin += Vectors) {
      for (int i = 0; i < n_; i += TileRows) multiply_tile<Vectors>(i, begin, depth);
    }
    if constexpr (Vectors > 1) multiply<Vectors - 1>(begin, end, depth);
  }

  template <int Vectors>
  INLINE void multiply_tile(unsigned top, int left, int depth) {
    const Index stride = stride_;
    Z* const corner = row(top) + left;
    const Z* factors = panel_ + top / W * PanelColumns;
    const Z* pivot_row = panel_pivot_rows_ + left;
    Z sums[TileRows][Vectors];
    UNROLL
    for (int t = 0; t < TileRows * Vectors; t++) {
      sums[t / Vectors][t % Vectors] = corner[t / Vectors * stride + t % Vectors];
    }
    for (int j = 0; j < depth; j++, pivot_row += stride) {
      UNROLL
      for (int i = 0; i < TileRows; i++) {
        const Z factor = factors[j].broadcast_lane(top % W + i);
        UNROLL
        for (int v = 0; v < Vectors; v++) sums[i][v].add_product(factor, pivot_row[v]);
      }
    }
    UNROLL
    for (int t = 0; t < TileRows * Vectors; t++) {
      corner[t / Vectors * stride + t % Vectors] = sums[t / Vectors][t % Vectors];
    }
  }

  // With p the pivot rows, entry (k, p[j]) of the inverse lies at (p[k], j), short of a division
  // by pivot k. Returns whether everything is finite.
  bool write(Real* out) {
    const int n = n_;
    int* const positions = positions_;
    for (int j = 0; j < n; j++) positions[pivot_rows_[j]] = j / W * W * Parts + j % W;
    typename Z::Reals poison{};
    for (int k = 0; k < n; k++, out += n * Parts) {
      Z* const entries = row(pivot_rows_[k]);
      const Z scale = pivots_[k].reciprocal();
      typename Z::Reals row_poison{};
      pivots_[k].poison(row_poison);
      for (int v = 0; v < vectors_; v++) (entries[v] = entries[v] * scale).poison(row_poison);
      poison += row_poison;

      const Real* from = reals(pivot_rows_[k], 0, 0);
      UNROLL_BY(4)
      for (int j = 0; j < n; j++) {
        UNROLL
        for (int part = 0; part < Parts; part++)
          out[j * Parts + part] = from[positions[j] + part * W];
      }
    }
    return !any(poison != poison);
  }

  const int n_, vectors_, stride_;  // vectors per row or column, and from one row to the next
  const PivotSearch<Z> search_;
  Buffer<Z> matrix_, panel_, panel_pivot_rows_, pivots_;
  Buffer<Mask> tags_;
  Buffer<int> pivot_rows_, positions_;
};

}  // namespace cuinv::CUINV_ISA
