// Equilibration scales a matrix exactly, by powers of two. That keeps an elimination within the
// range of its type.
//
// With exponents r for the rows and c for the columns, entry (i, j) is divided by 2^(r[i] + c[j]),
// and so entry (i, j) of the scaled matrix's inverse by 2^(c[i] + r[j]).
//
// The imbalance is the sum of the rows' own exponents minus that of the columns'. The rows are
// scaled first if it is negative, and otherwise the columns. cuinv/ops/equilibration.py says why.
// In either order, c can be found last, from r.
#pragma once

#include "core/warp.cuh"

namespace cuinv {

// This is the exponent of a row that holds NaN or infinity, and of every column of its matrix.
constexpr int NotFinite = 1 << 20;

// Returns the exponent of the largest entry(e) / 2^earlier(e), for e < n. The whole warp takes
// part.
template <class Entry, class Earlier>
DEVICE int line_exponent(int n, Entry entry, Earlier earlier) {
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
  return largest ? largest - Bias : 0;
}

// Returns the sum of n exponents. The whole warp takes part.
DEVICE int sum_of(int n, const int* exponents) {
  int sum = 0;
  ROLLED
  for (int k = lane_id(); k < n; k += WarpSize) sum += exponents[k];
  return sum_of_lanes<WarpSize - 1>(sum);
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

  // Tests the roots' spread, and the balance of the matrix. The lanes that share it differ only in
  // these Bits.
  template <unsigned Bits>
  DEVICE bool may_suit(int n, int imbalance) const {
    const int spread = largest_of_lanes<Bits>(greatest_) + largest_of_lanes<Bits>(-least_);
    return (spread > NarrowSpread) & (imbalance <= n);
  }

 private:
  int least_ = Bias, greatest_ = -Bias;
};

// QuickScaling finds the exponents of line_exponent for a matrix in registers.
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
    const Real largest = largest_of<Columns>([&](int j) { return row[j]; });
    return largest == 0 ? ZeroRow : exponent_of_normal(largest);
  }

  // Returns a column's own exponent, or 0 if it has no normal entry. `later` gathers the largest
  // entry of each row once the columns are scaled. The lanes that share the column differ only in
  // these Bits.
  template <unsigned Bits, int Rows, class Entry>
  static DEVICE int include_column(Real (&later)[Rows], Entry entry) {
    const int exponent = largest_of_lanes<Bits>(exponent_of_normal(largest_of<Rows>(entry)));
    // A factor beyond the range is wrong, but its column is then out of reach too.
    const Real factor = power_of_two(Real{}, -exponent);
    UNROLL
    for (int i = 0; i < Rows; i++) later[i] = fmax(later[i], largest_part(entry(i)) * factor);
    return exponent > ZeroRow + 1 ? exponent : 0;
  }

  // Finds the exponents of a lane's whole rows, of which the first `count` exist, and returns the
  // imbalance. The lanes that share the matrix differ only in these Bits.
  template <unsigned Bits, int Rows, int N>
  static DEVICE int of_rows(const T (&a)[Rows][N], int count, int (&exponents)[Rows]) {
    Real later[Rows] = {};
    int imbalance = 0;
    UNROLL
    for (int i = 0; i < Rows; i++) {
      exponents[i] = of_row<N>(a[i]);
      if (i < count) imbalance += exponents[i];
    }
    imbalance = sum_of_lanes<Bits>(imbalance);
    UNROLL
    for (int j = 0; j < N; j++)
      imbalance -= include_column<Bits>(later, [&](int i) { return a[i][j]; });
    UNROLL
    for (int i = 0; i < Rows; i++) {
      exponents[i] = i >= count       ? NoRow
                     : imbalance >= 0 ? exponent_of_normal(later[i])
                                      : exponents[i];
    }
    return imbalance;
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

 private:
  template <int Count, class Entry>
  static DEVICE Real largest_of(Entry entry) {
    Real largest = 0;
    UNROLL
    for (int e = 0; e < Count; e++) largest = fmax(largest, largest_part(entry(e)));
    return largest;
  }
};

}  // namespace cuinv
