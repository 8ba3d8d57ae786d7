// The arithmetic of every kernel: one real or complex number per SIMD lane.
#pragma once

#include <limits>

#include "core/job.hpp"
#include "core/simd.hpp"

namespace cuinv::CUINV_ISA {

template <class RealType, int PartCount>
struct Numbers {
  using Real = RealType;
  using Reals = Vector<Real>;
  using Mask = Integers<Real>;
  static constexpr int Parts = PartCount, Lanes = Width<Real>;
  static constexpr bool IsComplex = Parts == 2;

  Reals part[Parts];  // the real parts, then any imaginary parts

  Numbers() = default;
  INLINE explicit Numbers(Reals re) : part{re} {}
  INLINE Numbers(Reals re, Reals im) : part{re, im} {}

  // Copies are spelled out: GCC's own go 16 bytes at a time, which stalls the next whole load.
  INLINE Numbers(const Numbers& other) { *this = other; }
  INLINE Numbers& operator=(const Numbers& other) {
    part[0] = other.part[0];
    if constexpr (IsComplex) part[1] = other.part[1];
    return *this;
  }

  // Builds the numbers from f(0), and f(1) if they are complex.
  template <class F>
  static INLINE Numbers from_parts(F f) {
    if constexpr (IsComplex) {
      return Numbers(f(0), f(1));
    } else {
      return Numbers(f(0));
    }
  }

  static INLINE Numbers one() { return Numbers(broadcast(Real{1})); }

  static INLINE Numbers not_a_number() {
    return from_parts([](int) { return broadcast<Real>(__builtin_nan("")); });
  }

  INLINE Numbers broadcast_lane(int lane) const {
    return from_parts([&](int p) { return broadcast(part[p][lane]); });
  }

  INLINE Numbers permuted(Mask source) const {
    return from_parts([&](int p) { return permute(part[p], source); });
  }

  INLINE Numbers conjugate() const {
    return from_parts([&](int p) { return p ? -part[p] : part[p]; });
  }

  // Returns the bits of |re| + |im| as integers, which order as the magnitudes do, with NaN above
  // infinity.
  INLINE Mask magnitude() const {
    if constexpr (IsComplex) {
      return (Mask)((Reals)without_sign(part[0]) + (Reals)without_sign(part[1]));
    } else {
      return without_sign(part[0]);
    }
  }

  INLINE Mask equals(Numbers other) const {
    return (part[0] == other.part[0]) & (part[Parts - 1] == other.part[Parts - 1]);
  }

  INLINE Numbers zero_where(Mask mask) const {
    return from_parts([&](int p) { return (Reals)((Mask)part[p] & ~mask); });
  }

  INLINE Numbers times(Reals scale) const {
    return from_parts([&](int p) { return part[p] * scale; });
  }

  // Returns a normal power of two that brings each number close to 1.
  INLINE Reals normalizer() const {
    const Mask largest = maximum(exponent(part[0]), exponent(part[Parts - 1]));
    return (Reals)maximum(ExponentBits - ExponentUnit - largest, broadcast(ExponentUnit));
  }

  // Adds zero to the lanes of `sum` that are finite here, and NaN to the others.
  INLINE void poison(Reals& sum) const {
    UNROLL
    for (int p = 0; p < Parts; p++) sum = multiply_add(part[p], Reals{}, sum);
  }

  friend INLINE Numbers select(Mask mask, Numbers yes, Numbers no) {
    return from_parts([&](int p) { return mask ? yes.part[p] : no.part[p]; });
  }

  friend INLINE Numbers select(bool holds, Numbers yes, Numbers no) { return holds ? yes : no; }

  friend INLINE void swap_where(Mask mask, Numbers& a, Numbers& b) {
    if constexpr (HasMaskRegisters) {
      const Numbers first = select(mask, b, a);
      b = select(mask, a, b);
      a = first;
    } else {
      UNROLL
      for (int p = 0; p < Parts; p++) {
        const Mask difference = ((Mask)a.part[p] ^ (Mask)b.part[p]) & mask;
        a.part[p] = (Reals)((Mask)a.part[p] ^ difference);
        b.part[p] = (Reals)((Mask)b.part[p] ^ difference);
      }
    }
  }

  friend INLINE Numbers operator-(Numbers a) {
    return from_parts([&](int p) { return -a.part[p]; });
  }

  friend INLINE Numbers operator+(Numbers a, Numbers b) {
    return from_parts([&](int p) { return a.part[p] + b.part[p]; });
  }

  friend INLINE Numbers operator-(Numbers a, Numbers b) {
    return from_parts([&](int p) { return a.part[p] - b.part[p]; });
  }

  friend INLINE Numbers operator*(Numbers a, Numbers b) {
    if constexpr (IsComplex) {
      return Numbers(multiply_add(-a.part[1], b.part[1], a.part[0] * b.part[0]),
                     multiply_add(a.part[1], b.part[0], a.part[0] * b.part[1]));
    } else {
      return Numbers(a.part[0] * b.part[0]);
    }
  }

