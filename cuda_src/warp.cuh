// Exchanges between lanes. All 32 lanes must take part in each.
#pragma once

#include "numbers.cuh"

namespace cuinv {

constexpr int WarpSize = 32;
constexpr unsigned AllLanes = ~0u;

DEVICE unsigned lane_id() { return threadIdx.x % WarpSize; }
DEVICE unsigned warp_id() { return threadIdx.x / WarpSize; }
DEVICE long long thread_in_grid() {
  return static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
}

// Items [first, first + count) of a batch.
struct Share {
  long long first;
  int count;  // not positive for a warp past the end
};

template <int Count, int Warps>
DEVICE Share share_of_warp(long long batch) {
  // The shuffle shows the compiler that a warp stays whole, so it makes no code for one that
  // splits.
  const unsigned warp = Warps > 1 ? __shfl_sync(AllLanes, warp_id(), 0) : 0;
  const long long first = (static_cast<long long>(blockIdx.x) * Warps + warp) * Count;
  return {first, static_cast<int>(min(batch - first, static_cast<long long>(Count)))};
}

// The x of lane `source` within the caller's group of Lanes.
template <int Lanes = WarpSize, class T>
DEVICE T shuffle(T x, int source) {
  return map_parts(x, [=](auto part) { return __shfl_sync(AllLanes, part, source, Lanes); });
}

// The largest x within the caller's group of Lanes.
template <int Lanes = WarpSize>
DEVICE unsigned group_max(unsigned x) {
  UNROLL
  for (int distance = 1; distance < Lanes; distance *= 2) {
    x = max(x, __shfl_xor_sync(AllLanes, x, distance));
  }
  return x;
}

#if __CUDA_ARCH__ >= 800
template <>
DEVICE unsigned group_max<WarpSize>(unsigned x) {
  return __reduce_max_sync(AllLanes, x);
}
#endif

// The least k < n for which holds(k), or else n. The lanes take every 32nd k each.
template <class Predicate>
DEVICE int first_where(int n, Predicate holds) {
  unsigned remaining = 0;  // from the first on
  ROLLED
  for (int k = lane_id(); k < n && !remaining; k += WarpSize) {
    if (holds(k)) remaining = n - k;
  }
  return n - group_max(remaining);
}

}  // namespace cuinv
