// A dense output that the teams of a Grid fill column by column.
#pragma once

#include "core/column.cuh"
#include "core/tile.cuh"

namespace cuinv {

// Its matrices are M x N, or the transposes of such. Sinks of one type must take turns.
template <class Out, class Grid, int M, int N, bool Transposes = false>
class Sink {
  static constexpr int Height = Transposes ? N : M, Width = Transposes ? M : N;
  using Staging = Tile<Out, Height, Width, Grid::Count, Height>;
  // A team's stores go straight out if they fill sectors.
  static constexpr int RunBytes = (Transposes ? Grid::Down : Grid::Across) * sizeof(Out);
  static constexpr bool IsStaged = RunBytes < 32 && Grid::Warps == 1 && Staging::Bytes <= 12 << 10;

 public:
  DEVICE Sink(Out* output, long long batch)
      : run_(output + Grid::first_item() * M * N),
        count_(min(batch - Grid::first_item(), static_cast<long long>(Grid::Count))) {}

  // Columns past the last are dropped.
  DEVICE void put(int j, const Column<Working<Out>, Grid, M>& column) const {
    if (j >= N || Grid::slot() >= count_) return;
    column.each([&](int i, auto x) {
      row(Transposes ? j : i)[Transposes ? i : j] = Format<Out>::narrow(x);
    });
  }

  DEVICE void finish() const {
    if constexpr (IsStaged) {
      __syncwarp();
      tile().copy_out(run_, count_);
      __syncwarp();
    }
  }

 private:
  DEVICE Staging tile() const {
    __shared__ uint4 memory[Staging::Bytes / 16];
    return {memory, run_};
  }

  DEVICE Out* row(int i) const {
    if constexpr (IsStaged) {
      return tile().row(Grid::slot(), i);
    } else {
      return run_ + (Grid::slot() * Height + i) * Width;
    }
  }

  Out* const run_;
  const int count_;
};

}  // namespace cuinv
