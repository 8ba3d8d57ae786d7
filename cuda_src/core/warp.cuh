// These functions exchange values between lanes. All 32 lanes must take part in each.
#pragma once

#include "core/numbers.cuh"

namespace cuinv {

constexpr int WarpSize = 32;
constexpr unsigned AllLanes = ~0u;

DEVICE unsigned lane_id() { return threadIdx.x % WarpSize; }
DEVICE unsigned warp_id() { return threadIdx.x / WarpSize; }
DEVICE long long thread_in_grid() {
  return static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
}

// Returns the x of lane `source` within the caller's group of Lanes.
template <int Lanes = WarpSize, class T>
DEVICE T shuffle(T x, int source) {
  return map_parts(x, [=](auto part) { return __shfl_sync(AllLanes, part, source, Lanes); });
}

// Combines the x of the lanes whose numbers differ only in these Bits.
template <unsigned Bits, class T, class Combine>
DEVICE T combine_lanes(T x, Combine combine) {
  UNROLL
  for (int bit = 1; bit < WarpSize; bit *= 2) {
    if (Bits & bit) x = combine(x, __shfl_xor_sync(AllLanes, x, bit));
  }
  return x;
}

// Returns the largest x within the caller's group of Lanes.
template <int Lanes = WarpSize>
DEVICE unsigned group_max(unsigned x) {
  return combine_lanes<Lanes - 1>(x, [](unsigned a, unsigned b) { return max(a, b); });
}

#if __CUDA_ARCH__ >= 800
template <>
DEVICE unsigned group_max<WarpSize>(unsigned x) {
  return __reduce_max_sync(AllLanes, x);
}
#endif

// Returns NaN if either argument is NaN.
template <class Real>
DEVICE Real larger(Real a, Real b) {
  return a >= b || a != a ? a : b;
}

template <unsigned Bits, class Real>
DEVICE Real largest_of_lanes(Real x) {
  return combine_lanes<Bits>(x, [](Real a, Real b) { return larger(a, b); });
}

template <unsigned Bits, class T>
DEVICE T sum_of_lanes(T x) {
  return combine_lanes<Bits>(x, [](T a, T b) { return a + b; });
}

// Returns the least k < n for which holds(k), or else n. The lanes take every 32nd k each.
template <class Predicate>
DEVICE int first_where(int n, Predicate holds) {
  unsigned remaining = 0;  // this counts from the first match to n
  ROLLED
  for (int k = lane_id(); k < n && !remaining; k += WarpSize) {
    if (holds(k)) remaining = n - k;
  }
  return n - group_max(remaining);
}

}  // namespace cuinv
