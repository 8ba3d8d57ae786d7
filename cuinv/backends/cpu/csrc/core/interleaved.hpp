// Moves neighbouring numbers between memory, where complex parts alternate, and a vector's lanes.
#pragma once

#include "core/numbers.hpp"

namespace cuinv::CUINV_ISA {

template <class Z, class Real = typename Z::Real>
INLINE Z load_numbers(const Real* from) {
  if constexpr (Z::IsComplex) {
    const auto low = load<Real>(from), high = load<Real>(from + Z::Lanes);
    return Z(shuffle(low, high, [](int lane) { return 2 * lane; }),
             shuffle(low, high, [](int lane) { return 2 * lane + 1; }));
  } else {
    return Z(load<Real>(from));
  }
}

template <class Z>
INLINE void store_numbers(typename Z::Real* to, Z z) {
  if constexpr (Z::IsComplex) {
    constexpr int W = Z::Lanes;
    const auto re = z.part[0], im = z.part[1];
    store(to, shuffle(re, im, [](int lane) { return lane / 2 + lane % 2 * W; }));
    store(to + W, shuffle(re, im, [](int lane) { return (W + lane) / 2 + lane % 2 * W; }));
  } else {
    store(to, z.part[0]);
  }
}

}  // namespace cuinv::CUINV_ISA
