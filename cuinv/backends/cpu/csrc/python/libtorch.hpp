// Calls libtorch, with no build against it: its stable C ABI, and the few C++ functions for which
// that has no counterpart. Their mangled names hold their parameters, so a changed one is not
// found.
#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <functional>
#include <string_view>

namespace cuinv {

// An argument or a result on the ABI's stack. A tensor is a handle: the address of an at::Tensor.
using Word = std::uint64_t;

struct Libtorch {
  // Gives the address of a symbol, or throws.
  using Finder = std::function<std::uintptr_t(const char*)>;
  using Status = std::int32_t;

  explicit Libtorch(const Finder& find) {
    const auto bind = [&]<class F>(F*& function, const char* name) {
      function = reinterpret_cast<F*>(find(name));
    };
    bind(dtype, "aoti_torch_get_dtype");
    bind(rank, "aoti_torch_get_dim");
    bind(shape, "aoti_torch_get_sizes");
    bind(strides, "aoti_torch_get_strides");
    bind(count, "aoti_torch_get_numel");
    bind(is_contiguous, "aoti_torch_is_contiguous");
    bind(address, "torch_get_const_data_ptr");
    bind(is_defined, "aoti_torch_is_defined");
    bind(is_grad_enabled, "aoti_torch_grad_mode_is_enabled");
    bind(cpu, "aoti_torch_device_type_cpu");
    bind(int32, "aoti_torch_dtype_int32");
    bind(empty, "aoti_torch_empty_strided");
    bind(undefined, "aoti_torch_new_uninitialized_tensor");
    bind(release, "aoti_torch_delete_tensor_object");
    bind(characters, "torch_string_c_str");
    bind(length, "torch_string_length");
    bind(release_text, "torch_delete_string");
    try {
      bind(release_box, "torch_delete_stable_ivalue");
    } catch (const std::exception&) {  // Before torch 2.13, the receiver of a box deleted it.
      release_box = [](Word* box) -> Status { return delete box, 0; };
    }
    bind(is_conj, "_ZN2at6native7is_conjERKNS_6TensorE");
    bind(is_neg, "_ZN2at6native6is_negERKNS_6TensorE");
    bind(requires_grad, "_ZNK3c1010TensorImpl13requires_gradEv");
    bind(tangent, "_ZNK3c1010TensorImpl8_fw_gradEmRKN2at10TensorBaseE");
    bind(exclude, "_ZN3c104impl23ExcludeDispatchKeyGuardC1ENS_14DispatchKeySetE");
    bind(end_exclusion, "_ZN3c104impl23ExcludeDispatchKeyGuardD1Ev");
  }

  // An at::Tensor is one pointer, to its TensorImpl.
  static void*& impl(Word tensor) { return *reinterpret_cast<void**>(tensor); }

  bool needs_derivative(Word tensor) const {
    if (requires_grad(impl(tensor)) && is_grad_enabled()) return true;
    bool has_tangent = true;
    is_defined(tangent(impl(tensor), 0, tensor), &has_tangent);
    return has_tangent;
  }

  std::string_view text(Word handle) const {
    const char* first = "";
    size_t size = 0;
    characters(handle, &first), length(handle, &size);
    return {first, size};
  }

  Status (*dtype)(Word, std::int32_t*);
  Status (*rank)(Word, std::int64_t*);
  Status (*shape)(Word, const std::int64_t**);
  Status (*strides)(Word, const std::int64_t**);
  Status (*count)(Word, std::int64_t*);
  Status (*is_contiguous)(Word, bool*);
  Status (*address)(Word, std::uintptr_t*);
  Status (*is_defined)(Word, bool*);
  bool (*is_grad_enabled)();
  std::int32_t (*cpu)();
  std::int32_t (*int32)();
  Status (*empty)(std::int64_t rank, const std::int64_t* shape, const std::int64_t* strides,
                  std::int32_t dtype, std::int32_t device_type, std::int32_t device_index, Word*);
  Status (*undefined)(Word*);
  Status (*release)(Word);
  Status (*characters)(Word, const char**);
  Status (*length)(Word, size_t*);
  Status (*release_text)(Word);
  Status (*release_box)(Word*);
  bool (*is_conj)(Word);
  bool (*is_neg)(Word);
  bool (*requires_grad)(void* impl);
  Word (*tangent)(void* impl, std::uint64_t level, Word self);
  void (*exclude)(void* guard, Word keys);
  void (*end_exclusion)(void* guard);
};

// Owns a few handles.
class Handles {
 public:
  static constexpr size_t Capacity = 5;

  explicit Handles(const Libtorch& torch) : torch_(torch) {}
  Handles(const Handles&) = delete;
  ~Handles() {
    while (count_) torch_.release(handles_[--count_]);
  }

  void add(Word handle) { handles_[count_++] = handle; }

  void give_to(Word* stack) {
    std::copy_n(handles_, count_, stack);
    count_ = 0;
  }

 private:
  const Libtorch& torch_;
  Word handles_[Capacity];
  size_t count_ = 0;
};

// While it lives, this thread's calls skip some dispatch keys.
class Exclusion {
 public:
  Exclusion(const Libtorch& torch, Word keys) : torch_(torch) { torch.exclude(guard_, keys); }
  Exclusion(const Exclusion&) = delete;
  ~Exclusion() { torch_.end_exclusion(guard_); }

 private:
  const Libtorch& torch_;
  Word guard_[8];  // torch's guard uses two of these words
};

}  // namespace cuinv
