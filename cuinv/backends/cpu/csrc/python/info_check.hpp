// Replaces the check of `info` that ends torch.linalg.cholesky and its like. Torch's own check runs
// several operations, which take as long as factoring a small matrix. Torch still raises the
// errors.
#pragma once

#include <functional>
#include <numeric>

#include "python/aten_kernel.hpp"

namespace cuinv {

class InfoCheck : public AtenKernel {
 public:
  using AtenKernel::AtenKernel;

 private:
  void run(const Arguments& arguments, Word* results) const override {
    if (is_dormant_ || !is_all_zero(arguments[0])) leave_to_torch(arguments, results);
  }

  // The answer is also false for a tensor that torch's check would refuse, or that has no memory.
  bool is_all_zero(Word info) const {
    std::int32_t dtype;
    std::int64_t count;
    std::uintptr_t address;
    bool is_contiguous;
    if (torch_.dtype(info, &dtype) || torch_.count(info, &count) ||
        torch_.address(info, &address) || torch_.is_contiguous(info, &is_contiguous)) {
      return false;
    }
    const auto* first = reinterpret_cast<const std::int32_t*>(address);
    return dtype == torch_.int32() && is_contiguous && first &&
           !std::reduce(first, first + count, 0, std::bit_or());
  }
};

}  // namespace cuinv
