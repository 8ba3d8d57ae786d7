// Repeats the allocations and launches of a recorded call, on other arrays of the same layouts.
#pragma once

#include <nanobind/nanobind.h>

#include <stdexcept>
#include <tuple>
#include <vector>

#include "python/calls.hpp"
#include "python/plan.hpp"
#include "python/readers.hpp"

namespace cuinv {

// The arrays of one call: its arguments, then what it allocates. A place is an index among them.
struct Values {
  static constexpr size_t Capacity = 32;

  void add(nb::object array, std::uintptr_t address) {
    arrays[count] = std::move(array);
    addresses[count++] = address;
  }

  nb::object arrays[Capacity];
  std::uintptr_t addresses[Capacity];
  size_t count = 0;
};

class Replay {
 public:
  using Places = std::vector<size_t>;
  // A function that allocates an array, and how to find its address. Readers live for ever.
  using Allocation = std::tuple<nb::callable, const Reader*>;
  // A Launch of tasks.py, the places of its arrays, its scalars, and whether a failure must raise.
  using Step = std::tuple<nb::callable, Places, std::vector<double>, bool>;

  // A launch that is no Plan is given what `context` returns. `finish` is given a tuple of the
  // `returned` arrays; without it there is one, which is the result.
  Replay(size_t given, std::vector<Allocation> allocations, std::vector<Step> steps,
         Places returned, nb::object context, nb::object finish)
      : allocations_(std::move(allocations)),
        steps_(std::move(steps)),
        returned_(std::move(returned)),
        context_(std::move(context)),
        finish_(std::move(finish)) {
    const size_t count = given + allocations_.size();
    bool is_sound = count <= Values::Capacity && !returned_.empty();
    for (size_t place : returned_) is_sound &= place < count;
    for (const auto& [launch, places, scalars, checks] : steps_) {
      is_sound &= places.size() <= Values::Capacity;
      for (size_t place : places) is_sound &= place < count;
      plans_.push_back(nb::isinstance<Plan>(launch) ? nb::cast<const Plan*>(launch) : nullptr);
      needs_context_ |= !plans_.back();
    }
    if (!is_sound) throw std::invalid_argument("a place is out of range");
  }

  // None if Python must make the call after all: to raise, or because there is no context.
  nb::object run(Values& values) const {
    const nb::object context = needs_context_ ? call(context_) : nb::object();
    if (context.is_none()) return context;
    for (const auto& [allocate, reader] : allocations_) {
      const nb::object array = call(allocate);
      values.add(array, reader->address(array));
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

    if (finish_.is_none()) return values.arrays[returned_[0]];
    const nb::object results = checked(PyTuple_New(returned_.size()));
    for (size_t i = 0; i < returned_.size(); i++) {
      PyTuple_SET_ITEM(results.ptr(), i, Py_NewRef(values.arrays[returned_[i]].ptr()));
    }
    return call(finish_, results);
  }

 private:
  static nb::list as_list(std::span<const std::uintptr_t> addresses) {
    nb::list list;
    for (const std::uintptr_t address : addresses) list.append(address);
    return list;
  }

  const std::vector<Allocation> allocations_;
  const std::vector<Step> steps_;
  const Places returned_;
  const nb::object context_, finish_;
  std::vector<const Plan*> plans_;
  bool needs_context_ = false;
};

}  // namespace cuinv
