// An input that the teams of a Grid take column by column.
#pragma once

#include "core/column.cuh"

namespace cuinv {

// Its matrices are M x N, in any layout. They pass through a tile if that has at most MostBytes.
template <class In, class Grid, int M, int N, int MostBytes = MostWindowBytes>
class Feed {
  using Staging = Tile<In, M, N, Grid::Count, M>;
  static constexpr bool IsStaged =
      Grid::Warps == 1 && Staging::Bytes <= MostBytes && !fills_sectors<In>(Grid::Across, N);

 public:
  using Vector = Column<Working<In>, Grid, M>;
  static constexpr int Bytes = IsStaged ? Staging::Bytes : 1;

  DEVICE Feed(void* shared, const char* data, const Layout& layout, long long batch)
      : source_{data + layout.matrix_offset(Grid::item(batch)), layout},
        slot_(Grid::item(batch) - Grid::first_item()),
        tile_(staged(shared, data, layout, Grid::share(batch))) {}

  // Column j; or that of the Hermitian matrix that has the same lower triangle.
  DEVICE Vector operator()(int j, bool is_hermitian = false) const {
    if constexpr (IsStaged) {
      const auto stored = [&](int i) {
        const bool mirrors = is_hermitian && i < j;
        return tile_.at(slot_, mirrors ? j : i, mirrors ? i : j);
      };
      return Vector::of(stored).mirrored(j, is_hermitian);
    } else {
      return Vector::load(source_, j, is_hermitian);
    }
  }

 private:
  static DEVICE Staging staged(void* shared, const char* data, const Layout& layout, Share items) {
    if constexpr (IsStaged) {
      const Staging tile = Staging::load(shared, data, layout, items.first, items.count);
      __syncwarp();
      return tile;
    } else {
      return {nullptr, nullptr};
    }
  }

  const Source<In> source_;
  const int slot_;
  const Staging tile_;
};

}  // namespace cuinv
