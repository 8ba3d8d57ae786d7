// Turns the functions of arithmetic.hpp into handlers. handlers.py picks the template arguments.
#pragma once

#include "arithmetic.hpp"
#include "collectives.hpp"

template <bool ftz, class T>
T flush_subnormal(T value) {
  if constexpr (ftz && __is_same(T, f32)) {
    return __builtin_fabsf(value) < __FLT_MIN__ ? __builtin_copysignf(0, value) : value;
  } else if constexpr (ftz && __is_same(T, f64)) {
    return __builtin_fabs(value) < __DBL_MIN__ ? __builtin_copysign(0, value) : value;
  } else {
    return value;
  }
}

// Calls `function` on raw register contents, read as the types of its parameters.
template <bool ftz, class Result, class... Parameters, class... Bits>
u64 evaluate(Result (*function)(Parameters...), Bits... sources) {
  const Result result = function(flush_subnormal<ftz>(from_register<Parameters>(sources))...);
  return to_register(flush_subnormal<ftz>(result));
}

// Applies `function` in each lane to the operands at `positions`; operand 0 takes the result.
template <auto function, bool ftz, int... positions>
[[gnu::flatten]] void lanewise(Operands operands, LaneMask lanes) {
  Row& destination = operands[0];
  const auto run = [&](const auto*... sources) {
    if (lanes == kAllLanes) {
#pragma GCC ivdep  // rows coincide or are disjoint, so the loop vectorises
      for (int lane = 0; lane < kWarpSize; lane++) {
        destination[lane] = evaluate<ftz>(function, sources[lane]...);
      }
    } else {
      for (int lane : Lanes{lanes}) destination[lane] = evaluate<ftz>(function, sources[lane]...);
    }
  };
  run(operands[positions]...);
}

// `mov` to a vector: the last operand is split among the others, lowest part first.
template <class T, int parts>
void unpack(Operands operands, LaneMask lanes) {
  for (int lane : Lanes{lanes}) {
    const u64 whole = operands[parts][lane];
    for (int part = 0; part < parts; part++) {
      operands[part][lane] = whole >> part * kBits<T> / parts;
    }
  }
}

// PTX's directed roundings, as bits of the x86 control register MXCSR.
enum class Rounding : u32 { rm = 0x2000, rp = 0x4000, rz = 0x6000 };

template <Rounding rounding, Handler handler>
void rounded(Operands operands, LaneMask lanes) {
  const u32 control = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(control | u32(rounding));
  // If inlined, the arithmetic could be moved to either side of the change of mode.
  const volatile Handler opaque = handler;
  opaque(operands, lanes);
  __builtin_ia32_ldmxcsr(control);
}
