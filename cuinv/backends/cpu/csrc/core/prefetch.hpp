// Loads and stores come in bursts between long stretches of arithmetic, which hardware prefetchers
// do not follow well. Addresses past the end are harmless.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/simd.hpp"

namespace cuinv::CUINV_ISA {

constexpr int PrefetchBytes = 2048;

// Prefetches only as far as the L2 cache.
template <class Real>
INLINE void prefetch_far(const Real* address, std::ptrdiff_t ahead) {
  __builtin_prefetch(
      reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(address) + ahead * sizeof(Real)), 0,
      2);
}

// The L1 cache can await only a few lines at once, so a long run stops at the L2 cache.
template <class Real>
INLINE void prefetch_run(const Real* run, int length, int ahead = 0) {
  const int bytes = length * sizeof(Real);
  const std::uintptr_t first = reinterpret_cast<std::uintptr_t>(run) + ahead;
  if (bytes > 16 * 64) {
    UNROLL_BY(4)
    for (int byte = 0; byte < bytes; byte += 64) prefetch_far(reinterpret_cast<char*>(first), byte);
    return;
  }
  UNROLL_BY(4)
  for (int byte = 0; byte < bytes; byte += 64)
    __builtin_prefetch(reinterpret_cast<void*>(first + byte));
}

// Prefetches a later group, if groups are small. Kernels prefetch a large group piece by piece.
template <class Real>
INLINE void prefetch(const Real* group, int length) {
  if (length * sizeof(Real) <= PrefetchBytes) prefetch_run(group, length, 2 * PrefetchBytes);
}

}  // namespace cuinv::CUINV_ISA
