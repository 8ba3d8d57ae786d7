// Exact scaling by powers of two, which keeps an elimination within the range of its type.
//
// Entry (i, j) is divided by 2^(row shift i + column shift j), and so entry (i, j) of the scaled
// matrix's inverse by 2^(column shift i + row shift j). The rows are measured first.
#pragma once

#include "gauge.cuh"
#include "warp.cuh"

namespace cuinv {

// The shift of a row that holds NaN or infinity, and of every column of its matrix.
constexpr int NotFinite = 1 << 20;

// The shift that brings the largest of entry(e) / 2^shifted(e), for e < n, to within a factor of
// 2^band of 1. The whole warp takes part.
template <class Entry, class Shifted>
DEVICE int line_shift(int n, int band, Entry entry, Shifted shifted) {
  constexpr int Bias = 1 << 16;  // leaves 0 for a line of zeros
  unsigned largest = 0;
  ROLLED
  for (int e = lane_id(); e < n; e += WarpSize) {
    const auto x = entry(e);
    if (!is_below(x, infinity()) || shifted(e) == NotFinite) {
      largest = Bias + NotFinite;
    } else if (!is_zero(x)) {
      largest = max(largest, Bias + ilogb(largest_part(x)) - shifted(e));
    }
  }
  largest = group_max(largest);
  const int exponent = largest ? largest - Bias : 0;
  return exponent == NotFinite ? NotFinite : exponent - max(-band, min(exponent, band));
}

template <class Entries>
DEVICE int row_shift(Entries a, int n, int i, int band) {
  return line_shift(n, band, [&](int j) { return a(i, j); }, [](int) { return 0; });
}

template <class Entries>
DEVICE int column_shift(Entries a, int n, int j, int band, const int* row_shifts) {
  return line_shift(n, band, [&](int i) { return a(i, j); }, [&](int i) { return row_shifts[i]; });
}

// The same shifts, with a band of 0, for a matrix in registers. They are read from the exponents'
// bits, and applied by one product. That is exact within Reach; the rest take a second try.
template <class T>
struct QuickShifts {
  using Real = RealOf<T>;
  static constexpr int Reach = sizeof(Real) == 4 ? 63 : 511;
  // This puts every column within reach, so that a singular matrix needs no second try.
  static constexpr int ZeroRow = -2 * Reach - 2;
  // For zeros that only pad the registers. No column takes its shift from them.
  static constexpr int NoRow = Reach;

  static DEVICE bool reaches_row(int shift) { return abs(shift) <= Reach || shift == ZeroRow; }
  static DEVICE bool reaches_column(int shift) { return shift >= -Reach; }

  template <int Columns>
  static DEVICE int of_row(const T* row) {
    Real largest = 0;
    UNROLL
    for (int j = 0; j < Columns; j++) largest = fmax(largest, largest_part(row[j]));
    return largest == 0 ? ZeroRow : exponent_of_normal(largest);
  }

  // Scales a column, and returns its shift. The lanes that share it differ only in these Bits.
  template <unsigned Bits, int Rows, class Entry>
  static DEVICE int scale_column(const int (&row_shifts)[Rows], Entry entry) {
    int shift = ZeroRow;
    UNROLL
    for (int i = 0; i < Rows; i++) {
      shift = max(shift, exponent_of_normal(largest_part(entry(i))) - row_shifts[i]);
    }
    shift = largest_of_lanes<Bits>(shift);
    UNROLL
    for (int i = 0; i < Rows; i++) entry(i) = scale(entry(i), row_shifts[i] + shift);
    return shift;
  }

  static DEVICE T scale(T x, int shift) { return times(x, power_of_two(Real{}, -shift)); }
};

}  // namespace cuinv
