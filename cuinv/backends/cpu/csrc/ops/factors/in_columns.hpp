// LU and Cholesky for medium matrices, one at a time, with vectors down the columns. A panel of a
// few columns is factored on its own, and one matrix product then updates the rest.
// Lane l of column(j)[v] holds entry (v W + l, j).
#pragma once

#include <cstring>

#include "core/buffer.hpp"
#include "core/safe_arithmetic.hpp"
#include "core/transpose.hpp"

namespace cuinv::CUINV_ISA {

template <class Number>
class ColumnFactors {
 public:
  using Z = Number;
  using Size = int;
  using Real = typename Z::Real;
  using Mask = typename Z::Mask;
  static constexpr int Group = 1;

  const int n;

  explicit ColumnFactors(int n)
      : n(n),
        padded_(round_up(n, Panel)),
        vectors_(divide_up(n, W)),
        stride_(padded_ / W | 1),  // odd, so that columns share no cache set
        columns_(padded_ * stride_),
        pivot_rows_(n),
        last_rows_(W * n * Z::Parts) {
    for (int e = 0; e < padded_ * stride_; e++) columns_[e] = Z{};
  }

  // Each gives the entry in every lane.
  INLINE Z operator()(int i, int j) const { return entries_of_column(j)(i); }
  INLINE auto entries_of_column(int j) const {
    return [first = reinterpret_cast<const Real*>(column(j))](unsigned i) {
      const Real* real = first + i + (Z::IsComplex ? i / W * W : 0);
      return Z::from_parts([=](int p) { return broadcast(real[p * W]); });
    };
  }

  INLINE Mask& pivot_row(int k) { return pivot_rows_[k]; }

  void read(const Real* batch, Index item) {
    const int length = n * Z::Parts;
    for (int v = 0; v < vectors_; v++) {
      const Real* rows = batch + (item * n + v * W) * length;
      if (const int count = n - v * W; count < W) {
        std::memset(last_rows_, 0, W * length * sizeof(Real));
        rows = static_cast<Real*>(std::memcpy(last_rows_, rows, count * length * sizeof(Real)));
      }
      runs_to_lanes<0>(strided(rows, length), across(v), length);
    }
  }

  void write(Real* batch, Index item) {
    const int length = n * Z::Parts;
    for (int v = 0; v < vectors_; v++) {
      Real* rows = batch + (item * n + v * W) * length;
      const int count = n - v * W;
      lanes_to_runs<0>(across(v), strided<Real>(count < W ? last_rows_ : rows, length), length);
      if (count < W) std::memcpy(rows, last_rows_, count * length * sizeof(Real));
    }
  }

  void transpose() {
    for (int j = 0; j < n; j++) {
      for (int i = 0; i < j; i++) swap_lanes(column(j)[i / W], i % W, column(i)[j / W], j % W);
    }
  }

  void factor_lu(bool pivoted) {
    auto& a = *this;
    for (int first = 0; first < n; first += Panel) {
      const int last = smaller(first + Panel, n);
      for (int k = first; k < last; k++) {
        const unsigned p = pivoted ? largest_below(k) : k;
        pivot_rows_[k] = Mask{} + static_cast<int>(p);
        exchange_rows(k, p);
        const Divisor<Z> pivot(a(k, k));
        change_below(k, k, vectors_, [&](Z x, int) { return pivot.multiplier(x); });
        for (int j = k + 1; j < last; j++) eliminate(k, j, a(k, j), vectors_);
      }
      for (int k = first; k < last; k++) {
        for (int j = last; j < n; j++) eliminate(k, j, a(k, j), last / W);
      }
      for (int j = last; j < n; j += TileColumns) {
        update(first, j, last / W, [&](int t, int c) { return a(t, c); });
      }
    }
  }

