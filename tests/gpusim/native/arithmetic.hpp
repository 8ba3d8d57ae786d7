// What each PTX instruction computes in one lane. `mul.wide.s32` is `mul_wide<s32>`: modifiers join
// the name, and types become template arguments. To add an instruction, add its function here.
// Rounding modes and `.ftz` are applied by handler.hpp, and signed overflow wraps (-fwrapv).
#pragma once

#include "types.hpp"

namespace ptx {

// One line for each instruction reads better here than the usual layout.
// clang-format off

// Moves

template <class T> T mov(T a) { return a; }
template <class T> T selp(T a, T b, pred first) { return first ? a : b; }

// `mov` from a vector, lowest part first.
template <class T> T pack2(u64 low, u64 high) {
  constexpr u32 half = kBits<T> / 2;
  return (low & ((1ul << half) - 1)) | high << half;
}
template <class T> T pack4(u64 a, u64 b, u64 c, u64 d) {
  if constexpr (sizeof(T) == 8) return pack2<T>(pack2<u32>(a, b), pack2<u32>(c, d));
  else return pack2<T>(pack2<u16>(a, b), pack2<u16>(c, d));
}

// Arithmetic on integers and floats alike

template <class T> T add(T a, T b) { return a + b; }
template <class T> T sub(T a, T b) { return a - b; }
template <class T> T neg(T a) { return -a; }

template <class T> T abs(T a) {
  if constexpr (kIsFloat<T>) return __builtin_fabs(a);
  else return a < 0 ? -a : a;
}

// Integer division never traps on a GPU, whether by zero or of the lowest value by -1.
template <class T> T div(T a, T b) {
  if constexpr (kIsFloat<T>) return a / b;
  else return b == 0 ? T(-1) : kIsSigned<T> && b == T(-1) ? -a : a / b;
}

template <class T> bool sign_bit(T a) { return to_register(a) >> (kBits<T> - 1); }

// A NaN loses to any number, and -0 is less than +0.
template <class T> T min(T a, T b) {
  if constexpr (kIsFloat<T>) return a != a || b < a || (a == b && sign_bit(b)) ? b : a;
  else return b < a ? b : a;
}
template <class T> T max(T a, T b) {
  if constexpr (kIsFloat<T>) return a != a || b > a || (a == b && sign_bit(a)) ? b : a;
  else return b > a ? b : a;
}

// Floating point. The `.approx` forms are as accurate as the others.

template <class T> T mul(T a, T b) { return a * b; }
template <class T> T rcp(T a) { return 1 / a; }
template <class T> T sqrt(T a) { return __builtin_sqrt(a); }
template <class T> T rsqrt(T a) { return 1 / __builtin_sqrt(a); }
template <class T> T ex2(T a) { return __builtin_exp2(a); }
template <class T> T lg2(T a) { return __builtin_log2(a); }
template <class T> T sin(T a) { return __builtin_sin(a); }
template <class T> T cos(T a) { return __builtin_cos(a); }
template <class T> T tanh(T a) { return __builtin_tanh(a); }
template <class T> T copysign(T sign, T magnitude) { return __builtin_copysign(magnitude, sign); }
template <class T> T min_NaN(T a, T b) { return a != a ? a : b != b ? b : min(a, b); }
template <class T> T max_NaN(T a, T b) { return a != a ? a : b != b ? b : max(a, b); }

template <class T> T fma(T a, T b, T c) {
  if constexpr (__is_same(T, f32)) return __builtin_fmaf(a, b, c);
  else return __builtin_fma(a, b, c);
}

// Integers

template <class T> T rem(T a, T b) {
  return b == 0 ? T(-1) : kIsSigned<T> && b == T(-1) ? 0 : a % b;
}
template <class T> T mul_lo(T a, T b) { return u64(a) * u64(b); }
template <class T> u64 mul_wide(T a, T b) { return u64(a) * u64(b); }
template <class T> T mul_hi(T a, T b) {
  if constexpr (sizeof(T) == 8) return u128(a) * u128(b) >> 64;
  else return mul_wide(a, b) >> kBits<T>;
}
template <class T> T mad_lo(T a, T b, T c) { return mul_lo(a, b) + c; }
template <class T> T mad_hi(T a, T b, T c) { return mul_hi(a, b) + c; }
template <class T> u64 mad_wide(T a, T b, u64 c) { return mul_wide(a, b) + c; }

// The dot product of the two halves of `a` with two bytes of `b`, plus `c`.
template <class A, class B> u32 dp2a_lo(A a, B b, u32 c) {
  const auto half = [](A value) { return kIsSigned<A> ? s64(s16(value)) : s64(u16(value)); };
  const auto byte = [](B value) { return kIsSigned<B> ? s64(s8(value)) : s64(u8(value)); };
  return half(a) * byte(b) + half(a >> 16) * byte(b >> 8) + c;
}
template <class A, class B> u32 dp2a_hi(A a, B b, u32 c) { return dp2a_lo<A, B>(a, b >> 16, c); }

// Bits. `and`, `or`, `xor` and `not` are keywords of C++, hence the prefix.

template <class T> T bit_and(T a, T b) { return a & b; }
template <class T> T bit_or(T a, T b) { return a | b; }
template <class T> T bit_xor(T a, T b) { return a ^ b; }
template <class T> T bit_not(T a) { return a ^ T(-1); }
template <class T> u32 popc(T a) { return __builtin_popcountl(a); }
template <class T> u32 clz(T a) { return a ? __builtin_clzl(a) - (64 - kBits<T>) : kBits<T>; }

// Unlike C++, PTX defines shifts by the width or more.
template <class T> T shl(T a, u32 count) { return count < kBits<T> ? a << count : 0; }
template <class T> T shr(T a, u32 count) { return count < kBits<T> ? a >> count : a < 0 ? -1 : 0; }

// Funnel shifts
template <class T> T shf_l_clamp(T low, T high, u32 count) {
  return pack2<u64>(low, high) << min(count, 32u) >> 32;
}
template <class T> T shf_r_clamp(T low, T high, u32 count) {
  return pack2<u64>(low, high) >> min(count, 32u);
}
template <class T> T shf_l_wrap(T low, T high, u32 count) {
  return shf_l_clamp(low, high, count % 32);
}
template <class T> T shf_r_wrap(T low, T high, u32 count) {
  return shf_r_clamp(low, high, count % 32);
}

template <class T> T brev(T a) {
  T reversed = 0;
  for (u32 bit = 0; bit < kBits<T>; bit++) reversed = reversed << 1 | (a >> bit & 1);
  return reversed;
}

// The position of the highest bit that differs from the sign, or -1.
template <class T> u32 bfind(T a) { return 63 - clz<u64>(a < 0 ? ~a : a); }
template <class T> u32 bfind_shiftamt(T a) {
  return bfind(a) == ~0u ? ~0u : kBits<T> - 1 - bfind(a);
}

// Extract and insert a bit field.
template <class T> T bfe(T a, u8 position, u8 length) {
  const u32 above = kBits<T> - min<u32>(length, kBits<T>);
  return shr(shl(shr(a, position), above), above);
}
template <class T> T bfi(T field, T base, u8 position, u8 length) {
  const T mask = shl<T>(shl<T>(1, length) - 1, position);
  return (base & ~mask) | (shl(field, position) & mask);
}

// Each nibble of `selectors` picks one of eight bytes; its top bit asks for that byte's sign.
template <class T> T prmt(T low, T high, u32 selectors) {
  T result = 0;
  for (int position = 0; position < 4; position++, selectors >>= 4) {
    const s8 byte = pack2<u64>(low, high) >> 8 * (selectors & 7);
    result |= T(u8(selectors & 8 ? byte >> 7 : byte)) << 8 * position;
  }
  return result;
}

// Operations that only atomics have; `old` is the value in memory.

template <class T> T exch(T /*old*/, T value) { return value; }
template <class T> T cas(T old, T expected, T value) { return old == expected ? value : old; }
template <class T> T inc(T old, T limit) { return old >= limit ? 0 : old + 1; }
template <class T> T dec(T old, T limit) { return old == 0 || old > limit ? limit : old - 1; }

// Comparisons. Those that end in `u` also hold if an operand is NaN.

template <class T> pred setp_eq(T a, T b) { return a == b; }
template <class T> pred setp_ne(T a, T b) { return a < b || a > b; }
template <class T> pred setp_lt(T a, T b) { return a < b; }
template <class T> pred setp_le(T a, T b) { return a <= b; }
template <class T> pred setp_gt(T a, T b) { return a > b; }
template <class T> pred setp_ge(T a, T b) { return a >= b; }
template <class T> pred setp_lo(T a, T b) { return a < b; }
template <class T> pred setp_ls(T a, T b) { return a <= b; }
template <class T> pred setp_hi(T a, T b) { return a > b; }
template <class T> pred setp_hs(T a, T b) { return a >= b; }
template <class T> pred setp_equ(T a, T b) { return !(a < b || a > b); }
template <class T> pred setp_neu(T a, T b) { return !(a == b); }
template <class T> pred setp_ltu(T a, T b) { return !(a >= b); }
template <class T> pred setp_leu(T a, T b) { return !(a > b); }
template <class T> pred setp_gtu(T a, T b) { return !(a <= b); }
template <class T> pred setp_geu(T a, T b) { return !(a < b); }
template <class T> pred setp_num(T a, T b) { return a == a && b == b; }
template <class T> pred setp_nan(T a, T b) { return a != a || b != b; }

// `setp` with a Boolean operation, as in `setp.lt.and.f32`.
template <auto compare, auto combine, class T> pred setp_combined(T a, T b, pred c) {
  return combine(compare(a, b), c);
}

// `set` stores the outcome of a comparison as 1.0 in a float, and as all ones in an integer.
template <auto compare, class To, class From> To set(From a, From b) {
  return compare(a, b) ? To(kIsFloat<To> ? 1 : -1) : To(0);
}

template <class T> pred testp_finite(T a) { return __builtin_isfinite(a); }
template <class T> pred testp_infinite(T a) { return __builtin_isinf(a); }
template <class T> pred testp_number(T a) { return a == a; }
template <class T> pred testp_notanumber(T a) { return a != a; }

// Conversions

template <class To, class From> To cvt(From a) {
  if constexpr (kIsHalf<From>) return f64(a);
  else return a;
}

// Clamps a float to [0, 1], with NaN going to 0, and an integer to the range of its new type.
template <class To, class From> To cvt_sat(From a) {
  if constexpr (kIsFloat<To>) return a > 0 ? min<f64>(a, 1) : 0;
  else return max(kMin<To>, min<s128>(a, kMax<To>));
}

// Stores a float that has been rounded to a whole number. Integers saturate.
template <class To, class From> To from_whole(f64 whole) {
  if constexpr (kIsFloat<To>) return whole;
  else if (whole != whole) return sizeof(To) == 8 || sizeof(From) == 8 ? 1ul << (kBits<To> - 1) : 0;
  else if (whole >= f64(kMax<To>)) return To(kMax<To>);
  else if (whole <= f64(kMin<To>)) return To(kMin<To>);
  else return whole;
}
template <class To, class From> To cvt_rni(From a) {
  return from_whole<To, From>(__builtin_rint(a));
}
template <class To, class From> To cvt_rzi(From a) {
  return from_whole<To, From>(__builtin_trunc(a));
}
template <class To, class From> To cvt_rmi(From a) {
  return from_whole<To, From>(__builtin_floor(a));
}
template <class To, class From> To cvt_rpi(From a) {
  return from_whole<To, From>(__builtin_ceil(a));
}

// clang-format on

}  // namespace ptx
