// The vocabulary shared by the interpreter and the instruction handlers. Every handler compiles
// this file, so it includes nothing: the standard headers would double the cost of a cold start.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long;
using u128 = unsigned __int128;
using s8 = signed char;
using s16 = short;
using s32 = int;
using s64 = long;
using s128 = __int128;

constexpr int kWarpSize = 32;

// What fills anything uninitialised or undefined. It is a NaN in every floating-point format.
constexpr u64 kPoison = ~0ul;

// Bit i stands for lane i.
using LaneMask = u32;
constexpr LaneMask kAllLanes = ~0u;

constexpr LaneMask lane_bit(int lane) { return 1u << lane; }
constexpr bool has_lane(LaneMask mask, int lane) { return mask >> lane & 1; }
constexpr int first_lane(LaneMask mask) { return __builtin_ctz(mask); }

// The lanes of a mask as a range: `for (int lane : Lanes{mask})`.
struct Lanes {
  LaneMask mask;

  Lanes begin() const { return *this; }
  Lanes end() const { return {0}; }
  int operator*() const { return first_lane(mask); }
  void operator++() { mask &= mask - 1; }
  bool operator!=(Lanes other) const { return mask != other.mask; }
};

// One register, or one constant, across a warp. Bits above the register's width are unspecified.
using Row = u64[kWarpSize];

// The lanes in which a predicate holds.
inline LaneMask true_lanes(const Row& predicate) {
  LaneMask mask = 0;
  for (int lane = 0; lane < kWarpSize; lane++) mask |= LaneMask(predicate[lane] & 1) << lane;
  return mask;
}

// The operands of an instruction, in the order in which PTX writes them.
struct Operands {
  Row* registers;
  const int* rows;

  Row& operator[](int position) const { return registers[rows[position]]; }
};

// Executes one instruction in the given lanes.
using Handler = void (*)(Operands, LaneMask);
