// A second opinion on whether a matrix is singular. An FMA keeps the rounding error of 1/3, so that
// 2 - (1/3) 6 is tiny rather than zero, and [[1, 2], [3, 6]] would pass. NumPy and torch refuse
// such matrices, so one with a tiny pivot is factored again, with every product rounded.
#pragma once

#include "core/buffer.hpp"
#include "ops/inv/pivots.hpp"

namespace cuinv::CUINV_ISA {

// Above this the second opinion is too slow, and the blocked LU of most peers uses FMAs too.
constexpr int LargestDoubted = 32;

// The lanes whose least pivot is within a few dozen roundings of their greatest.
template <class Z>
INLINE typename Z::Mask has_tiny_pivot(const Z* pivots, int n) {
  constexpr Integer<typename Z::Real> Digits = std::numeric_limits<typename Z::Real>::digits;
  auto least = pivots[0].magnitude(), greatest = least;
  for (int k = 1; k < n; k++) {
    const auto size = pivots[k].magnitude();
    least = size < least ? size : least;
    greatest = maximum(greatest, size);
  }
  return greatest - least > (Digits - 6) << (Digits - 1);  // their exponents subtract
}

// The first step of an LU factorisation that has a zero pivot, or 0. Every lane holds the matrix.
template <class Z>
Status first_zero_pivot(const typename Z::Real* in, int n) {
  Buffer<Z> a(n * n);
  for (int e = 0; e < n * n; e++) {
    a[e] = Z::from_parts([&](int p) { return broadcast(in[e * Z::Parts + p]); });
  }
  for (int k = 0; k < n; k++) {
    int p = k;
    for (int i = k + 1; i < n; i++) {
      if (a[i * n + k].magnitude()[0] > a[p * n + k].magnitude()[0]) p = i;
    }
    if (a[p * n + k].magnitude()[0] == 0) return k + 1;
    for (int j = k; j < n; j++) {
      const Z displaced = a[k * n + j];
      a[k * n + j] = a[p * n + j];
      a[p * n + j] = displaced;
    }
    const Pivot<Z> pivot(a[k * n + k]);
    for (int i = k + 1; i < n; i++) {
      const Z m = pivot.multiplier(a[i * n + k]);
      for (int j = k + 1; j < n; j++) a[i * n + j] = a[i * n + j] + m * a[k * n + j];
    }
  }
  return 0;
}

}  // namespace cuinv::CUINV_ISA
