// Allocates a tensor on the host in half the time of a call from Python, with no build against
// torch.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <memory>
#include <new>
#include <vector>

#include "python/calls.hpp"

namespace cuinv {

class TensorAllocator {
 public:
  using Sizes = std::vector<std::int64_t>;
  // The addresses of the three functions below.
  using Functions = std::array<std::uintptr_t, 3>;

  TensorAllocator(Functions functions, Sizes shape, std::int32_t dtype, std::int32_t device_type)
      : empty_(reinterpret_cast<Empty*>(functions[0])),
        wrap_(reinterpret_cast<Wrap*>(functions[1])),
        release_(reinterpret_cast<Release*>(functions[2])),
        shape_(std::move(shape)),
        strides_(shape_.size(), 1),
        dtype_(dtype),
        device_type_(device_type) {
    for (size_t axis = shape_.size(); axis > 1; axis--)
      strides_[axis - 2] = strides_[axis - 1] * shape_[axis - 1];
  }

  nb::object operator()() const {
    void* handle;
    if (empty_(shape_.size(), shape_.data(), strides_.data(), dtype_, device_type_, -1, &handle)) {
      throw std::bad_alloc();
    }
    const std::unique_ptr<void, Release*> owner(handle, release_);
    return checked(never_unwinding([&] { return wrap_(handle); }));  // which may collect garbage
  }

 private:
  // aoti_torch_empty_strided, whose handle is the address of an at::Tensor.
  using Empty = std::int32_t(std::int64_t rank, const std::int64_t* shape,
                             const std::int64_t* strides, std::int32_t dtype,
                             std::int32_t device_type, std::int32_t device_index, void** handle);
  using Wrap = PyObject*(const void* tensor);  // THPVariable_Wrap
  using Release = std::int32_t(void* handle);  // aoti_torch_delete_tensor_object

  Empty* const empty_;
  Wrap* const wrap_;
  Release* const release_;
  const Sizes shape_;
  Sizes strides_;
  const std::int32_t dtype_, device_type_;
};

}  // namespace cuinv
