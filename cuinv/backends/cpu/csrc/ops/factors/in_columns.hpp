// LU and Cholesky for medium matrices, one at a time, with vectors down the columns. A panel of a
// few columns is factored on its own, and one matrix product then updates the rest.
#pragma once

#include "core/column_major.hpp"
#include "core/safe_arithmetic.hpp"

namespace cuinv::CUINV_ISA {

// A tile of the product takes 12 (real) or 8 (complex) of the 16 registers.
template <class Z>
constexpr int TileColumns = Z::IsComplex ? 2 : 4;

// From a few columns at j, and vector v down, subtracts the panel at `first` times factor(t, c).
template <class Z, int Vectors = Z::IsComplex ? 2 : 3>
INLINE void subtract_panel(ColumnMajor<Z>& a, int first, int j, int v, auto factor) {
  const Index stride = a.stride;
  for (; v + Vectors <= a.vectors; v += Vectors) {
    Z* const corner = a.column(j) + v;
    const Z* panel = a.column(first) + v;
    Z sums[TileColumns<Z>][Vectors];
    for (int c = 0; c < TileColumns<Z>; c++) {
      for (int i = 0; i < Vectors; i++) sums[c][i] = corner[c * stride + i];
    }
    UNROLL_BY(1)
    for (int t = first; t < first + a.Panel; t++, panel += stride) {
      for (int c = 0; c < TileColumns<Z>; c++) {
        const Z x = factor(t, j + c);
        for (int i = 0; i < Vectors; i++) sums[c][i].subtract_product(panel[i], x);
      }
    }
    for (int c = 0; c < TileColumns<Z>; c++) {
      for (int i = 0; i < Vectors; i++) corner[c * stride + i] = sums[c][i];
    }
  }
  if constexpr (Vectors > 1) subtract_panel<Z, Vectors - 1>(a, first, j, v, factor);
}

// From column j, below row k and before vector `end`, subtracts column k times `factor`.
template <class Z>
INLINE void subtract_column(ColumnMajor<Z>& a, int k, int j, Z factor, int end) {
  a.change_below(k, j, end, [multipliers = a.column(k), factor](Z x, int v) {
    x.subtract_product(multipliers[v], factor);
    return x;
  });
}

// The first row from k on with the largest entry in column k.
template <class Z, class Mask = typename Z::Mask>
int largest_below(const ColumnMajor<Z>& a, int k) {
  Mask largest = Mask{} - 1, found{};
  for (int v = k / a.W; v < a.vectors; v++) {
    const Mask size = a.column(k)[v].magnitude() | (a.rows_of(v) < k) | (a.rows_of(v) >= a.rows);
    found = size > largest ? a.rows_of(v) : found;
    largest = maximum(largest, size);
  }
  return -maximum_of_lanes(largest == maximum_of_lanes(largest) ? -found : Mask{} - a.rows)[0];
}

template <class Z>
void factor_lu(ColumnMajor<Z>& a, auto& pivot_rows, bool pivoted) {
  const int n = a.columns;
  for (int first = 0; first < n; first += a.Panel) {
    const int last = smaller(first + a.Panel, n);
    for (int k = first; k < last; k++) {
      const int p = pivoted ? largest_below(a, k) : k;
      pivot_rows[k] = typename Z::Mask{} + p;
      a.exchange_rows(k, p);
      const Divisor<Z> pivot(a(k, k));
      a.change_below(k, k, a.vectors, [&](Z x, int) { return pivot.multiplier(x); });
      for (int j = k + 1; j < last; j++) subtract_column(a, k, j, a(k, j), a.vectors);
    }
    for (int k = first; k < last; k++) {
      for (int j = last; j < n; j++) subtract_column(a, k, j, a(k, j), last / a.W);
    }
    for (int j = last; j < n; j += TileColumns<Z>) {
      subtract_panel(a, first, j, last / a.W, [&](int t, int c) { return a(t, c); });
    }
  }
}

template <class Z>
void factor_cholesky(ColumnMajor<Z>& a) {
  const int n = a.columns;
  for (int first = 0; first < n; first += a.Panel) {
    const int last = smaller(first + a.Panel, n);
    for (int k = first; k < last; k++) {
      const auto root = square_root(a(k, k).part[0]), scale = 1 / root;
      a.change_below(k, k, a.vectors, [&](Z x, int) { return x.times(scale); });
      Z& top = a.column(k)[k / a.W];
      top = select(a.rows_of(k / a.W) > k, top, select(a.rows_of(k / a.W) == k, Z(root), Z{}));
      for (int v = 0; v < k / a.W; v++) a.column(k)[v] = Z{};
      for (int j = k + 1; j < last; j++) subtract_column(a, k, j, a(j, k).conjugate(), a.vectors);
    }
    for (int j = last; j < n; j += TileColumns<Z>) {
      subtract_panel(a, first, j, j / a.W, [&](int t, int c) { return a(c, t).conjugate(); });
    }
  }
}

}  // namespace cuinv::CUINV_ISA
