// Finds races in shared or global memory. Two accesses to a byte race if they come from different
// threads, one of them writes, and no barrier that covers both threads lies between them. None
// covers two blocks. The checker judges by barriers, not by outcomes, so it does not depend on the
// order in which warps happen to run.
#pragma once

#include <cstring>
#include <unordered_map>
#include <vector>

#include "fault.hpp"
#include "launch.hpp"

class RaceChecker {
 public:
  void start_block() { block_started_ = ++now_; }
  void sync_block() { block_synced_ = ++now_; }
  void sync_warp(int warp) { warp_synced_[warp] = ++now_; }

  void read(Space space, int thread, u64 address, u64 length) {
    update(space, address, length, [&](History& byte, u64 at) {
      check_against_write(space, byte, thread, at);
      const Access last = byte.read;
      const bool in_block = last.time >= block_synced_;
      byte.read = {now_, u16(thread), in_block && by_other_lane(last, thread),
                   in_block && by_other_warp(last, thread), by_other_block(space, last)};
    });
  }

  // Storing the value that is already there is harmless to earlier accesses. This lets several
  // threads raise the same flag.
  void write(Space space, int thread, u64 address, u64 length, bool changes_value) {
    update(space, address, length, [&](History& byte, u64 at) {
      if (changes_value) {
        check_against_write(space, byte, thread, at);
        if (unordered(space, byte.read, thread)) {
          fail(thread, "%s-memory race at byte %lu with an earlier read", name(space), at);
        }
      }
      byte.write = {now_, u16(thread), false, false, false};
    });
  }

 private:
  // The latest access, and whether it stands for unsynchronised ones by other threads too.
  struct Access {
    u32 time;  // 0 if there has been none
    u32 thread : 16, many_lanes : 1, many_warps : 1, many_blocks : 14;
  };
  struct History {
    Access write, read;
  };

  // The bytes of a word share a history, until one of the page's words is accessed in part.
  static constexpr u64 kPageBytes = 4096, kWordBytes = 4;
  using Page = std::vector<History>;

  static const char* name(Space space) { return space == Space::kGlobal ? "global" : "shared"; }

  // Each block has shared memory of its own.
  bool by_other_block(Space space, Access access) const {
    return space == Space::kGlobal &&
           (access.many_blocks || (access.time && access.time < block_started_));
  }

  bool by_other_warp(Access access, int thread) const {
    return access.many_warps || access.thread / kWarpSize != thread / kWarpSize;
  }

  bool by_other_lane(Access access, int thread) const {
    return access.time >= warp_synced_[thread / kWarpSize] &&
           (access.many_lanes || access.thread != thread);
  }

  bool unordered(Space space, Access access, int thread) const {
    return by_other_block(space, access) ||
           (access.time >= block_synced_ &&
            (by_other_warp(access, thread) || by_other_lane(access, thread)));
  }

  void check_against_write(Space space, const History& byte, int thread, u64 at) const {
    if (unordered(space, byte.write, thread)) {
      fail(thread, "%s-memory race at byte %lu with a write by thread %d%s", name(space), at,
           byte.write.thread, by_other_block(space, byte.write) ? " of another block" : "");
    }
  }

  // An access is aligned, so it lies within one page.
  template <class Step>
  void update(Space space, u64 address, u64 length, Step step) {
    Page& page = page_at(u64(space) << kSpaceShift | address / kPageBytes);
    if (length < kWordBytes && page.size() < kPageBytes) {
      Page bytes(kPageBytes);
      for (u64 i = 0; i < kPageBytes; i++) bytes[i] = page[i / kWordBytes];
      page.swap(bytes);
    }
    const u64 unit = page.size() < kPageBytes ? kWordBytes : 1;
    History* history = &page[address % kPageBytes / (unit > 1 ? kWordBytes : 1)];
    // Neighbours nearly always share a history, and so the outcome.
    for (u64 at = address, end = address + length; at < end;) {
      const History before = *history;
      History after = before;
      step(after, at);
      do {
        *history++ = after;
      } while ((at += unit) < end && !memcmp(history, &before, sizeof before));
    }
  }

  Page& page_at(u64 key) {
    if (!recent_ || key != recent_key_) {
      recent_ = &pages_.try_emplace(key, kPageBytes / kWordBytes).first->second;
      recent_key_ = key;
    }
    return *recent_;
  }

  std::unordered_map<u64, Page> pages_;
  Page* recent_ = nullptr;  // saves most look-ups
  u64 recent_key_ = 0;
  u32 now_ = 0;  // advances at every barrier
  u32 block_started_ = 0, block_synced_ = 0;
  u32 warp_synced_[1024 / kWarpSize] = {};
};
