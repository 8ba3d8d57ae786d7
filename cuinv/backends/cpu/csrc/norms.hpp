// The 1-norms of dense matrices, times a power of two that keeps them from overflowing.
#pragma once

#include "lanes.hpp"

namespace cuinv::CUINV_ISA {

template <class Real>
constexpr Real norm_scale(int n) {
  Real scale = 0.5;
  for (int reach = 1; reach < n; reach *= 2) scale /= 2;
  return scale;
}

// In each lane, the largest over j of the sum over i of |entry(i, j)| times `scale`. NaN wins.
template <class Z, class Real = typename Z::Real, class Reals = typename Z::Reals>
INLINE Reals largest_column_sum(int rows, int columns, Real scale, auto entry) {
  const auto sum_with = [&](auto size) INLINE_LAMBDA {
    typename Z::Mask largest{};
    UNROLL_BY(4)
    for (int j = 0; j < columns; j++) {
      Reals sum = size(entry(0, j));
      UNROLL_BY(4)
      for (int i = 1; i < rows; i++) sum += size(entry(i, j));
      largest = maximum(largest, Numbers<Real, 1>(sum).magnitude());
    }
    return (Reals)largest;
  };
  if constexpr (!Z::IsComplex) {
    return sum_with([=](Z x) { return (Reals)x.magnitude() * scale; });
  } else {
    const auto modulus = [](Z z) {
      return square_root(multiply_add(z.part[0], z.part[0], z.part[1] * z.part[1]));
    };
    // Within this of 1, no square has overflowed, and none that underflowed matters.
    constexpr Real Moderate = sizeof(Real) == 4 ? 0x1p40 : 0x1p400;
    const Reals plain = sum_with(modulus);
    const auto is_moderate = (plain > 1 / Moderate) & (plain < Moderate);
    if (!any(~is_moderate)) [[likely]]
      return plain * scale;
    const Reals careful = sum_with([=](Z z) {
      const Reals normalizer = z.normalizer();
      return modulus(z.times(normalizer)) * scale / normalizer;
    });
    return is_moderate ? plain * scale : careful;
  }
}

// Of a group of matrices, one in each lane.
template <class Z, class Size>
class LaneNorms {
  using Real = typename Z::Real;

 public:
  explicit LaneNorms(Size n) : a_(n, n) {}

  INLINE auto operator()(const Real* batch, Index item, Real scale) {
    a_.read(batch, item);
    return largest_column_sum<Z>(a_.rows, a_.columns, scale,
                                 [&](int i, int j) { return a_(i, j); });
  }

 private:
  Lanes<Z, Size, Size> a_;
};

// Of one matrix, in every lane. Its rows must fill a vector; the last overlaps its neighbour.
template <class Z>
class WideNorms {
  using Real = typename Z::Real;
  static constexpr int W = Z::Lanes;

 public:
  explicit WideNorms(int n) : n_(n) {}

  auto operator()(const Real* batch, Index item, Real scale) const {
    const Index n = n_;
    const auto norms = largest_column_sum<Z>(n_, int(divide_up(n, W)), scale, [=](int i, int v) {
      return load_numbers(batch + ((item * n + i) * n + smaller(v * W, n - W)) * Z::Parts);
    });
    return (typename Z::Reals)maximum_of_lanes(Numbers<Real, 1>(norms).magnitude());
  }

 private:
  static INLINE Z load_numbers(const Real* from) {
    if constexpr (Z::IsComplex) {
      const auto low = load<Real>(from), high = load<Real>(from + W);
      return Z(shuffle(low, high, [](int lane) { return 2 * lane; }),
               shuffle(low, high, [](int lane) { return 2 * lane + 1; }));
    } else {
      return Z(load<Real>(from));
    }
  }

  const int n_;
};

}  // namespace cuinv::CUINV_ISA
