// float16 and bfloat16, converted a vector at a time. Rounding is to nearest, ties to even.
#pragma once

#include <cstdint>

#include "simd.hpp"

namespace cuinv::CUINV_ISA {

using Halves = Vector<std::uint16_t, VectorBytes / 2>;
using Words = Vector<std::uint32_t>;

struct Float16 {
  static constexpr float Overflow = 65520;  // the least magnitude that rounds to infinity

  static INLINE Vector<float> widen(Halves halves) {
#if defined(__AVX512F__)
    return _mm512_maskz_cvtph_ps(0xffff, (__m256i)halves);
#elif defined(__AVX2__)
    return _mm256_cvtph_ps((__m128i)halves);
#else
    const Words bits = __builtin_convertvector(halves, Words), size = bits & 0x7fff;
    const auto subnormal = __builtin_convertvector((Integers<float>)size, Vector<float>) * 0x1p-24f;
    const Words normal = (size << 13) + ((127 - 15) << 23), special = size << 13 | 0x7f800000;
    const Words wide = size < 0x400 ? (Words)subnormal : size < 0x7c00 ? normal : special;
    return (Vector<float>)(wide | (bits & 0x8000) << 16);
#endif
  }

  static INLINE Halves narrow(Vector<float> x) {
#if defined(__AVX512F__)
    return (Halves)_mm512_maskz_cvtps_ph(0xffff, x, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__AVX2__)
    return (Halves)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
#else
    const Words bits = (Words)x, size = bits & 0x7fffffff;
    const auto magnitude = (Vector<float>)size;
    // Beside 0.5, a float's last bit is worth float16's smallest subnormal.
    const Words subnormal = (Words)(magnitude + 0.5f) - (Words)broadcast(0.5f);
    const Words normal = (size - ((127 - 15) << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    const Words special = x == x ? Words{} + 0x7c00 : Words{} + 0x7e00;
    const Words half = magnitude < 0x1p-14f ? subnormal : magnitude < Overflow ? normal : special;
    return __builtin_convertvector(half | (bits >> 16 & 0x8000), Halves);
#endif
  }
};

struct BFloat16 {
  static constexpr float Overflow = 0x1.ffp127f;

  static INLINE Vector<float> widen(Halves halves) {
    return (Vector<float>)(__builtin_convertvector(halves, Words) << 16);
  }

  static INLINE Halves narrow(Vector<float> x) {
    const Words bits = (Words)x, rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return __builtin_convertvector(x == x ? rounded : Words{} + 0x7fc0, Halves);
  }
};

}  // namespace cuinv::CUINV_ISA
