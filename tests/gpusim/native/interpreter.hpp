// Control flow. Blocks run one after another, and within a block each warp runs alone up to the
// next barrier, all its converged lanes at a time.
#pragma once

#include <algorithm>
#include <climits>
#include <memory>
#include <vector>

#include "memory.hpp"

class Interpreter {
 public:
  Interpreter(const Launch& launch, const AllocationTable& allocations, Counters& counters)
      : launch_(launch), counters_(counters), memory_(launch, allocations, races_, counters) {
    for (int index = 0; index * u64(kWarpSize) < launch.block.volume(); index++) {
      warps_.emplace_back(index, launch.program);
    }
    if (launch.reverse) std::reverse(warps_.begin(), warps_.end());
  }

  // Throws a Fault if the kernel does something illegal.
  void run() {
    const u64 blocks = launch_.grid.volume();
    for (u64 i = 0; i < blocks; i++) {
      const u64 block = launch_.reverse ? blocks - 1 - i : i;
      try {
        run_block(block);
      } catch (Fault& fault) {
        fault.block = block;
        fault.pc = pc_;
        throw;
      }
    }
  }

 private:
  static constexpr int kNowhere = INT_MAX;

  struct Warp {
    Warp(int index, const Program& program) : index(index), registers(new Row[program.row_count]) {
      memset(registers.get(), char(kPoison), program.row_count * sizeof(Row));
      for (int i = 0; i < program.constant_count; i++) {
        std::fill_n(registers[program.constants[i].row], kWarpSize, program.constants[i].value);
      }
    }

    int thread(int lane) const { return index * kWarpSize + lane; }
    LaneMask ready() const { return live & ~at_barrier & ~parked; }

    void move(LaneMask lanes, int destination) {
      for (int lane : Lanes{lanes}) pc[lane] = destination;
    }

    LaneMask lanes_at(int place, LaneMask among) const {
      LaneMask found = 0;
      for (int lane : Lanes{among}) found |= LaneMask(pc[lane] == place) << lane;
      return found;
    }

    int lowest_pc(LaneMask among) const {
      int lowest = kNowhere;
      for (int lane : Lanes{among}) lowest = std::min(lowest, pc[lane]);
      return lowest;
    }

    int index;
    std::unique_ptr<Row[]> registers;
    int pc[kWarpSize] = {};
    LaneMask live = 0;        // have not exited
    LaneMask at_barrier = 0;  // wait for the rest of the block
    LaneMask parked = 0;      // wait at a collective for the rest of its member mask
  };

  void run_block(u64 block) {
    memory_.start_block();
    for (Warp& warp : warps_) start_warp(warp, block);
    do {
      races_.sync_block();
      barrier_pc_ = kNowhere;
      for (Warp& warp : warps_) run_to_barrier(warp);
    } while (barrier_pc_ != kNowhere);
  }

  // The first rows are the special registers, in the order of SPECIAL_REGISTERS in core.py.
  void start_warp(Warp& warp, u64 block) const {
    const Dim3 block_index = launch_.grid.coordinates(block);
    const int size = std::min<int>(kWarpSize, launch_.block.volume() - warp.thread(0));
    warp.live = kAllLanes >> (kWarpSize - size);
    warp.move(warp.live, 0);
    for (int lane : Lanes{warp.live}) {
      const Dim3 thread_index = launch_.block.coordinates(warp.thread(lane));
      int row = 0;
      for (const Dim3& vector : {thread_index, launch_.block, block_index, launch_.grid}) {
        for (u64 value : {vector.x, vector.y, vector.z}) warp.registers[row++][lane] = value;
      }
      warp.registers[row][lane] = lane;
    }
  }

