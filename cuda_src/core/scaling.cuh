// These quotients and products leave the range of their type only if the answer does.
#pragma once

#include "core/formats.cuh"

namespace cuinv {

// This never forms the reciprocal of a subnormal number, and gives exactly 1 for x / x.
template <class T>
DEVICE T divide(T x, T divisor) {
  if constexpr (IsComplex<T>) {
    const auto scale = inverse_power_of_two(largest_part(divisor));
    const T inverse = reciprocal(times(divisor, scale));
    const bool is_one = x.re == divisor.re && x.im == divisor.im && inverse.re == inverse.re;
    return select(is_one, T{1}, times(x, scale) * inverse);
  } else {
    return x / divisor;
  }
}

// Zero needs no eliminating, even with a pivot of zero.
template <class T>
DEVICE T multiplier(T x, T pivot) {
  return select(is_zero(x), x, divide(x, pivot));
}

// A RowRange holds the highest and the lowest exponent of a row's nonzero entries.
template <class T>
struct RowRange {
  // Rows are kept above Floor and within Spread of the largest, which may be brought to Ceiling.
  static constexpr bool Single = sizeof(RealOf<T>) == 4;
  static constexpr int Floor = Single ? -32 : -256, Spread = Single ? 90 : 900,
                       Ceiling = Single ? 88 : 980;
  static constexpr int Normal = Single ? -126 : -1022, None = 1 << 16;

  static DEVICE bool is_normal(RealOf<T> size) { return size >= power_of_two(size, Normal); }

  int high = -None, low = None;  // high is None for a row that is not finite

  DEVICE void include(T x) {
    if (is_zero(x)) return;
    const int exponent = is_below(x, infinity()) ? ilogb(largest_part(x)) : None;
    high = max(high, exponent);
    low = min(low, exponent);
  }

  // Returns the term of this row and the column of the same number, in a sum that is positive if
  // the columns are graded. A column whose own entries are far apart outweighs all the other terms.
  // The CPU's guarded_lu.hpp says why.
  DEVICE int imbalance(RowRange column) const {
    return column.high - column.low > Spread ? -16 * None : high - column.high;
  }

  // Returns the exponent by which to scale the row. `top` is the exponent of the matrix's largest
  // pivot, or None after an overflow. Scaling down can lose small entries, so it is done only after
  // an overflow, and only as far as the row's entries stay normal.
  DEVICE int scaling_exponent(int top) const {
    if (abs(high) == None) return 0;
    if (top == None && high > Ceiling) return min(0, max(Ceiling - high, Normal - low));
    const int floor = max(Floor, (top == None ? Ceiling : top) - Spread);
    return min(max(0, floor - high), -Normal);
  }
};

// A Product stands for mantissa * 2^exponent.
template <class T>
struct Product {
  T mantissa{1};
  int exponent = 0;

  DEVICE void multiply(T factor) { mantissa = normalized(mantissa * normalized(factor)); }
  DEVICE void negate_if(bool odd) { mantissa = select(odd, -mantissa, mantissa); }
  DEVICE T value() const { return times_power_of_two(mantissa, exponent); }

  // Stores the product as a determinant. If there are `logarithms`, it stores the sign and the
  // logarithm of the magnitude.
  template <class Out>
  DEVICE void store(Out* values, RealOf<Out>* logarithms, long long item) {
    mantissa = mantissa + T{};  // this turns -0 into 0
    if (!logarithms) {
      values[item] = Format<Out>::narrow(value());
      return;
    }
    const auto size = sqrt(real_part(mantissa * conjugate(mantissa)));
    values[item] = Format<Out>::narrow(
        map_parts(mantissa, [=](auto x) { return size == 0 ? size : x / size; }));
    logarithms[item] =
        Format<RealOf<Out>>::narrow(log(double{size}) + exponent * 0.6931471805599453);
  }

 private:
  DEVICE T normalized(T x) {
    const auto scale = inverse_power_of_two(largest_part(x));
    exponent -= exponent_of_normal(scale);
    return times(x, scale);
  }
};

}  // namespace cuinv
