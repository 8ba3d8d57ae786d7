// One medium matrix at a time, with vectors down the columns.
#pragma once

#include <cstring>

#include "core/buffer.hpp"
#include "core/numbers.hpp"
#include "core/transpose.hpp"

namespace cuinv::CUINV_ISA {

template <class Number>
class ColumnMajor {
 public:
  using Z = Number;
  using Real = typename Z::Real;
  using Mask = typename Z::Mask;
  // Both sizes are padded to whole panels, so that a tile may overhang.
  static constexpr int Group = 1, W = Z::Lanes, Panel = 8;

  const int rows, columns;
  const int vectors, stride;  // in a column, and from one to the next

  ColumnMajor(int rows, int columns)
      : rows(rows),
        columns(columns),
        vectors(divide_up(rows, W)),
        stride(divide_up(round_up(rows, Panel), W) | 1),  // odd, so that columns share no cache set
        entries_(round_up(columns, Panel) * stride),
        last_rows_(W * columns * Z::Parts) {
    for (Index e = 0, end = round_up(columns, Panel) * stride; e < end; e++) entries_[e] = Z{};
  }

  // Lane l of column(j)[v] holds the entry in row rows_of(v)[l].
  INLINE Z* column(Index j) const { return entries_ + j * stride; }
  static INLINE Mask rows_of(int v) { return lane_numbers<Real>() + v * W; }

  // Each gives the entry in every lane.
  INLINE Z operator()(int i, int j) const { return entries_of_column(j)(i); }
  INLINE auto entries_of_column(int j) const {
    return [first = reinterpret_cast<const Real*>(column(j))](unsigned i) {
      const Real* real = first + i + (Z::IsComplex ? i / W * W : 0);
      return Z::from_parts([=](int p) { return broadcast(real[p * W]); });
    };
  }

  void read(const Real* batch, Index item) {
    const int length = columns * Z::Parts;
    for (int v = 0; v < vectors; v++) {
      const Real* from = batch + (item * rows + v * W) * length;
      if (const int count = rows - v * W; count < W) {
        std::memset(last_rows_, 0, W * length * sizeof(Real));
        from = static_cast<Real*>(std::memcpy(last_rows_, from, count * length * sizeof(Real)));
      }
      runs_to_lanes<0>(strided(from, length), across(v), length);
    }
  }

  void write(Real* batch, Index item) {
    const int length = columns * Z::Parts;
    for (int v = 0; v < vectors; v++) {
      Real* to = batch + (item * rows + v * W) * length;
      const int count = rows - v * W;
      lanes_to_runs<0>(across(v), strided<Real>(count < W ? last_rows_ : to, length), length);
      if (count < W) std::memcpy(to, last_rows_, count * length * sizeof(Real));
    }
  }

  // Of a square matrix.
  void transpose() {
    for (int j = 0; j < columns; j++) {
      for (int i = 0; i < j; i++) swap_lanes(column(j)[i / W], i % W, column(i)[j / W], j % W);
    }
  }

  INLINE void exchange_rows(unsigned k, unsigned p) {
    if (k == p) return;
    const Index step = stride;
    Z *upper = entries_ + k / W, *lower = entries_ + p / W;
    for (int j = columns; j > 0; j--, upper += step, lower += step) {
      swap_lanes(*upper, k % W, *lower, p % W);
    }
  }

  // Replaces each x of column j, below row k and before vector `end`, by f(x, its vector).
  INLINE void change_below(int k, int j, int end, auto f) {
    Z* const entries = column(j);
    int v = k / W;
    entries[v] = select(rows_of(v) > k, f(entries[v], v), entries[v]);
    for (v++; v < end; v++) entries[v] = f(entries[v], v);
  }

 private:
  // The vectors that hold rows [v W, v W + W), in the order of a row's reals in memory.
  INLINE auto across(int v) const {
    return [first = entries_ + v, step = Index{stride}](unsigned e) -> auto& {
      return first[e / Z::Parts * step].part[e % Z::Parts];
    };
  }

  Buffer<Z> entries_;
  Buffer<Real> last_rows_;
};

}  // namespace cuinv::CUINV_ISA
