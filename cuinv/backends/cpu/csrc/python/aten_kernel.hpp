// Kernels for torch's dispatcher, which stand in front of the Python kernels of patch_torch. They
// run without the GIL. See integrations/native.py.
#pragma once

#include <algorithm>
#include <array>
#include <stdexcept>
#include <tuple>
#include <utility>
#include <vector>

#include "python/libtorch.hpp"

namespace cuinv {

// Once it has an entry it must live for ever, and so must its Libtorch.
class AtenKernel {
 public:
  // How many tensors the operation takes, how many flags follow, and how many tensors it returns.
  using Counts = std::tuple<size_t, size_t, size_t>;
  // The address of the function that does without cuinv; that of the operation's `redispatch`; and
  // the keys that lead from there to Python.
  using Exits = std::tuple<std::uintptr_t, std::uintptr_t, Word>;

  AtenKernel(const Libtorch& torch, Counts counts, Exits exits)
      : torch_(torch),
        tensors_(std::get<0>(counts)),
        arguments_(tensors_ + std::get<1>(counts)),
        results_(std::get<2>(counts)),
        without_cuinv_(torch, std::get<0>(exits), results_),
        redispatch_(torch, std::get<1>(exits), results_),
        python_keys_(std::get<2>(exits)) {
    if (arguments_ >= AtenFunction::MostWords || results_ > AtenFunction::MostResults) {
      throw std::invalid_argument("the operation has too many arguments or results");
    }
  }
  virtual ~AtenKernel() = default;

  // The address of a function to register. The ABI gives one no context, so each needs its own.
  std::uintptr_t make_entry() {
    static constexpr auto entries = []<size_t... Slots>(std::index_sequence<Slots...>) {
      return std::array{enter<Slots>...};
    }(std::make_index_sequence<MostKernels>());
    kernels_.at(count_) = this;
    return reinterpret_cast<std::uintptr_t>(entries[count_++]);
  }

 protected:
  // Each of these replaces the arguments on the stack by the results.
  virtual void run(Word* stack) const = 0;

  void leave_to_torch(Word* stack) const {
    Word words[AtenFunction::MostWords]{};
    std::copy_n(stack, arguments_, words);
    without_cuinv_(words, stack);
  }

  // Through the dispatcher, which takes the GIL and carries Python's exceptions.
  void leave_to_python(Word* stack) const {
    Word words[AtenFunction::MostWords]{python_keys_};
    std::copy_n(stack, arguments_, words + 1);
    redispatch_(words, stack);
  }

  const Libtorch& torch_;
  const size_t tensors_, arguments_, results_;

 private:
  static constexpr size_t MostKernels = 128;

  template <size_t Slot>
  static void enter(Word* stack, std::uint64_t, std::uint64_t) {
    kernels_[Slot]->own_and_run(stack);
  }

  __attribute__((noinline)) void own_and_run(Word* stack) const {
    const Handles arguments(torch_, stack, tensors_);
    run(stack);
  }

  static inline std::array<const AtenKernel*, MostKernels> kernels_;
  static inline size_t count_ = 0;
  const AtenFunction without_cuinv_, redispatch_;
  const Word python_keys_;
};

// Lets through to Python only the calls that concern it. The others skip the `excluded` keys.
class Gate : public AtenKernel {
 public:
  // A tensor concerns Python if it has one of the `dtypes`, or perhaps if it needs a derivative.
  Gate(const Libtorch& torch, Counts counts, Exits exits, Word excluded,
       std::vector<std::int32_t> dtypes, bool wants_derivatives)
      : AtenKernel(torch, counts, exits),
        excluded_(excluded),
        dtypes_(std::move(dtypes)),
        wants_derivatives_(wants_derivatives) {}

 private:
  void run(Word* stack) const override {
    if (std::any_of(stack, stack + tensors_, [&](Word tensor) { return concerns(tensor); })) {
      return leave_to_python(stack);
    }
    const Exclusion exclusion(torch_, excluded_);
    leave_to_torch(stack);
  }

  bool concerns(Word tensor) const {
    std::int32_t dtype = -1;
    torch_.dtype(tensor, &dtype);
    return std::count(dtypes_.begin(), dtypes_.end(), dtype) ||
           (wants_derivatives_ && torch_.needs_derivative(tensor));
  }

  const Word excluded_;
  const std::vector<std::int32_t> dtypes_;
  const bool wants_derivatives_;
};

}  // namespace cuinv
