// One matrix at a time, with vectors along its rows. A row's imaginary parts follow its real parts.
#pragma once

#include "core/buffer.hpp"
#include "core/prefetch.hpp"
#include "core/transpose.hpp"
#include "core/views.hpp"

namespace cuinv::CUINV_ISA {

// Calls f(v, runs) for each vector's worth of `count` runs, which start `pitch` apart.
template <class Real>
INLINE void for_each_vector_of_runs(const Real* first, Index pitch, int count, auto f) {
  constexpr int W = Width<Real>;
  int v = 0;
  for (; count >= W; v++, count -= W, first += W * pitch) f(v, strided(first, pitch));
  if (count) f(v, clamped(first, pitch, count));
}

// Sets `to` to the transpose of the first rows and columns of `from`.
template <class Z>
NOINLINE void transpose_rows(Rows<Z, false> from, int rows, int columns, Rows<Z, false> to) {
  for (int p = 0; p < Z::Parts; p++) {
    for_each_vector_of_runs(from.address(0, 0, p), from.row, rows,
                            [=](int v, auto runs) INLINE_LAMBDA {
                              const auto vector = [=](int j) -> auto& {
                                return *reinterpret_cast<typename Z::Reals*>(to.address(j, v, p));
                              };
                              runs_to_lanes<0>(runs, vector, columns);
                            });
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

  int rows, columns, vectors;

  // A row has an odd number of vectors, so that a column's entries share no cache set.
  RowMajor(int rows, int columns)
      : rows(rows),
        columns(columns),
        vectors(divide_up(columns, W)),
        part_(vectors * W),
        row_((vectors * Z::Parts | 1) * W),
        reals_(rows * row_),
        spare_(rows * Z::Parts) {}

  void shorten_to(int count) { rows = count; }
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

  // Views the entries of a dense matrix of this shape, without copying them.
  INLINE Entries<Z, false> borrow(const Real* dense) const {
    return {dense, columns * Z::Parts, Z::Parts, 1};
  }

  // `read` and `write` take dense memory, which may hold the transpose.
  void read(const Real* from, bool by_columns = false) {
    read(from, by_columns, pitch(by_columns));
  }
  void write(Real* to, bool by_columns = false) { write(to, by_columns, pitch(by_columns)); }

  // The rows, or else the columns, are `pitch` reals apart.
  NOINLINE void read(const Real* from, bool by_columns, Index pitch) {
    const int height = rows, whole = columns / W, rest = columns % W;
    const auto a = view();
    if (by_columns) {
      // Hardware does not prefetch short columns that lie far apart, as in interleaved systems.
      const int length = height * Z::Parts;
      const bool is_sparse = length * sizeof(Real) <= 64 && pitch * Index{sizeof(Real)} > 128;
      return for_each_vector_of_runs(from, pitch, columns, [=](int v, auto runs) INLINE_LAMBDA {
        if (is_short_run(pitch) && pitch == length && v < whole)
          return short_runs_to_lanes(runs(0), down(a, v), pitch);
        for (int lane = 0; is_sparse && lane < W; lane++)
          prefetch_far(runs(lane), 64 * pitch), prefetch_far(runs(lane), 64 * pitch + length - 1);
        runs_to_lanes<0>(runs, down(a, v), length);
      });
    }
    for (int i = 0; whole && i < height; i++) {
      for (int v = 0; v < whole; v++)
        a.set(i, v, load_numbers<Z>(from + i * pitch + v * W * Z::Parts));
    }
    for (int i = 0; rest && i < height; i++)
      a.set(i, whole, load_numbers<Z>(from + i * pitch + whole * W * Z::Parts, rest));
  }

  NOINLINE void write(Real* to, bool by_columns, Index pitch) {
    const int count = columns, height = rows, whole = count / W, rest = count % W;
    const auto a = view();
    if (by_columns) {
      const int length = height * Z::Parts;
      for (int v = 0; v < whole; v++, to += W * pitch) {
        is_short_run(pitch) && pitch == length
            ? lanes_to_short_runs(down(a, v), to, length)
            : lanes_to_runs<0>(down(a, v), strided(to, pitch), length);
      }
      const auto last = [=, spare = &spare_[0]](int lane) {
        return lane < rest ? to + lane * pitch : spare;
      };
      if (rest) lanes_to_runs<0>(down(a, whole), last, length);
      return;
    }
    for (int i = 0; whole && i < height; i++) {
      for (int v = 0; v < whole; v++) store_numbers(to + i * pitch + v * W * Z::Parts, a(i, v));
    }
    for (int i = 0; rest && i < height; i++)
      store_numbers(to + i * pitch + whole * W * Z::Parts, a(i, whole), rest);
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

  // Views vector v of each row, in the order of a column's reals in memory.
  static INLINE auto down(Rows<Z, false> all, int v) {
    return [a = all.from(0, v)](unsigned e) -> auto& {
      return *reinterpret_cast<typename Z::Reals*>(a.address(e / Z::Parts, 0, e % Z::Parts));
    };
  }

  const Index part_, row_;
  SmallBuffer<Real> reals_, spare_;
};

}  // namespace cuinv::CUINV_ISA
