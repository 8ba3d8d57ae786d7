// One matrix at a time, with vectors along its rows. A row's imaginary parts follow its real parts.
#pragma once

#include "core/buffer.hpp"
#include "core/transpose.hpp"
#include "core/views.hpp"

namespace cuinv::CUINV_ISA {

// Sets `to` to the transpose of the first rows and columns of `from`.
template <class Z>
NOINLINE void transpose_rows(Rows<Z, false> from, int rows, int columns, Rows<Z, false> to) {
  constexpr int W = Z::Lanes;
  for (int p = 0; p < Z::Parts; p++) {
    for (int i = 0; i < rows; i += W) {
      runs_to_lanes<0>([=](int lane) { return from.address(smaller(i + lane, rows - 1), 0, p); },
                       [=](int j) -> auto& {
                         return *reinterpret_cast<typename Z::Reals*>(to.address(j, i / W, p));
                       },
                       columns);
    }
  }
}

template <class Number>
class RowMajor {
 public:
  using Z = Number;
  using Real = typename Z::Real;
  using Mask = typename Z::Mask;
  template <class, class>
  using Like = RowMajor;
  static constexpr int Group = 1, W = Z::Lanes, Span = W;  // the columns in a vector

  const int rows;
  int columns, vectors;

  // A row has an odd number of vectors, so that a column's entries share no cache set.
  RowMajor(int rows, int columns)
      : rows(rows),
        columns(columns),
        vectors(divide_up(columns, W)),
        part_(vectors * W),
        row_((vectors * Z::Parts | 1) * W),
        reals_(rows * row_),
        spare_(rows * Z::Parts) {}

  void narrow_to(int count) { columns = count, vectors = divide_up(count, W); }

  INLINE Rows<Z, false> view() const { return {reals_, row_, part_}; }
  INLINE Entries<Z, false> entries() const { return {reals_, row_, 1, part_}; }
  static INLINE Mask columns_of(int v) { return lane_numbers<Real>() + v * W; }

  // Gives the entry in every lane.
  INLINE Z operator()(int i, int j) const { return entries().stored(i, j); }

  // Sets each vector v of each row i to f(i, v).
  INLINE void fill(auto f) {
    const auto to = view();
    for (int i = 0, end = vectors; i < rows; i++) {
      for (int v = 0; v < end; v++) to.set(i, v, f(i, v));
    }
  }

  void take_transpose(const RowMajor& other) {
    transpose_rows(other.view(), columns, rows, view());
  }

  // Those of a dense matrix of this shape, which need not be copied.
  INLINE Entries<Z, false> borrow(const Real* dense) const {
    return {dense, columns * Z::Parts, Z::Parts, 1};
  }

  // These take dense memory, which may hold the transpose.
  void read(const Real* from, bool by_columns = false) {
    read(from, by_columns, pitch(by_columns));
  }
  void write(Real* to, bool by_columns = false) { write(to, by_columns, pitch(by_columns)); }

  // The rows, or else the columns, are `pitch` reals apart.
  NOINLINE void read(const Real* from, bool by_columns, Index pitch) {
    const int count = columns;
    if (!by_columns) {
      return fill([=](int i, int v) {
        const Real* run = from + i * pitch + v * W * Z::Parts;
        return v * W + W <= count ? load_numbers<Z>(run) : load_numbers<Z>(run, count - v * W);
      });
    }
    for (int j = 0; j < count; j += W) {
      runs_to_lanes<0>([=](int lane) { return from + smaller(j + lane, count - 1) * pitch; },
                       down(j / W), rows * Z::Parts);
    }
  }

  NOINLINE void write(Real* to, bool by_columns, Index pitch) {
    const int count = columns;
    for (int j = 0; by_columns && j < count; j += W) {
      Real* const spare = spare_;
      lanes_to_runs<0>(
          down(j / W), [=](int lane) { return j + lane < count ? to + (j + lane) * pitch : spare; },
          rows * Z::Parts);
    }
    const auto from = view();
    for (int i = 0, end = by_columns ? 0 : rows; i < end; i++, to += pitch) {
      int j = 0;
      for (; j + W <= count; j += W) store_numbers(to + j * Z::Parts, from(i, j / W));
      if (j < count) store_numbers(to + j * Z::Parts, from(i, j / W), count - j);
    }
  }

  // Every lane of `partner` is the same.
  INLINE void exchange_rows(int k, Mask partner, int = 0) {
    const auto a = view();
    for (int v = 0, p = partner[0], end = vectors; v < end; v++) {
      const Z displaced = a(k, v);
      a.set(k, v, a(p, v));
      a.set(p, v, displaced);
    }
  }

 private:
  Index pitch(bool by_columns) const { return (by_columns ? rows : columns) * Z::Parts; }

  // Vector v of each row, in the order of a column's reals in memory.
  INLINE auto down(int v) const {
    return [a = view().from(0, v)](unsigned e) -> auto& {
      return *reinterpret_cast<typename Z::Reals*>(a.address(e / Z::Parts, 0, e % Z::Parts));
    };
  }

  const Index part_, row_;
  SmallBuffer<Real> reals_, spare_;
};

}  // namespace cuinv::CUINV_ISA
