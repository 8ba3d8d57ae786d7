// A small matrix in the registers of a team of lanes.
//
// Lanes [t Lanes, (t + 1) Lanes) are the team of the warp's matrix t, and the team's lane l holds
// rows [l Rows, (l + 1) Rows). No register is indexed at run time.
// Teams past the end of the batch, and rows past the last, work on whatever they find.
#pragma once

#include "tile.cuh"

namespace cuinv {

template <int Size, int TeamLanes, int BlockWarps>
struct Teams {
  static constexpr int N = Size, Lanes = TeamLanes, Warps = BlockWarps;
  static constexpr int Count = WarpSize / Lanes, Rows = ceil_div(N, Lanes);

  template <class Stored>
  using TileOf = Tile<Stored, N, Count, Rows>;

  static DEVICE int slot() { return lane_id() / Lanes; }
  static DEVICE int rank() { return lane_id() % Lanes; }
  static DEVICE int row(int r) { return rank() * Rows + r; }
  static DEVICE bool exists(int r) { return Lanes * Rows == N || row(r) < N; }
  static DEVICE int row_or_last(int r) { return exists(r) ? row(r) : N - 1; }

  // Unrolling every step of a larger matrix would take many seconds to compile.
  static __device__ constexpr int end_of_panel(int first) {
    return N <= 8 ? first + 1 : first + 4 < N ? first + 4 : N;
  }

  // Given the x of the lane that holds row i.
  template <class T>
  static DEVICE T from_holder(int i, T x) {
    return Lanes > 1 ? shuffle<Lanes>(x, i / Rows) : x;
  }

  // Counting from 1, the first row for whose r `holds(r)` in its lane; or 0.
  template <class Predicate>
  static DEVICE int first_row(Predicate holds) {
    unsigned remaining = 0;  // from the first on
    UNROLL
    for (int r = Rows - 1; r >= 0; r--) remaining = exists(r) && holds(r) ? N - row(r) : remaining;
    remaining = group_max<Lanes>(remaining);
    return remaining ? N + 1 - remaining : 0;
  }

  // The largest value(r) of any row.
  template <class Value>
  static DEVICE auto largest(Value value) {
    auto found = value(0);
    UNROLL
    for (int r = 1; r < Rows; r++) found = fmax(found, value(r));
    UNROLL
    for (int distance = 1; distance < Lanes; distance *= 2) {
      found = fmax(found, __shfl_xor_sync(AllLanes, found, distance));
    }
    return found;
  }

  template <class Stored>
  static DEVICE TileOf<Stored> load(void* memory, const char* data, const Layout& layout,
                                    Share items) {
    const auto tile = TileOf<Stored>::load(memory, data, layout, items.first, items.count);
    __syncwarp();
    return tile;
  }

  // The warp's shared memory, for a tile of either type.
  template <class One, class Other>
  static DEVICE void* tile_memory() {
    __shared__ union alignas(16) {
      char one[TileOf<One>::Bytes], other[TileOf<Other>::Bytes];
    } memory[Warps];
    return &memory[Warps > 1 ? warp_id() : 0];
  }
};

template <class T, class Design>
struct RowsOf {
  static constexpr int N = Design::N, Rows = Design::Rows;

  T a[Rows][N];

  template <class Tile>
  DEVICE void take(Tile from, bool transposed = false) {
    UNROLL
    for (int r = 0; r < Rows; r++) {
      if (transposed) {
        UNROLL
        for (int j = 0; j < N; j++) a[r][j] = from.at(Design::slot(), j, Design::row_or_last(r));
      } else {
        from.template take<N>(Design::slot(), Design::row_or_last(r), a[r]);
      }
    }
  }

  // Row r goes to row place(r). The tile may share its memory with one that was being read.
  template <class Tile, class Place>
  DEVICE void put(Tile to, Place place, bool transposed = false) const {
    __syncwarp();
    UNROLL
    for (int r = 0; r < Rows; r++) {
      if (!Design::exists(r)) continue;
      if (transposed) {
        UNROLL
        for (int j = 0; j < N; j++) to.template put<1>(Design::slot(), j, &a[r][j], place(r));
      } else {
        to.template put<N>(Design::slot(), place(r), a[r]);
      }
    }
    __syncwarp();
  }
};

// The first lane of each team speaks for its matrix.
template <class Design>
DEVICE bool speaks_for_one_of(Share items) {
  return Design::rank() == 0 && Design::slot() < items.count;
}

template <class Design>
DEVICE void report(Share items, int status, int* info, int* any_failed) {
  if (!speaks_for_one_of<Design>(items)) return;
  info[items.first + Design::slot()] = status;
  if (status != 0 && any_failed) *any_failed = 1;
}

}  // namespace cuinv
