// Triangles in lanes, which are read a few lines at a time, as a substitution needs them. For a
// few right-hand sides, reading is most of the work, and whole matrices would outgrow the cache.
#pragma once

#include "core/tiles.hpp"

namespace cuinv::CUINV_ISA {

template <class Z>
struct Streamed {
  using Real = typename Z::Real;
  static constexpr int Lines = 4, Step = Z::Lanes * Z::Parts;

  const Real* dense;  // the first of `count` matrices, of which the other lanes repeat the last
  int n, count;
  Z* room;  // for Lines lines
  int options = 0;

  INLINE Streamed op(int more) const { return {dense, n, count, room, options ^ more}; }

  Entries<Z, true> diagonal() const {
    for (int k = 0; k < n; k++) read(k, k, 1, room + k);
    return {&lane_of(*room, 0, 0), Step, 0, 0};
  }

  // Of the rows as they are stored.
  NOINLINE void read(Index row, Index column, int length, Z* to) const {
    const Index stride = Index{n} * n * Z::Parts;
    const Real* const from = dense + (row * n + column) * Z::Parts;
    if (count == Z::Lanes)
      return runs_to_lanes<0>(strided(from, stride), vectors_of(to), length * Z::Parts);
    runs_to_lanes<0>(clamped(from, stride, count), vectors_of(to), length * Z::Parts);
  }
};

// Rows of op(A) gather the earlier unknowns, and its columns spread their own to the later.
template <class Z>
NOINLINE void substitute(Streamed<Z> a, int options, Lanes<Z, int, int>& all) {
  constexpr int Lines = a.Lines, Step = a.Step;
  const bool upper = options & Upper, by_columns = a.options & Transposed;
  const int n = a.n, sides = all.columns;
  const auto x = upper ? all.view().reversed(n) : all.view();
  for (int first = 0; first < n; first += Lines) {
    const int lines = smaller(Lines, n - first), last = first + lines;
    // Counting as the unknowns are found, the lines hold entries [begin, end).
    const int begin = by_columns ? first : 0, end = by_columns ? n : last, length = end - begin;
    for (int i = first; i < last; i++) {
      a.read(upper ? n - 1 - i : i, upper ? n - end : begin, length, a.room + (i - first) * length);
    }
    const Entries<Z, true> stored{&lane_of(a.room[upper ? length - 1 : 0], 0, 0), length * Step,
                                  upper ? -Step : Step, 0};
    const auto strip = stored.op(a.options);
    if (by_columns) {
      substitute(strip, options & UnitDiagonal, x.from(first, 0), lines, sides);
      multiply(Tile::Update, x.from(last, 0), strip.from(lines, 0), x.from(first, 0), n - last,
               lines, sides);
    } else {
      multiply(Tile::Update, x.from(first, 0), strip, x, lines, first, sides);
      substitute(strip.from(0, first), options & UnitDiagonal, x.from(first, 0), lines, sides);
    }
  }
}

}  // namespace cuinv::CUINV_ISA
