// Exact scaling by powers of two, which keeps an elimination within the range of its type.
//
// Entry (i, j) is divided by 2^(row shift i + column shift j), and so entry (i, j) of the scaled
// matrix's inverse by 2^(column shift i + row shift j). The rows are measured first.
#pragma once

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

}  // namespace cuinv
