// PTX's types under their own names, and how their values lie in registers.
#pragma once

#include "warp.hpp"

using pred = bool;
using b8 = u8;
using b16 = u16;
using b32 = u32;
using b64 = u64;
using f32 = float;
using f64 = double;

template <class To, class From>
constexpr To bit_cast(From value) {
  return __builtin_bit_cast(To, value);
}

// The half-precision types compute in f64 and round when they are stored.
struct f16 {
  u16 bits;

  f16() = default;
  f16(f64 value) : bits(value != value ? 0x7fff : bit_cast<u16>(_Float16(value))) {}
  operator f64() const { return f32(bit_cast<_Float16>(bits)); }
};

struct bf16 {
  u16 bits;

  bf16() = default;
  bf16(f64 value) : bits(value != value ? 0x7fff : round_to_even(round_to_odd(value))) {}
  operator f64() const { return bit_cast<f32>(u32(bits) << 16); }

 private:
  // The way through f32 rounds twice, which is harmless if the first rounding is to odd.
  static u32 round_to_odd(f64 value) {
    const f32 nearest = value;
    if (nearest == value) return bit_cast<u32>(nearest);
    const bool overshot = __builtin_fabs(nearest) > __builtin_fabs(value);
    return (bit_cast<u32>(nearest) - overshot) | 1;
  }
  static u16 round_to_even(u32 single) { return (single + 0x7fff + (single >> 16 & 1)) >> 16; }
};

template <class T>
constexpr u32 kBits = 8 * sizeof(T);
template <class T>
constexpr bool kIsHalf = __is_same(T, f16) || __is_same(T, bf16);
template <class T>
constexpr bool kIsFloat = kIsHalf<T> || __is_same(T, f32) || __is_same(T, f64);

// The limits of the integer types.
template <class T>
constexpr bool kIsSigned = T(-1) < 0;
template <class T>
constexpr s128 kMax = (s128(1) << (kBits<T> - kIsSigned<T>)) - 1;
template <class T>
constexpr s128 kMin = kIsSigned<T> ? -kMax<T> - 1 : 0;

template <class T>
T from_register(u64 bits) {
  if constexpr (__is_same(T, pred))
    return bits & 1;
  else if constexpr (kIsHalf<T>)
    return bit_cast<T>(u16(bits));
  else if constexpr (__is_same(T, f32))
    return bit_cast<T>(u32(bits));
  else if constexpr (__is_same(T, f64))
    return bit_cast<T>(bits);
  else
    return T(bits);
}

// Signed integers are sign-extended, as PTX requires when the register is wider than the type.
template <class T>
u64 to_register(T value) {
  if constexpr (kIsHalf<T>)
    return value.bits;
  else if constexpr (__is_same(T, f32))
    return bit_cast<u32>(value);
  else if constexpr (__is_same(T, f64))
    return bit_cast<u64>(value);
  else
    return value;
}
