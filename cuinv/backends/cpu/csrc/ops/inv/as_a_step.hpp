// Lets a kernel invert dense matrices as one of its steps, while they are in the cache.
#pragma once

#include "core/staging.hpp"

namespace cuinv::CUINV_ISA {

Kernel inv;

// The inverse's kernel has a start-up, which so many matrices of `length` reals repay.
template <class Real>
constexpr Index inverted_together(Index length, Index needed) {
  return round_up(smaller(divide_up(32 << 10, length * sizeof(Real)), needed),
                  length > 512 ? 2 : Width<Real>);
}

template <class Z, class Real>
void invert_dense(int n, const Real* in, Real* out, int* info, Index count) {
  constexpr Format format = sizeof(Real) == 4 ? Format::float32 : Format::float64;
  Index step;
  const Matrices matrices = dense(in, format, Z::IsComplex, n, n, step);
  const Result results[] = {{out, format}, {info, Format::int32}};
  inv({&matrices, results, nullptr, 0, nullptr, nullptr}, 0, count);
}

}  // namespace cuinv::CUINV_ISA
