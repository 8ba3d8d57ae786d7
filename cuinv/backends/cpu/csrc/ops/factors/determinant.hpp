// The product of LU's pivots, with its exponent kept apart.
#pragma once

#include "ops/factors/guarded_lu.hpp"

namespace cuinv::CUINV_ISA {

// `not_finite` is what lu.factor(a) returned.
template <class Matrix, class Z = typename Matrix::Z>
INLINE Product<Z> determinant(const GuardedLU<Matrix>& lu, LU<Matrix>& a,
                              typename Z::Mask not_finite) {
  Product<Z> product;
  for (int k = 0; k < a.n; k++) {
    product.multiply(a(k, k), k);
    product.negate_where(a.pivot_rows[k] != k);
  }
  for (int k = 0; lu.is_scaled && k < a.n; k++) product.exponent -= lu.exponent(k);
  product.mantissa = select(not_finite, Z::not_a_number(), product.mantissa + Z{});  // not -0
  return product;
}

// Of x 2^exponent, to within two roundings. x is normal, zero or NaN.
template <class Real>
INLINE Vector<Real> logarithm(Vector<Real> x, Integers<Real> exponent) {
  using Reals = Vector<Real>;
  using Scaled = Product<Numbers<Real, 1>>;
  constexpr int Terms = sizeof(Real) == 4 ? 5 : 11;
  constexpr Real High = 0.693359375, Low = -2.121944400546905827679e-4;  // the sum is log 2
  // x = (1 + f) 2^e, with 1 + f within a factor of root 2 of 1.
  const auto e =
      Scaled::shift_right((Integers<Real>)(x * Real(1.4142135623730951)), Scaled::FractionBits) -
      Scaled::Bias;
  const Reals f = x * Scaled::power_of_two(-e) - 1, s = f / (2 + f);
  Reals series{};  // log(1 + f) = 2 atanh s = f - s (f - series)
  for (int k = Terms; k > 0; k--) series = (series + Real(2) / (2 * k + 1)) * (s * s);
  const Reals power = __builtin_convertvector(e + exponent, Reals);
  const Reals sum = power * High + (f - (s * (f - series) - power * Low));
  return x == 0 ? broadcast<Real>(-__builtin_inf()) : sum;
}

// Stores the first Group lanes. If there are `logarithms`, the values are the signs.
template <int Group, class Z, class Real = typename Z::Real>
INLINE void store_determinants(const Product<Z>& product, Real* values, Real* logarithms) {
  Z value = product.value();
  if (logarithms) {
    const Z m = product.mantissa;
    const auto size = square_root((m * m.conjugate()).part[0]);
    value = Z::from_parts([&](int p) { return size == 0 ? size : m.part[p] / size; });
    store_first(logarithms, logarithm<Real>(size, product.exponent), Group);
  }
  store_numbers(values, value, Group);
}

}  // namespace cuinv::CUINV_ISA
