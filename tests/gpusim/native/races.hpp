// Finds races in shared memory. Two accesses to a byte race if they come from different threads,
// one of them writes, and no barrier that covers both threads lies between them. The checker judges
// by barriers, not by outcomes, so it does not depend on the order in which warps happen to run.
#pragma once

#include <cstring>
#include <vector>

#include "fault.hpp"

class RaceChecker {
 public:
  explicit RaceChecker(u64 shared_bytes) : history_(shared_bytes) {}

  void sync_block() { block_synced_ = ++now_; }
  void sync_warp(int warp) { warp_synced_[warp] = ++now_; }

  void read(int thread, u64 address, u64 length) {
    update(address, length, [&](History& byte, u64 at) {
      check_against_write(byte, thread, at);
      const Access last = byte.read;
      const bool in_block = last.time >= block_synced_;
      byte.read = {now_, u16(thread), in_block && by_other_lane(last, thread),
                   in_block && by_other_warp(last, thread)};
    });
  }

  // Storing the value that is already there is harmless to earlier accesses. This lets several
  // threads raise the same flag.
  void write(int thread, u64 address, u64 length, bool changes_value) {
    update(address, length, [&](History& byte, u64 at) {
      if (changes_value) {
        check_against_write(byte, thread, at);
        if (unordered(byte.read, thread)) {
          fail(thread, "shared-memory race at byte %lu with an earlier read", at);
        }
      }
      byte.write = {now_, u16(thread), false, false};
    });
  }

 private:
  // The latest access, and whether it stands for unsynchronised ones by other threads too.
  struct Access {
    u32 time;
    u16 thread;
    bool many_lanes, many_warps;
  };
  struct History {
    Access write, read;
  };

  bool by_other_warp(Access access, int thread) const {
    return access.many_warps || access.thread / kWarpSize != thread / kWarpSize;
  }

  bool by_other_lane(Access access, int thread) const {
    return access.time >= warp_synced_[thread / kWarpSize] &&
           (access.many_lanes || access.thread != thread);
  }

  bool unordered(Access access, int thread) const {
    return access.time >= block_synced_ &&
           (by_other_warp(access, thread) || by_other_lane(access, thread));
  }

  void check_against_write(const History& byte, int thread, u64 at) const {
    if (unordered(byte.write, thread)) {
      fail(thread, "shared-memory race at byte %lu with a write by thread %d", at,
           byte.write.thread);
    }
  }

  // Applies `step` to each byte. Neighbours nearly always share a history, and so the outcome.
  template <class Step>
  void update(u64 address, u64 length, Step step) {
    for (u64 at = address, end = address + length; at < end;) {
      const History before = history_[at];
      History after = before;
      step(after, at);
      do {
        history_[at++] = after;
      } while (at < end && !memcmp(&history_[at], &before, sizeof before));
    }
  }

  std::vector<History> history_;
  u32 now_ = 0;  // advances at every barrier
  u32 block_synced_ = 0;
  u32 warp_synced_[1024 / kWarpSize] = {};
};
