// Loads, stores and atomics: the address spaces of a launch, with every access checked and counted.
#pragma once

#include <cstring>
#include <type_traits>
#include <vector>

#include "allocations.hpp"
#include "fault.hpp"
#include "races.hpp"
#include "traffic.hpp"

class Memory {
 public:
  Memory(const Launch& launch, const AllocationTable& allocations, RaceChecker& races,
         Counters& counters)
      : launch_(launch), allocations_(allocations), races_(races), counters_(counters) {}

  void start_block() {
    races_.start_block();
    shared_.assign(launch_.shared_bytes, char(kPoison));
    local_.assign(launch_.block.volume() * launch_.local_bytes, char(kPoison));
  }

  void execute(const Instruction& instruction, Row* registers, int warp, LaneMask lanes) {
    switch (instruction.width) {
      case 1:
        return execute_as<u8>(instruction, registers, warp, lanes);
      case 2:
        return execute_as<u16>(instruction, registers, warp, lanes);
      case 4:
        return execute_as<u32>(instruction, registers, warp, lanes);
      default:
        return execute_as<u64>(instruction, registers, warp, lanes);
    }
  }

 private:
  struct Location {
    Space space;  // never generic
    u64 address;
  };

  template <class Element>
  void execute_as(const Instruction& instruction, Row* registers, int warp, LaneMask lanes) {
    const Operands operands{registers, instruction.operands};
    const u64 length = sizeof(Element) * instruction.count;
    Row addresses;
    LaneMask global_lanes = 0, shared_lanes = 0;

    for (int lane : Lanes{lanes}) {
      const int thread = warp * kWarpSize + lane;
      const Location location =
          locate(instruction.space, registers[instruction.base][lane] + instruction.offset);
      char* const bytes = resolve(location, length, thread);
      addresses[lane] = location.address;
      if (location.space == Space::kGlobal) global_lanes |= lane_bit(lane);
      if (location.space == Space::kShared) shared_lanes |= lane_bit(lane);

      const bool watched = location.space <= Space::kShared && launch_.check_races;
      if (instruction.kind == Kind::kLoad) {
        load<Element>(instruction, operands, lane, bytes);
        if (watched) races_.read(location.space, thread, location.address, length);
      } else if (instruction.kind == Kind::kStore) {
        const bool changed = store<Element>(instruction, operands, lane, bytes);
        if (watched) races_.write(location.space, thread, location.address, length, changed);
      } else {
        modify<Element>(instruction, operands, lane, bytes);
      }
    }

    (instruction.kind == Kind::kLoad ? counters_.load_sectors : counters_.store_sectors) +=
        count_sectors(addresses, global_lanes);
    if (shared_lanes) {
      counters_.shared_requests++;
      counters_.bank_conflicts += count_bank_conflicts(addresses, shared_lanes, length);
    }
  }

  template <class Element>
  static Element read(const char* bytes) {
    Element value;
    memcpy(&value, bytes, sizeof value);
    return value;
  }

  template <class Element>
  static void load(const Instruction& instruction, Operands operands, int lane, const char* bytes) {
    for (int i = 0; i < instruction.count; i++, bytes += sizeof(Element)) {
      const Element value = read<Element>(bytes);
      operands[i][lane] =
          instruction.sign_extends ? u64(std::make_signed_t<Element>(value)) : value;
    }
  }

  // Returns whether memory changed.
  template <class Element>
  static bool store(const Instruction& instruction, Operands operands, int lane, char* bytes) {
    bool changed = false;
    for (int i = 0; i < instruction.count; i++, bytes += sizeof(Element)) {
      const Element value = operands[i][lane];
      changed |= value != read<Element>(bytes);
      memcpy(bytes, &value, sizeof value);
    }
    return changed;
  }

  // The operands of an atomic are its result, then those of `scratch = operation(scratch, ...)`.
  template <class Element>
  static void modify(const Instruction& instruction, Operands operands, int lane, char* bytes) {
    const Element old = read<Element>(bytes);
    u64& scratch = operands[1][lane];
    scratch = old;
    instruction.handler({operands.registers, operands.rows + 1}, lane_bit(lane));
    memcpy(bytes, &scratch, sizeof(Element));
    operands[0][lane] = old;
  }

  static Location locate(Space space, u64 address) {
    if (space == Space::kShared) return {space, u32(address)};  // from a 32-bit register
    if (space != Space::kGeneric) return {space, address};
    const u64 window = address >> kSpaceShift;
    if (window >= u64(Space::kGeneric)) return {Space::kGlobal, address};  // a wild pointer
    return {Space(window), address - (window << kSpaceShift)};
  }

  [[gnu::always_inline]] char* resolve(Location location, u64 length, int thread) {
    const auto [space, address] = location;
    if (address & (length - 1)) reject("misaligned", location, length, thread);
    const auto fits = [=](u64 size) {
      return location.address < size && length <= size - location.address;
    };
    switch (space) {
      case Space::kShared:
        if (fits(launch_.shared_bytes)) return &shared_[address];
        break;
      case Space::kLocal:
        if (fits(launch_.local_bytes)) return &local_[thread * launch_.local_bytes + address];
        break;
      case Space::kParam:
        if (fits(launch_.param_bytes)) return launch_.params + address;
        break;
      default:
        if (!recent_.holds(address, length)) recent_ = find_allocation(address, thread);
        if (recent_.holds(address, length)) return recent_.bytes + (address - recent_.start);
    }
    reject("out-of-bounds", location, length, thread);
  }

  Allocation find_allocation(u64 address, int thread) const {
    const Allocation found = allocations_.find(address);
    if (found.size && found.device != kPinned && found.device != launch_.device) {
      fail(thread, "device %d accessed memory of device %d", launch_.device, found.device);
    }
    return found;
  }

  [[noreturn]] static void reject(const char* why, Location location, u64 length, int thread) {
    static const char* const kSpaceNames[] = {"global", "shared", "local", "param"};
    fail(thread, "%s %lu-byte %s access at %#lx", why, length, kSpaceNames[int(location.space)],
         location.address);
  }

  const Launch& launch_;
  const AllocationTable& allocations_;
  RaceChecker& races_;
  Counters& counters_;
  std::vector<char> shared_, local_;
  Allocation recent_{};  // saves most look-ups in the table
};
