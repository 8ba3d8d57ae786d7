// The live allocations of global and pinned memory.
#pragma once

#include <map>
#include <mutex>

#include "warp.hpp"

constexpr int kPinned = -1;  // in place of a device: host memory that every device can reach

// core.py mirrors this record.
struct Allocation {
  u64 start, size;
  char* bytes;  // where the contents really are
  int device;

  bool holds(u64 address, u64 length) const {
    return address - start < size && length <= size - (address - start);
  }
};

// Other threads allocate and free while a kernel runs, hence the lock.
class AllocationTable {
 public:
  void insert(const Allocation& allocation) {
    std::lock_guard lock(mutex_);
    by_start_[allocation.start] = allocation;
  }

  void erase(u64 start) {
    std::lock_guard lock(mutex_);
    by_start_.erase(start);
  }

  // The allocation that holds `address`, or an empty one.
  Allocation find(u64 address) const {
    std::lock_guard lock(mutex_);
    auto after = by_start_.upper_bound(address);
    if (after == by_start_.begin()) return {};
    const Allocation& candidate = (--after)->second;
    return candidate.holds(address, 1) ? candidate : Allocation{};
  }

 private:
  mutable std::mutex mutex_;
  std::map<u64, Allocation> by_start_;
};
