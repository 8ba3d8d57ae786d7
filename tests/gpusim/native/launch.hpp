// What Python hands to the interpreter, and what it gets back. core.py mirrors these records.
#pragma once

#include "warp.hpp"

enum class Kind : int {
  kCompute,     // runs `handler`
  kCollective,  // waits for the member mask, then runs `handler`
  kSyncWarp,
  kBarrier,
  kBranch,
  kExit,
  kTrap,
  kLoad,
  kStore,
  kAtomic,
};

// The top byte of a generic address is its space, so a global address is also a generic one.
enum class Space : int { kGlobal, kShared, kLocal, kParam, kGeneric };
constexpr int kSpaceShift = 56;

constexpr int kMaxOperands = 8;
constexpr int kUnguarded = -1;

// Registers and constants are named by the index of their row.
struct Instruction {
  Kind kind;
  int guard;  // the predicate, or kUnguarded
  Handler handler;
  bool guard_negated;
  int operands[kMaxOperands];
  int members;  // the member mask of a collective
  int target;   // where a branch goes

  // A memory access moves `count` elements of `width` bytes at `base` + `offset`.
  Space space;
  int base;
  s64 offset;
  int width;
  int count;
  bool sign_extends;
};

struct Constant {
  int row;
  u64 value;
};

struct Program {
  const Instruction* instructions;
  const Constant* constants;
  int constant_count;
  int row_count;
};

struct Dim3 {
  u64 x, y, z;

  u64 volume() const { return x * y * z; }
  Dim3 coordinates(u64 index) const { return {index % x, index / x % y, index / x / y}; }
};

struct Launch {
  Program program;
  Dim3 grid, block;
  char* params;
  u64 param_bytes, shared_bytes, local_bytes;
  int device;
  bool reverse, check_races;
  u64 budget;
  u64* visits;  // unless null, counts the warps that reach each instruction
};

struct Counters {
  u64 warp_instructions, thread_instructions;
  u64 load_sectors, store_sectors;
  u64 shared_requests, bank_conflicts;
};

struct Fault {
  u64 block;
  int thread;
  int pc;
  char message[200];
};
