// What one memory instruction of a warp costs.
#pragma once

#include <algorithm>

#include "warp.hpp"

// The distinct 32-byte sectors of global memory that the lanes touch.
inline int count_sectors(const Row& addresses, LaneMask lanes) {
  constexpr u64 kSectorBytes = 32;
  u64 sectors[kWarpSize];
  int count = 0;
  for (int lane : Lanes{lanes}) {
    const u64 sector = addresses[lane] / kSectorBytes;
    if (count && sectors[count - 1] == sector) continue;  // the usual case, without a search
    if (std::find(sectors, sectors + count, sector) == sectors + count) sectors[count++] = sector;
  }
  return count;
}

// The extra passes that shared memory needs. In a pass, each bank delivers one word to any number
// of lanes. Accesses of 8 and 16 bytes are served by half and quarter warps.
inline int count_bank_conflicts(const Row& addresses, LaneMask lanes, u64 length) {
  constexpr u64 kBanks = 32, kWordBytes = 4;
  const int group_size = kBanks * kWordBytes / std::max(length, kWordBytes);
  int conflicts = 0;
  for (int first = 0; first < kWarpSize; first += group_size) {
    const LaneMask group = kAllLanes >> (kWarpSize - group_size) << first;
    u32 words[kBanks][kWarpSize];
    u8 depth[kBanks] = {};
    int passes = 1;
    for (int lane : Lanes{lanes & group}) {
      const u32 word = addresses[lane] / kWordBytes, bank = word % kBanks;
      u32* const end = words[bank] + depth[bank];
      if (std::find(words[bank], end, word) != end) continue;
      *end = word;
      passes = std::max<int>(passes, ++depth[bank]);
    }
    conflicts += passes - 1;
  }
  return conflicts;
}
