// What becomes of a matrix for which the inverse's kernels report trouble.
#pragma once

#include "core/staging.hpp"
#include "ops/inv/equilibrated_retry.hpp"
#include "ops/inv/inverters.hpp"

namespace cuinv::CUINV_ISA {

// Gives a matrix that may be in trouble its final result, and returns its info.
template <class Z, class Real>
Status settle(int n, Status status, const Real* in, Real* out) {
  const int length = n * n * Z::Parts;
  if (status == Doubtful) status = first_zero_pivot<Z>(in, n);
  if (status == NotFinite) {
    if (!is_finite(in, length)) {
      fill_nan(out, length);
      return 0;
    }
    status = rescue<Z::Parts>(in, out, n, [n](const Real* scaled, Real* result) {
      ColumnKernel<Z> invert(n);
      Status outcome;
      invert(scaled, result, &outcome, 1);
      return outcome == Doubtful ? first_zero_pivot<Z>(scaled, n) : outcome;
    });
  }
  if (status == Inverted || status == NotFinite) return 0;
  fill_nan(out, length);
  return status;
}

}  // namespace cuinv::CUINV_ISA
