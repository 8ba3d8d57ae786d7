// Quotients and products that leave the range of their type only if the answer does.
#pragma once

#include "core/numbers.hpp"

namespace cuinv::CUINV_ISA {

// Never forms the reciprocal of a subnormal number, and gives exactly 1 for the divisor itself.
template <class Z>
class Divisor {
 public:
  INLINE explicit Divisor(Z value)
      : value_(value), scale_(value.normalizer()), reciprocal_(value.times(scale_).reciprocal()) {}

  INLINE Z divide(Z x) const {
    if constexpr (Z::IsComplex) {
      const auto is_one = x.equals(value_) & reciprocal_.equals(reciprocal_);
      return select(is_one, Z::one(), x.times(scale_) * reciprocal_);
    } else {
      return Z(x.part[0] / value_.part[0]);
    }
  }

  // Zero needs no eliminating, even with a pivot of zero.
  INLINE Z multiplier(Z x) const { return select(x.equals(Z{}), x, divide(x)); }

 private:
  Z value_;
  typename Z::Reals scale_;
  Z reciprocal_;
};

// mantissa * 2^exponent
template <class Z>
struct Product {
  using Mask = typename Z::Mask;
  using Reals = typename Z::Reals;
  using Limits = std::numeric_limits<typename Z::Real>;
  static constexpr int Bias = Limits::max_exponent - 1, FractionBits = Limits::digits - 1;

  Z mantissa = Z::one();
  Mask exponent{};

  static INLINE Reals power_of_two(Mask exponent) {
    return (Reals)((exponent + Bias) << FractionBits);
  }

  // Even a subnormal factor is brought to within 2^23 of 1 (2^52 in double), so two do no harm.
  INLINE void multiply(Z factor, int step) {
    mantissa = mantissa * normalized(factor);
    if (step % 2) mantissa = normalized(mantissa);
  }

  INLINE void negate_where(Mask mask) { mantissa = select(mask, -mantissa, mantissa); }

  INLINE Z value() const {
    const Mask held = maximum(minimum(exponent, Mask{} + 2 * Bias), Mask{} + 2 - 2 * Bias);
    const Mask half = shift_right(held + 2 * Bias, 1) - Bias;
    return mantissa.times(power_of_two(half)).times(power_of_two(held - half));
  }

  // Of numbers that are not negative. AVX2 has no signed shift of 64 bits.
  static INLINE Mask shift_right(Mask x, int bits) {
    return (Mask)((Vector<std::make_unsigned_t<ElementOf<Mask>>>)x >> bits);
  }

 private:
  INLINE Z normalized(Z z) {
    const Reals scale = z.normalizer();
    exponent += Bias - shift_right((Mask)scale, FractionBits);
    return z.times(scale);
  }
};

}  // namespace cuinv::CUINV_ISA
