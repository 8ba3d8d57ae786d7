// A Grid is a team whose lanes form a grid, so that its registers can hold a matrix that is long or
// square.
//
// A lane holds every Down-th row of every Across-th column. A block is one warp of several teams,
// or one team of several warps. Every thread of the block must make each call.
#pragma once

#include "core/rows.cuh"

namespace cuinv {

// A warp may use this much shared memory, if eight warps are to fit in an SM of a T4.
constexpr int MostWarpBytes = 8 << 10;

// Returns whether `lanes` neighbouring lanes, on rows of `length` elements, use whole 32-byte
// sectors.
template <class Stored>
__device__ constexpr bool fills_sectors(int lanes, int length) {
  return lanes * sizeof(Stored) % 32 == 0 && length * sizeof(Stored) % 32 == 0;
}

template <int LanesAcross, int LanesDown>
struct Grid {
  static constexpr int Across = LanesAcross, Down = LanesDown, Lanes = Across * Down;
  static constexpr int Warps = ceil_div(Lanes, WarpSize), InWarp = Lanes / Warps;
  static constexpr int Threads = Warps * WarpSize, Count = Threads / Lanes;

  static DEVICE int slot() { return Count > 1 ? threadIdx.x / Lanes : 0; }
  static DEVICE int rank() { return threadIdx.x % Lanes; }
  static DEVICE int across() { return threadIdx.x % Across; }
  static DEVICE int row(int r) { return r * Down + rank() / Across; }
  static DEVICE int column(int c) { return c * Across + across(); }

  // Teams past the end of the batch repeat its last item, and must store nothing.
  static DEVICE long long first_item() { return static_cast<long long>(blockIdx.x) * Count; }
  static DEVICE long long item(long long batch) { return min(first_item() + slot(), batch - 1); }
  static DEVICE bool is_wanted(long long batch) { return first_item() + slot() < batch; }
  static DEVICE Share share(long long batch) {
    return {first_item(),
            static_cast<int>(min(batch - first_item(), static_cast<long long>(Count)))};
  }

  static DEVICE void sync() {
    if (Lanes > 1) Warps > 1 ? __syncthreads() : __syncwarp();
  }

  // Returns whether `holds` is true for any team of the block. The lanes of a team must agree.
  static DEVICE bool any_team(bool holds) {
    return Count > 1 ? __any_sync(AllLanes, holds) : holds;
  }

  // Returns the x of the lane that has the caller's rows, and is `source` across.
  template <class T>
  static DEVICE T from_across(int source, T x) {
    return Across > 1 ? shuffle<Across>(x, source) : x;
  }

  // Combines the x of the lanes that share the caller's columns, always in the same order.
  template <class T, class Combine>
  static DEVICE T combine_down(T x, Combine combine) {
    x = map_parts(x, [=](auto part) { return combine_lanes<InWarp - Across>(part, combine); });
    if constexpr (Warps > 1) {
      T* const own = static_cast<T*>(partial_results<sizeof(T)>()) + across() * Warps;
      if (lane_id() < Across) own[warp_id()] = x;
      __syncthreads();
      x = own[0];
      UNROLL
      for (int warp = 1; warp < Warps; warp++) x = combine(x, own[warp]);
      __syncthreads();
    }
    return x;
  }

  template <class T>
  static DEVICE T sum_down(T x) {
    return combine_down(x, [](auto a, auto b) { return a + b; });
  }

  // Combines the x of all the team's lanes.
  template <class T, class Combine>
  static DEVICE T combine_all(T x, Combine combine) {
    return combine_lanes<Across - 1>(combine_down(x, combine), combine);
  }

  template <class Real>
  static DEVICE Real sum_across(Real x) {
    return sum_of_lanes<Across - 1>(x);
  }

  // These two return NaN if any x is NaN.
  template <class Real>
  static DEVICE Real largest_down(Real x) {
    return combine_down(x, [](Real a, Real b) { return larger(a, b); });
  }

  template <class Real>
  static DEVICE Real largest_across(Real x) {
    return largest_of_lanes<Across - 1>(x);
  }

 private:
  // All types of one size share this memory.
  template <int Size>
  static DEVICE void* partial_results() {
    alignas(16) __shared__ char memory[Across * Warps * Size];
    return memory;
  }
};

}  // namespace cuinv
