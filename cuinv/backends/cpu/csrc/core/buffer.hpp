#pragma once

#include <new>

#include "core/job.hpp"

namespace cuinv::CUINV_ISA {

// Uninitialised scratch memory, aligned to a cache line. Unlike std::vector it lives in this
// namespace, so the linker cannot hand one instruction set's copy of it to another.
template <class T>
class Buffer {
 public:
  explicit Buffer(Index count) : data_(static_cast<T*>(operator new(count * sizeof(T), Line))) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { operator delete(data_, Line); }

  operator T*() const { return data_; }

 private:
  static constexpr std::align_val_t Line{64};
  T* data_;
};

constexpr Index divide_up(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return divide_up(a, b) * b; }
constexpr Index smaller(Index a, Index b) { return a < b ? a : b; }

}  // namespace cuinv::CUINV_ISA
