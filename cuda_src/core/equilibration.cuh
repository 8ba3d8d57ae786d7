// Equilibration scales a matrix exactly, by powers of two. That keeps an elimination within the
// range of its type.
//
// With exponents r for the rows and c for the columns, entry (i, j) is divided by 2^(r[i] + c[j]),
// and so entry (i, j) of the scaled matrix's inverse by 2^(c[i] + r[j]). The rows' exponents are
// found first.
#pragma once

#include "core/warp.cuh"

namespace cuinv {

// This is the exponent of a row that holds NaN or infinity, and of every column of its matrix.
constexpr int NotFinite = 1 << 20;

// Returns the exponent that brings the largest of entry(e) / 2^earlier(e), for e < n, to within a
// factor of 2^band of 1. The whole warp takes part.
template <class Entry, class Earlier>
DEVICE int line_exponent(int n, int band, Entry entry, Earlier earlier) {
  constexpr int Bias = 1 << 16;  // leaves 0 for a line of zeros
  unsigned largest = 0;
  ROLLED
  for (int e = lane_id(); e < n; e += WarpSize) {
    const auto x = entry(e);
    if (!is_below(x, infinity()) || earlier(e) == NotFinite) {
      largest = Bias + NotFinite;
    } else if (!is_zero(x)) {
      largest = max(largest, Bias + ilogb(largest_part(x)) - earlier(e));
    }
  }
  largest = group_max(largest);
  const int exponent = largest ? largest - Bias : 0;
  return exponent == NotFinite ? NotFinite : exponent - max(-band, min(exponent, band));
}

// Returns the largest exponent of entry(i) / 2^row_exponents[i], from the entries' bits.
template <int Rows, class Entry>
DEVICE int column_exponent(const int (&row_exponents)[Rows], Entry entry) {
  const auto of = [&](int i) {
    return exponent_of_normal(largest_part(entry(i))) - row_exponents[i];
  };
  int exponent = of(0);
  UNROLL
  for (int i = 1; i < Rows; i++) exponent = max(exponent, of(i));
  return exponent;
}

// In a covariance that mixes units, the largest entry of a row is an accident of its correlation
// with the largest variable, and would mislead the pivoting. So the safe inverse divides the rows
// by the roots of the diagonal instead, if those are widely spread, and if they bound all the
// entries. A root is given by its exponent.
template <class T>
class DiagonalRoots {
  static constexpr int Bias = sizeof(RealOf<T>) == 4 ? 127 : 1023, NarrowSpread = 2;

 public:
  // A zero or subnormal entry has a root that bounds nothing.
  static DEVICE int of(T diagonal) {
    const int exponent = exponent_of_normal(largest_part(diagonal));
    return exponent > -Bias ? exponent >> 1 : -4 * Bias;
  }

  static DEVICE bool bound(T entry, int of_row, int of_column) {
    return exponent_of_normal(largest_part(entry)) <= of_row + of_column + 1;
  }

  // This is `bound` for entry(i) in each of the rows, with one comparison for them all.
  template <int Rows, class Entry>
  static DEVICE bool bound_column(const int (&of_rows)[Rows], int of_column, Entry entry) {
    return column_exponent(of_rows, entry) <= of_column + 1;
  }

  DEVICE void include(int root) { least_ = min(least_, root), greatest_ = max(greatest_, root); }

  // The lanes that share the matrix differ only in these Bits.
  template <unsigned Bits>
  DEVICE bool are_spread() const {
    return largest_of_lanes<Bits>(greatest_) + largest_of_lanes<Bits>(-least_) > NarrowSpread;
  }

 private:
  int least_ = Bias, greatest_ = -Bias;
};

// QuickScaling finds the exponents of line_exponent, with a band of 0, for a matrix in registers.
// It reads them from the entries' bits, and applies them by one product. That is exact for
// exponents within Reach. Other matrices take a second try.
template <class T>
struct QuickScaling {
  using Real = RealOf<T>;
  static constexpr int Reach = sizeof(Real) == 4 ? 63 : 511;
  // This puts every column within reach, so that a singular matrix needs no second try.
  static constexpr int ZeroRow = -2 * Reach - 2;
  // This exponent is for rows of zeros that only pad the registers. No column takes its exponent
  // from them.
  static constexpr int NoRow = Reach;

  static DEVICE bool reaches_row(int r) { return abs(r) <= Reach || r == ZeroRow; }
  static DEVICE bool reaches_column(int c) { return abs(c) <= Reach; }

  template <int Columns>
  static DEVICE int of_row(const T* row) {
    Real largest = 0;
    UNROLL
    for (int j = 0; j < Columns; j++) largest = fmax(largest, largest_part(row[j]));
    return largest == 0 ? ZeroRow : exponent_of_normal(largest);
  }

  // Scales a column, and returns its exponent. The lanes that share it differ only in these Bits.
  template <unsigned Bits, int Rows, class Entry>
  static DEVICE int scale_column(const int (&row_exponents)[Rows], Entry entry) {
    const int exponent =
        largest_of_lanes<Bits>(max(ZeroRow, column_exponent(row_exponents, entry)));
    UNROLL
    for (int i = 0; i < Rows; i++) entry(i) = scale(entry(i), row_exponents[i] + exponent);
    return exponent;
  }

  static DEVICE T scale(T x, int exponent) { return times(x, power_of_two(Real{}, -exponent)); }
};

}  // namespace cuinv
