// Repeats the allocations and launches of a recorded call, on other arrays of the same layouts.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <optional>
#include <stdexcept>
#include <tuple>
#include <vector>

#include "python/calls.hpp"
#include "python/plan.hpp"
#include "python/readers.hpp"

namespace cuinv {

nb::list as_list(const auto& items) {
  nb::list list;
  for (const auto& item : items) list.append(item);
  return list;
}

// The arrays of one call: its arguments, then what it allocates. A place is an index among them.
struct Values {
  static constexpr size_t Capacity = 32;

  void add(nb::object array, std::uintptr_t address) {
    arrays[count] = std::move(array);
    addresses[count++] = address;
  }

  nb::list list() const { return as_list(std::span(arrays, count)); }

  nb::object arrays[Capacity];
  std::uintptr_t addresses[Capacity];
  size_t count = 0;
};

class Replay {
 public:
  using Places = std::vector<size_t>;
  using Returned = std::vector<std::optional<size_t>>;  // an empty place gives None
  // A function that allocates an array, and how to find its address. Or else False, and the bytes
  // of host memory for an array that only the launches see; with no bytes, its address is null.
  // Readers live for ever.
  using Allocation = std::tuple<nb::object, const Reader*, size_t>;
  // A Launch of tasks.py, the places of its arrays, its scalars, and whether a failure must raise.
  using Step = std::tuple<nb::callable, Places, std::vector<double>, bool>;

  // A launch that is no Plan is given what `context` returns. `finish` is given a tuple of the
  // `returned` arrays; without it there is one, which is the result.
  Replay(size_t given, std::vector<Allocation> allocations, std::vector<Step> steps,
         Returned returned, nb::object context, nb::object guard, nb::object finish)
      : allocations_(std::move(allocations)),
        steps_(std::move(steps)),
        returned_(std::move(returned)),
        context_(std::move(context)),
        guard_(std::move(guard)),
        finish_(std::move(finish)) {
    const size_t count = given + allocations_.size();
    bool is_sound = count <= Values::Capacity && !returned_.empty();
    for (const auto place : returned_) is_sound &= place < count;
    for (const auto& [allocate, reader, bytes] : allocations_) scratch_bytes_ += aligned(bytes);
    for (const auto& [launch, places, scalars, checks] : steps_) {
      is_sound &= places.size() <= Values::Capacity;
      for (size_t place : places) is_sound &= place < count;
      plans_.push_back(nb::isinstance<Plan>(launch) ? nb::cast<const Plan*>(launch) : nullptr);
      needs_context_ |= !plans_.back();
    }
    if (!is_sound) throw std::invalid_argument("a place is out of range");
  }

  // Returns None if Python must make the call after all. That happens if an error must be raised,
  // if there is no context, or if the guard refuses the arguments and their addresses.
  nb::object run(Values& values) const {
    const nb::object context = needs_context_ ? call(context_) : nb::object();
    if (context.is_none()) return context;
    if (!guard_.is_none() &&
        !is_true(call(guard_, values.list(), as_list(std::span(values.addresses, values.count))))) {
      return nb::none();
    }
    const std::unique_ptr<std::byte[]> scratch(scratch_bytes_ ? new std::byte[scratch_bytes_]
                                                              : nullptr);
    auto unused = reinterpret_cast<std::uintptr_t>(scratch.get());
    for (const auto& [allocate, reader, bytes] : allocations_) {
      if (allocate.ptr() == Py_False) {
        values.add(nb::none(), bytes ? unused : 0);
        unused += aligned(bytes);
      } else {
        const nb::object array = call(allocate);
        values.add(array, reader->address(array));
      }
    }
    for (size_t i = 0; i < steps_.size(); i++) {
      const auto& [launch, places, scalars, checks] = steps_[i];
      std::uintptr_t addresses[Values::Capacity];
      for (size_t j = 0; j < places.size(); j++) addresses[j] = values.addresses[places[j]];
      const std::span chosen(addresses, places.size());
      const bool failed = plans_[i] ? plans_[i]->run(chosen, scalars.data())
                                    : is_true(call(launch, as_list(chosen), context));
      if (failed && checks) return nb::none();
    }

    const auto result = [&](size_t i) {
      return returned_[i] ? values.arrays[*returned_[i]] : nb::none();
    };
    if (finish_.is_none()) return result(0);
    const nb::object results = checked(PyTuple_New(returned_.size()));
    for (size_t i = 0; i < returned_.size(); i++) {
      PyTuple_SET_ITEM(results.ptr(), i, result(i).release().ptr());
    }
    return call(finish_, results);
  }

 private:
  static size_t aligned(size_t bytes) { return (bytes + 15) / 16 * 16; }

  const std::vector<Allocation> allocations_;
  const std::vector<Step> steps_;
  const Returned returned_;
  const nb::object context_, guard_, finish_;
  std::vector<const Plan*> plans_;
  size_t scratch_bytes_ = 0;
  bool needs_context_ = false;
};

}  // namespace cuinv
