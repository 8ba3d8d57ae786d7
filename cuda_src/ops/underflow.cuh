// This finds whether an inverse is too small for its half format. half.hpp has the same rule.
#pragma once

#include "core/formats.cuh"

namespace cuinv {

template <class Half>
struct HalfLimits {
  static constexpr float LeastNormal = 0x1p-14f, Epsilon = 0x1p-10f;
};
template <>
struct HalfLimits<bfloat16> {
  static constexpr float LeastNormal = 0x1p-126f, Epsilon = 0x1p-7f;
};

// Of the half formats, only bfloat16 has the range of float.
template <class Out>
constexpr bool HasFloatRange = HalfLimits<RealOf<Out>>::LeastNormal == 0x1p-126f;

// An inverse underflows if rounding moves an entry by two epsilons of the largest, or more.
template <class Out>
struct Underflow {
  using T = Working<Out>;
  float lost = 0, largest = 0;

  // x is stored. `weigh` takes a part of it to the scale of the equilibrated matrix's inverse.
  template <class Weigh>
  DEVICE void include(T x, Weigh weigh) {
    if constexpr (IsComplex<T>) {
      include_part(x.re, weigh);
      include_part(x.im, weigh);
    } else {
      include_part(x, weigh);
    }
  }

  // `most` gives the largest value among the threads that share the matrix.
  template <class Most>
  DEVICE bool found(Most most) const {
    const float worst = most(lost);
    return worst * (0.5f / HalfLimits<RealOf<Out>>::Epsilon) >= most(largest);
  }

 private:
  template <class Weigh>
  DEVICE void include_part(float x, Weigh weigh) {
    using Half = Format<RealOf<Out>>;
    lost = fmax(lost, fabs(weigh(x - Half::widen(Half::narrow(x)))));
    largest = fmax(largest, fabs(weigh(x)));
  }
};

}  // namespace cuinv