  // this += a * b
  INLINE void add_product(Numbers a, Numbers b) {
    UNROLL
    for (int p = 0; p < Parts; p++) part[p] = multiply_add(a.part[0], b.part[p], part[p]);
    if constexpr (IsComplex) {
      part[0] = multiply_add(-a.part[1], b.part[1], part[0]);
      part[1] = multiply_add(a.part[1], b.part[0], part[1]);
    }
  }

  // this -= a * b, or conj(a) * b
  template <bool Conjugates = false>
  INLINE void subtract_product(Numbers a, Numbers b) {
    UNROLL
    for (int p = 0; p < Parts; p++) part[p] = multiply_subtract(a.part[0], b.part[p], part[p]);
    if constexpr (IsComplex) {
      UNROLL
      for (int p = 0; p < Parts; p++) {
        part[p] = p == Conjugates ? multiply_add(a.part[1], b.part[1 - p], part[p])
                                  : multiply_subtract(a.part[1], b.part[1 - p], part[p]);
      }
    }
  }

  INLINE Numbers reciprocal() const {
    if constexpr (IsComplex) {
      const Reals scale = normalizer();
      const Reals re = part[0] * scale, im = part[1] * scale;  // their squares stay in range
      const Reals inverse_norm = 1 / multiply_add(re, re, im * im);
      return Numbers(re * inverse_norm * scale, -im * inverse_norm * scale);
    } else {
      return Numbers(1 / part[0]);
    }
  }

 private:
  static constexpr Integer<Real> AllButSign = std::numeric_limits<Integer<Real>>::max();
  static constexpr Integer<Real> ExponentUnit = Integer<Real>{1}
                                                << (std::numeric_limits<Real>::digits - 1);
  static constexpr Integer<Real> ExponentBits = AllButSign & -ExponentUnit;

  static INLINE Mask without_sign(Reals x) { return (Mask)x & AllButSign; }
  static INLINE Mask exponent(Reals x) { return (Mask)x & ExponentBits; }
};

// Returns the bits of max(|re|, |im|) as integers. Unlike `magnitude`, it cannot overflow.
template <class Z, class R = Numbers<typename Z::Real, 1>>
INLINE auto largest_part(Z z) {
  return maximum(R(z.part[0]).magnitude(), R(z.part[Z::Parts - 1]).magnitude());
}

// These two move neighbouring numbers between memory, where complex parts alternate, and lanes.
// Given a count, they touch only that many numbers.
template <class Z, class Real = typename Z::Real>
INLINE Z load_numbers(const Real* from, auto... count) {
  const auto get = [=](int e) INLINE_LAMBDA {
    if constexpr (sizeof...(count)) {
      return load_first(from + e, count * Z::Parts - e...);
    } else {
      return load<Real>(from + e);
    }
  };
  if constexpr (Z::IsComplex) {
    const auto low = get(0), high = get(Z::Lanes);
    return Z(shuffle(low, high, [](int lane) { return 2 * lane; }),
             shuffle(low, high, [](int lane) { return 2 * lane + 1; }));
  } else {
    return Z(get(0));
  }
}

template <class Z>
INLINE void store_numbers(typename Z::Real* to, Z z, auto... count) {
  const auto put = [=](int e, auto v) INLINE_LAMBDA {
    if constexpr (sizeof...(count)) {
      store_first(to + e, v, count * Z::Parts - e...);
    } else {
      store(to + e, v);
    }
  };
  if constexpr (Z::IsComplex) {
    constexpr int W = Z::Lanes;
    const auto re = z.part[0], im = z.part[1];
    put(0, shuffle(re, im, [](int lane) { return lane / 2 + lane % 2 * W; }));
    put(W, shuffle(re, im, [](int lane) { return (W + lane) / 2 + lane % 2 * W; }));
  } else {
    put(0, z.part[0]);
  }
}

// One real of a vector in memory, whose lane is known only at run time.
template <class Z>
INLINE auto& lane_of(Z& z, int part, int lane) {
  return reinterpret_cast<typename Z::Real*>(&z.part[part])[lane];
}

template <class Z>
INLINE void swap_lanes(Z& a, int a_lane, Z& b, int b_lane) {
  for (int p = 0; p < Z::Parts; p++) {
    const auto first = lane_of(a, p, a_lane), second = lane_of(b, p, b_lane);
    lane_of(a, p, a_lane) = second;
    lane_of(b, p, b_lane) = first;
  }
}

// Views an array of Numbers as its vectors, in the order of a dense matrix's reals in memory.
template <class Z>
INLINE auto vectors_of(Z* numbers) {
  return [vectors = reinterpret_cast<typename Z::Reals*>(numbers)](Index e) -> auto& {
    return vectors[e];
  };
}

}  // namespace cuinv::CUINV_ISA
