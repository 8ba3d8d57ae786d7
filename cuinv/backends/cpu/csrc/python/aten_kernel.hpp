// The kernels that patch_torch gives torch's dispatcher. They run without the GIL. See
// integrations/native.py.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "python/aten_function.hpp"

namespace cuinv {

// Once make_entry has been called, the kernel must live for ever, and so must its Libtorch.
class AtenKernel {
 public:
  // The ways out of a kernel: the address of torch's own function, the address of the operation's
  // `redispatch`, and the dispatch keys that lead from `redispatch` to Python.
  using Exits = std::tuple<std::uintptr_t, std::uintptr_t, Word>;

  AtenKernel(const Libtorch& torch, const Signature& signature, Exits exits)
      : torch_(torch),
        kinds_(std::get<0>(signature)),
        tensors_(std::ranges::count(kinds_, 'T')),
        leave_to_torch(torch, signature, std::get<0>(exits)),
        leave_to_python(torch, signature, std::get<1>(exits), std::get<2>(exits)) {}
  virtual ~AtenKernel() = default;

  // Returns the address of a function to register. The ABI passes that function no context, so each
  // kernel needs a function of its own.
  std::uintptr_t make_entry() {
    static constexpr auto entries = []<size_t... Slots>(std::index_sequence<Slots...>) {
      return std::array{enter<Slots>...};
    }(std::make_index_sequence<MostKernels>());
    kernels_.at(count_) = this;
    return reinterpret_cast<std::uintptr_t>(entries[count_++]);
  }

  // A dormant kernel takes no call for itself, and counts none.
  static void set_dormant(bool is_dormant) { is_dormant_ = is_dormant; }

 protected:
  virtual void run(const Arguments& arguments, Word* results) const = 0;

  static inline std::atomic<bool> is_dormant_ = false;
  const Libtorch& torch_;
  const std::string kinds_;
  const size_t tensors_;
  const AtenFunction leave_to_torch;
  // This goes through the dispatcher, which takes the GIL and carries Python's exceptions.
  const AtenFunction leave_to_python;

 private:
  static constexpr size_t MostKernels = 128;

  template <size_t Slot>
  static void enter(Word* stack, std::uint64_t, std::uint64_t) {
    kernels_[Slot]->own_and_run(stack);
  }

  __attribute__((noinline)) void own_and_run(Word* stack) const {
    run(Arguments(torch_, kinds_, stack), stack);
  }

  static inline std::array<const AtenKernel*, MostKernels> kernels_;
  static inline size_t count_ = 0;
};

// Lets through to Python only the calls that concern it. The others skip the `excluded` keys.
class Gate : public AtenKernel {
 public:
  // A tensor concerns Python if it has one of the `dtypes`, or if that list is empty. If
  // `wants_derivatives`, the tensor must also need a derivative.
  Gate(const Libtorch& torch, const Signature& signature, Exits exits, Word excluded,
       std::vector<std::int32_t> dtypes, bool wants_derivatives)
      : AtenKernel(torch, signature, exits),
        excluded_(excluded),
        dtypes_(std::move(dtypes)),
        wants_derivatives_(wants_derivatives) {}

 private:
  void run(const Arguments& arguments, Word* results) const override {
    for (size_t i = 0; i < tensors_; i++) {
      if (concerns(arguments[i])) return leave_to_python(arguments, results);
    }
    const Exclusion exclusion(torch_, excluded_);
    leave_to_torch(arguments, results);
  }

  bool concerns(Word tensor) const {
    std::int32_t dtype = -1;
    torch_.dtype(tensor, &dtype);
    return (dtypes_.empty() || std::ranges::count(dtypes_, dtype)) &&
           (!wants_derivatives_ || torch_.needs_derivative(tensor));
  }

  const Word excluded_;
  const std::vector<std::int32_t> dtypes_;
  const bool wants_derivatives_;
};

}  // namespace cuinv
