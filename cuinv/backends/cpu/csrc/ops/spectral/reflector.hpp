// One Householder reflection H = I - tau v v^H, as LAPACK makes it, and the sums that it takes.
#pragma once

#include "ops/spectral/matrices.hpp"

namespace cuinv::CUINV_ISA {

// Covers [first, last) by calls of f(i, Constant<height>), four rows at a time while it can.
INLINE void for_each_few_rows(int first, int last, auto f) {
  for (; first + 4 <= last; first += 4) f(first, Constant<4>{});
  if (first + 2 <= last) f(first, Constant<2>{}), first += 2;
  if (first < last) f(first, Constant<1>{});
}

// Sums the terms that add(i, sum) adds. Short partial sums hide the latency, and lose fewer digits.
template <class Z>
INLINE Z sum_over(int first, int last, auto add) {
  Z total{};
  for_each_few_rows(first, last, [&](int i, auto height) INLINE_LAMBDA {
    Z sum{};
    UNROLL
    for (int r = 0; r < height.value; r++) add(i + r, sum);
    total = total + sum;
  });
  return total;
}

template <class Z, bool InLanes>
INLINE void add_product(Rows<Z, InLanes> x, int i, int v, Z a, Z b) {
  Z sum = x(i, v);
  sum.add_product(a, b);
  x.set(i, v, sum);
}

// H^H takes a column to beta times the first unit vector. The column has its own scale, which keeps
// its digits even if it is far smaller than the matrix.
template <class Z>
class Reflector {
  using Reals = typename Z::Reals;
  using Mask = typename Z::Mask;

 public:
  Z tau;
  Reals beta;

  Reflector() = default;

  // Takes the column's first entry, the largest part of its other entries, and a function that sums
  // the squares of all its entries at a given scale.
  INLINE Reflector(Z first, Mask largest, auto sum_of_squares) {
    constexpr auto LeastNormal = Integer<typename Z::Real>{1} << Product<Z>::FractionBits;
    if (Z::IsComplex) largest = maximum(largest, largest_part(Z(first.part[Z::Parts - 1])));
    const Mask is_done = largest == 0;
    const Mask size = maximum(maximum(largest, largest_part(first)), Mask{} + LeastNormal);
    // Most columns need no scale, and the branch spares them the wait for one.
    const Mask is_extreme = ~(((Reals)size >= 1) & ((Reals)size < Greatest));
    Reals unscale = scale_ = Z::one().part[0];
    if (any(is_extreme)) [[unlikely]] {
      scale_ = is_extreme ? Z((Reals)size).normalizer() : scale_;
      unscale = is_extreme ? (Reals)(size & -LeastNormal) : unscale;
    }
    const Z alpha = first.times(scale_);
    const Reals norm = square_root(sum_of_squares(scale_)),
                image = alpha.part[0] < 0 ? norm : -norm;
    const Z gap = alpha - Z(image);
    factor_ = Z::IsComplex ? gap.conjugate().times(1 / squared_size(gap)) : gap.reciprocal();
    factor_ = factor_.zero_where(is_done);
    tau = Z::from_parts([&](int p) { return -gap.part[p] / image; }).zero_where(is_done);
    beta = is_done ? first.part[0] : image * unscale;
  }

  // Returns the entry of v that corresponds to this entry of the column. The first entry of v is 1.
  INLINE Z entry_of_v(Z entry) const { return entry.times(scale_) * factor_; }

 private:
  // The squares of the longest column still fit, and so does their reciprocal.
  static constexpr typename Z::Real Greatest = sizeof(typename Z::Real) == 4 ? 0x1p55 : 0x1p487;

  Reals scale_;
  Z factor_;
};

}  // namespace cuinv::CUINV_ISA
