// Triangles in lanes, which are read a few lines at a time, as a substitution needs them. For a
// few right-hand sides, reading is most of the work, and whole matrices would outgrow the cache.
#pragma once

#include "core/tiles.hpp"

namespace cuinv::CUINV_ISA {

template <class Z>
struct Streamed {
  using Real = typename Z::Real;
  static constexpr int Step = Z::Lanes * Z::Parts;

  const Real* dense;  // the first of `count` matrices, of which the other lanes repeat the last
  int n, count;
  Z* room;      // for lines(n) lines
  Z* diagonal;  // a substitution leaves the diagonal here
  int options = 0;

  // The lines to read at a time: as many as a tile has rows, if those fit in the L1 cache.
  static int lines(int n) { return n * Z::Parts <= 48 ? 8 : 4; }

  INLINE Streamed op(int more) const { return {dense, n, count, room, diagonal, options ^ more}; }

  // Reads part of a row as it is stored. Meanwhile it prefetches the same part of the next group.
  NOINLINE void read(Index row, Index column, int length, Z* to) const {
    constexpr int Piece = 64 / sizeof(Real) / Z::Parts;
    const Index stride = Index{n} * n * Z::Parts;
    const auto read_from = [&](auto runs) INLINE_LAMBDA {
      int e = 0;
      const auto piece = [&](int lane) { return runs(lane) + e * Z::Parts; };
      for (; e + Piece <= length; e += Piece) {
        UNROLL
        for (int lane = 0; lane < Z::Lanes; lane++) prefetch_far(piece(lane), Z::Lanes * stride);
        runs_to_lanes<Piece * Z::Parts>(piece, vectors_of(to + e));
      }
      if (e == length) return;
      e = maximum(0, minimum(e, length - BlockWidth<Real>));
      runs_to_lanes<0>(piece, vectors_of(to + e), (length - e) * Z::Parts);
    };
    const Real* const from = dense + (row * n + column) * Z::Parts;
    count == Z::Lanes ? read_from(strided(from, stride)) : read_from(clamped(from, stride, count));
  }
};

// The next function is unrolled, and it reads a vector's blocks one by one, which four would slow.
constexpr bool SubstitutesFromMemory = LargestUnrolled && !MovesWholeVectors;

// With one right-hand side each entry is used once, so it goes from memory straight into its sum.
// This does the rows that fill whole tiles, and returns their number. The group must be full.
template <bool IsUpper, class Z, class Real = typename Z::Real>
NOINLINE int substitute_from_memory(Streamed<Z> a, bool is_unit, Z* unknowns) {
  constexpr int Height = 4, Piece = BlockWidth<Real> / Z::Parts, Way = IsUpper ? -1 : 1;
  const Index n = a.n, stride = n * n * Z::Parts, start = IsUpper * (n - 1);
  // The next group is prefetched if it is small, and otherwise the next tile.
  const Index ahead = n <= 32 ? Z::Lanes * stride : Way * Height * n * Z::Parts;
  Z* const x = unknowns + start;
  int first = 0;
  for (; first + Height <= n; first += Height) {
    // Gives each lane's piece of the tile's row i, from column j on.
    const auto runs = [=](int i, int j) INLINE_LAMBDA {
      const Index place = start * (n + 1) + Way * ((first + i) * n + j) - IsUpper * (Piece - 1);
      return strided(a.dense + place * Z::Parts, stride);
    };
    const auto read = [=](int i, int j, auto f) INLINE_LAMBDA {
      Z piece[Piece];
      runs_to_lanes<Piece * Z::Parts>(runs(i, j), vectors_of(piece));
      UNROLL
      for (int k = 0; k < Piece; k++) f(j + k, piece[IsUpper ? Piece - 1 - k : k]);
    };
    const auto prefetch_lines = [=](int j) INLINE_LAMBDA {
      UNROLL
      for (int e = 0; e < Height * Z::Lanes; e++)
        prefetch_far(runs(e % Height, j)(e / Height), ahead);
    };
    Z sums[Height];
    UNROLL
    for (int i = 0; i < Height; i++) sums[i] = x[Way * (first + i)];
    prefetch_lines(first);
    for (int j = 0; j < first; j += Piece) {
      if (j % (4 * Piece) == 0) prefetch_lines(j);  // a cache line holds four pieces
      UNROLL
      for (int i = 0; i < Height; i++) {
        read(i, j,
             [&](int k, Z entry) INLINE_LAMBDA { sums[i].subtract_product(entry, x[Way * k]); });
      }
    }
    UNROLL
    for (int i = 0; i < Height; i++) {
      Z& pivot = a.diagonal[start + Way * (first + i)];
      UNROLL
      for (int j = 0; j <= i; j += Piece) {
        read(i, first + j, [&](int column, Z entry) INLINE_LAMBDA {
          if (column - first < i) sums[i].subtract_product(entry, sums[column - first]);
          if (column - first == i) pivot = entry;
        });
      }
      if (!is_unit) sums[i] = Divisor<Z>(pivot).divide(sums[i]);
      x[Way * (first + i)] = sums[i];
    }
  }
  return first;
}

// A row of op(A) subtracts the earlier unknowns from its own equation. A column of op(A) subtracts
// its own unknown from the later equations.
template <class Z>
NOINLINE void substitute(Streamed<Z> a, int options, Lanes<Z, int, int>& all) {
  constexpr int Step = a.Step;
  const bool upper = options & Upper, by_columns = a.options & Transposed;
  const int n = a.n, sides = all.columns, most = a.lines(n);
  const auto x = upper ? all.view().reversed(n) : all.view();
  int first = 0;
  if constexpr (SubstitutesFromMemory) {
    const auto direct = upper ? substitute_from_memory<true, Z> : substitute_from_memory<false, Z>;
    if (sides == 1 && !a.options && a.count == Z::Lanes) {
      first = direct(a, options & UnitDiagonal, &all[0]);
    }
  }
  for (; first < n; first += most) {
    const int lines = smaller(most, n - first), last = first + lines;
    // Counting as the unknowns are found, the lines hold entries [begin, end).
    const int begin = by_columns ? first : 0, end = by_columns ? n : last, length = end - begin;
    for (int i = first; i < last; i++) {
      a.read(upper ? n - 1 - i : i, upper ? n - end : begin, length, a.room + (i - first) * length);
    }
    const Entries<Z, true> stored{&lane_of(a.room[upper ? length - 1 : 0], 0, 0), length * Step,
                                  upper ? -Step : Step, 0};
    const auto strip = stored.op(a.options);
    for (int i = first; i < last; i++)
      a.diagonal[upper ? n - 1 - i : i] = stored(i - first, i - begin);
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