  // Reads the lower triangle. From a pivot that is not positive on, the result means nothing.
  void factor_cholesky() {
    auto& a = *this;
    for (int first = 0; first < n; first += Panel) {
      const int last = smaller(first + Panel, n);
      for (int k = first; k < last; k++) {
        const auto root = square_root(a(k, k).part[0]), scale = 1 / root;
        change_below(k, k, vectors_, [&](Z x, int) { return x.times(scale); });
        Z& top = column(k)[k / W];
        top = select(rows(k / W) > k, top, select(rows(k / W) == k, Z(root), Z{}));
        for (int v = 0; v < k / W; v++) column(k)[v] = Z{};
        for (int j = k + 1; j < last; j++) eliminate(k, j, a(j, k).conjugate(), vectors_);
      }
      for (int j = last; j < n; j += TileColumns) {
        update(first, j, j / W, [&](int t, int c) { return a(c, t).conjugate(); });
      }
    }
  }

 private:
  static constexpr int W = Z::Lanes, Panel = 8;
  // A tile of the product takes 12 (real) or 8 (complex) of the 16 registers.
  static constexpr int TileColumns = Z::IsComplex ? 2 : 4, TileVectors = Z::IsComplex ? 2 : 3;

  INLINE Z* column(Index j) const { return columns_ + j * stride_; }
  static INLINE Mask rows(int v) { return lane_numbers<Real>() + v * W; }

  // The vectors that hold rows [v W, v W + W), in the order of a row's reals in memory.
  INLINE auto across(int v) const {
    return [first = columns_ + v, stride = Index{stride_}](unsigned e) -> auto& {
      return first[e / Z::Parts * stride].part[e % Z::Parts];
    };
  }

  // The first row from k on with the largest entry in column k.
  int largest_below(int k) const {
    Mask largest = Mask{} - 1, found{};
    for (int v = k / W; v < vectors_; v++) {
      const Mask size = column(k)[v].magnitude() | (rows(v) < k) | (rows(v) >= n);
      found = size > largest ? rows(v) : found;
      largest = maximum(largest, size);
    }
    return -maximum_of_lanes(largest == maximum_of_lanes(largest) ? -found : Mask{} - n)[0];
  }

  INLINE void exchange_rows(unsigned k, unsigned p) {
    if (k == p) return;
    const Index stride = stride_;
    Z *upper = columns_ + k / W, *lower = columns_ + p / W;
    for (int j = n; j > 0; j--, upper += stride, lower += stride) {
      swap_lanes(*upper, k % W, *lower, p % W);
    }
  }

  // Replaces each x of column j, below row k and before vector `end`, by f(x, its vector).
  INLINE void change_below(int k, int j, int end, auto f) {
    Z* const entries = column(j);
    int v = k / W;
    entries[v] = select(rows(v) > k, f(entries[v], v), entries[v]);
    for (v++; v < end; v++) entries[v] = f(entries[v], v);
  }

  INLINE void eliminate(int k, int j, Z factor, int end) {
    change_below(k, j, end, [multipliers = column(k), factor](Z x, int v) {
      x.subtract_product(multipliers[v], factor);
      return x;
    });
  }

  // From a few columns at j, and vector v down, subtracts the panel at `first` times factor(t, c).
  template <int Vectors = TileVectors>
  INLINE void update(int first, int j, int v, auto factor) {
    const Index stride = stride_;
    for (; v + Vectors <= vectors_; v += Vectors) {
      Z* const corner = column(j) + v;
      const Z* panel = column(first) + v;
      Z sums[TileColumns][Vectors];
      for (int c = 0; c < TileColumns; c++) {
        for (int i = 0; i < Vectors; i++) sums[c][i] = corner[c * stride + i];
      }
      UNROLL_BY(1)
      for (int t = first; t < first + Panel; t++, panel += stride) {
        for (int c = 0; c < TileColumns; c++) {
          const Z x = factor(t, j + c);
          for (int i = 0; i < Vectors; i++) sums[c][i].subtract_product(panel[i], x);
        }
      }
      for (int c = 0; c < TileColumns; c++) {
        for (int i = 0; i < Vectors; i++) corner[c * stride + i] = sums[c][i];
      }
    }
    if constexpr (Vectors > 1) update<Vectors - 1>(first, j, v, factor);
  }

  const int padded_, vectors_, stride_;  // columns; vectors in each; from one to the next
  Buffer<Z> columns_;
  Buffer<Mask> pivot_rows_;
  Buffer<Real> last_rows_;
};

}  // namespace cuinv::CUINV_ISA
