// A second try for a finite matrix whose elimination left the range of its type, as that of
// 3e38 [[1, 1], [-1, 1]] does. Scaling by powers of two is exact, and brings it back.
#pragma once

#include <math.h>

#include <climits>

#include "core/buffer.hpp"
#include "ops/inv/pivots.hpp"

namespace cuinv::CUINV_ISA {

// Calls invert(scaled, out) on a copy in which every row's and column's largest entry is near 1.
template <int Parts, class Real, class Invert>
Status rescue(const Real* in, Real* out, int n, Invert invert) {
  const auto for_each_real = [n](auto f) {
    for (int e = 0; e < n * n * Parts; e++) f(e, e / Parts / n, e / Parts % n);
  };
  constexpr int None = INT_MIN / 4;  // below any exponent, and safe to add
  Buffer<int> exponents(2 * n);
  int *rows = exponents, *columns = exponents + n;
  for (int i = 0; i < 2 * n; i++) exponents[i] = None;
  for_each_real([&](int e, int i, int) {
    if (in[e] != 0) rows[i] = maximum(rows[i], ilogb(double{in[e]}));
  });
  for_each_real([&](int e, int i, int j) {
    if (in[e] != 0) columns[j] = maximum(columns[j], ilogb(double{in[e]}) - rows[i]);
  });

  Buffer<Real> scaled(n * n * Parts);
  for_each_real(
      [&](int e, int i, int j) { scaled[e] = scalbn(double{in[e]}, -rows[i] - columns[j]); });
  const Status status = invert(scaled, out);
  for_each_real(
      [&](int e, int i, int j) { out[e] = scalbn(double{out[e]}, -columns[i] - rows[j]); });
  return status;
}

}  // namespace cuinv::CUINV_ISA