  // The lanes that are furthest behind always go first, which makes diverged lanes meet again.
  void run_to_barrier(Warp& warp) {
    warp.at_barrier = 0;
    while (const LaneMask ready = warp.ready()) {
      pc_ = warp.lowest_pc(ready);
      const LaneMask active = warp.lanes_at(pc_, ready);
      run_converged(warp, active, warp.lowest_pc(ready & ~active));
    }
    if (warp.parked) {
      const int lane = first_lane(warp.parked);
      pc_ = warp.pc[lane];
      fail(warp.thread(lane), "deadlock: lanes in the member mask never arrive");
    }
  }

  // Runs the `active` lanes from pc_ until they split up, have to wait, or reach `rejoin`.
  void run_converged(Warp& warp, LaneMask active, int rejoin) {
    Row* const registers = warp.registers.get();
    while (pc_ < rejoin) {
      const Instruction& instruction = launch_.program.instructions[pc_];
      const bool collective =
          instruction.kind == Kind::kCollective || instruction.kind == Kind::kSyncWarp;
      if (collective) {
        active |= warp.lanes_at(pc_, warp.parked);
        warp.parked &= ~active;
      }
      const LaneMask lanes = active & enabled_lanes(instruction, registers);
      if (collective && !members_present(warp, registers[instruction.members], lanes)) {
        warp.parked |= active;
        break;
      }
      count_instruction(warp, lanes);
      if (!lanes) {
        pc_++;
        continue;
      }

      switch (instruction.kind) {
        case Kind::kCompute:
        case Kind::kCollective:
          instruction.handler({registers, instruction.operands}, lanes);
          break;
        case Kind::kLoad:
        case Kind::kStore:
        case Kind::kAtomic:
          memory_.execute(instruction, registers, warp.index, lanes);
          break;
        case Kind::kSyncWarp:
          races_.sync_warp(warp.index);
          break;
        case Kind::kBranch:
          if (lanes == active) {
            pc_ = instruction.target;
            continue;
          }
          warp.move(lanes, instruction.target);
          return warp.move(active & ~lanes, pc_ + 1);
        case Kind::kBarrier:
          arrive_at_barrier(warp, lanes);
          return warp.move(active, pc_ + 1);
        case Kind::kExit:
          warp.live &= ~lanes;
          warp.parked = 0;  // collectives do not wait for lanes that have exited
          return warp.move(active, pc_ + 1);
        case Kind::kTrap:
          fail(warp.thread(first_lane(lanes)), "trap or failed assertion");
      }
      pc_++;
    }
    warp.move(active, pc_);
  }

  static LaneMask enabled_lanes(const Instruction& instruction, const Row* registers) {
    if (instruction.guard == kUnguarded) return kAllLanes;
    const LaneMask holds = true_lanes(registers[instruction.guard]);
    return instruction.guard_negated ? ~holds : holds;
  }

  static bool members_present(const Warp& warp, const Row& members, LaneMask lanes) {
    LaneMask expected = 0;
    for (int lane : Lanes{lanes}) {
      if (!has_lane(members[lane], lane)) {
        fail(warp.thread(lane), "lane is not in its own member mask");
      }
      expected |= members[lane];
    }
    return !(expected & warp.live & ~lanes);
  }

  void arrive_at_barrier(Warp& warp, LaneMask lanes) {
    if (barrier_pc_ != kNowhere && barrier_pc_ != pc_) {
      fail(warp.thread(first_lane(lanes)), "threads wait at different barriers");
    }
    barrier_pc_ = pc_;
    warp.at_barrier |= lanes;
  }

  void count_instruction(const Warp& warp, LaneMask lanes) {
    if (++counters_.warp_instructions > launch_.budget) {
      fail(warp.thread(0), "instruction budget exhausted");
    }
    counters_.thread_instructions += __builtin_popcount(lanes);
    if (launch_.visits) launch_.visits[pc_]++;
  }

  const Launch& launch_;
  Counters& counters_;
  RaceChecker races_;
  Memory memory_;
  std::vector<Warp> warps_;  // in the order in which they run
  int pc_ = 0;
  int barrier_pc_ = kNowhere;
};
