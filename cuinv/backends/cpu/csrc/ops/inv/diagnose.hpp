// What becomes of a matrix for which the inverse's kernels report trouble.
#pragma once

#include <math.h>

#include "core/staging.hpp"
#include "ops/inv/equilibration.hpp"
#include "ops/inv/inverters.hpp"

namespace cuinv::CUINV_ISA {

// A second try for a finite matrix whose elimination left the range of its type, as that of
// 3e38 [[1, 1], [-1, 1]] does. Powers of two bring each line's largest entry near 1, exactly.
template <class Z, class Real>
Status equilibrated_retry(const Real* in, Real* out, int n) {
  constexpr int Parts = Z::Parts;
  const auto for_each_real = [n](auto f) {
    for (int e = 0; e < n * n * Parts; e++) f(e, e / Parts / n, e / Parts % n);
  };
  // Finds the exponent of each row or of each column, after any `earlier` scaling of the others.
  const auto measure = [&](int* lines, bool of_rows, const int* earlier) {
    for (int i = 0; i < n; i++) lines[i] = NoExponent;
    for_each_real([&](int e, int i, int j) {
      if (in[e] == 0) return;
      int& line = lines[of_rows ? i : j];
      line = maximum(line, ilogb(double{in[e]}) - (earlier ? earlier[of_rows ? j : i] : 0));
    });
  };
  Buffer<int> rows(n), columns(n);
  measure(rows, true, nullptr), measure(columns, false, nullptr);
  Index imbalance = 0;  // it decides which side is scaled first, as in Equilibration
  for (int i = 0; i < n; i++) imbalance += rows[i] - columns[i];
  imbalance >= 0 ? measure(rows, true, columns) : measure(columns, false, rows);

  Buffer<Real> scaled(n * n * Parts);
  for_each_real(
      [&](int e, int i, int j) { scaled[e] = scalbn(double{in[e]}, -rows[i] - columns[j]); });
  Status status;
  ColumnKernel<Z>{n}(scaled, out, &status, 1);
  for_each_real(
      [&](int e, int i, int j) { out[e] = scalbn(double{out[e]}, -columns[i] - rows[j]); });
  return status == Doubtful ? first_zero_pivot<Z>(scaled, n) : status;
}

// Gives a matrix that may be in trouble its final result, and returns its info.
template <class Z, class Real>
Status diagnose(int n, Status status, const Real* in, Real* out) {
  const int length = n * n * Z::Parts;
  if (status == Doubtful) status = first_zero_pivot<Z>(in, n);
  if (status == NotFinite) {
    if (!is_finite(in, length)) {
      fill_nan(out, length);
      return 0;
    }
    status = equilibrated_retry<Z>(in, out, n);
  }
  if (status == Inverted || status == NotFinite) return 0;
  fill_nan(out, length);
  return status;
}

}  // namespace cuinv::CUINV_ISA
