// BlockCyclic says how a block holds an M x N matrix that it factors.
//
// Rows are dealt out as in core/block.cuh, and here the columns are too. So all threads' shares
// shrink together as the steps go on, and the registers that are finished cost nothing more.
#pragma once

#include "core/block.cuh"
#include "core/layout.cuh"

namespace cuinv {

template <int Height, int Length, int LanesDown, int WarpCount>
struct BlockCyclic : BlockPerMatrix<Height, LanesDown, WarpCount> {
  using Base = BlockPerMatrix<Height, LanesDown, WarpCount>;
  static constexpr int M = Height, N = Length;
  static constexpr int Across = WarpCount * Base::ColumnLanes, Columns = ceil_div(N, Across);

  // Element [i][c] is in row(i) and column(c).
  template <class T>
  using Registers = T[Base::Rows][Columns];
  template <int OtherM, int OtherN>
  using Reshaped = BlockCyclic<OtherM, OtherN, LanesDown, WarpCount>;

  static DEVICE unsigned left() {
    return Base::warp() * Base::ColumnLanes + lane_id() % Base::ColumnLanes;
  }
  static DEVICE unsigned column(int c) { return c * Across + left(); }
  static DEVICE bool warp_holds(unsigned column) {
    return Base::warp() == column % Across / Base::ColumnLanes;
  }
  static DEVICE bool exists(int i, int c) {
    return ((i + 1) * LanesDown <= M || Base::row(i) < M) &&
           ((c + 1) * Across <= N || column(c) < N);
  }

  // These place [i][c] relative to the diagonal, which belongs to both triangles. For most
  // registers the answer is known when compiling.
  static DEVICE bool meets_lower(int i, int c) { return (i + 1) * LanesDown > c * Across; }
  static DEVICE bool meets_upper(int i, int c) { return (c + 1) * Across > i * LanesDown; }
  static DEVICE bool is_lower(int i, int c) {
    return meets_lower(i, c) && (!meets_upper(i, c) || Base::row(i) >= column(c));
  }
  static DEVICE bool is_upper(int i, int c) {
    return meets_upper(i, c) && (!meets_lower(i, c) || Base::row(i) <= column(c));
  }

  // Calls f(i, c) for each of this thread's registers that is within the matrix.
  template <class F>
  static DEVICE void for_each(F f) {
    UNROLL
    for (int i = 0; i < Base::Rows; i++) {
      UNROLL
      for (int c = 0; c < Columns; c++) {
        if (exists(i, c)) f(i, c);
      }
    }
  }

  template <class T>
  static DEVICE void clear(Registers<T>& a) {
    UNROLL
    for (int e = 0; e < Base::Rows * Columns; e++) a[e / Columns][e % Columns] = {};
  }

  // Sets each a[i][c] to entry(i, c), or to zero beyond the edge. This is slow, but short.
  template <bool LowerOnly = false, class T, class Entry>
  static DEVICE void fill(Registers<T>& a, Entry entry) {
    clear(a);
    ROLLED
    for (int next = 0; next < Base::Rows; next++) {
      T found[Columns] = {};
      ROLLED
      for (int last = 0; last < Columns; last++) {
        UNROLL
        for (int c = 1; c < Columns; c++) found[c - 1] = found[c];
        found[Columns - 1] = exists(next, last) ? entry(next, last) : T{};
      }
      UNROLL
      for (int e = 0; e < Base::Rows * Columns; e++) {
        const int i = e / Columns, c = e % Columns;
        if (!LowerOnly || meets_lower(i, c)) a[i][c] = select(i == next, found[c], a[i][c]);
      }
    }
  }

  // Sets each a[i][c] to the element at address(i, c). Registers beyond the edge, and any that are
  // not wanted, are zero. Every aligned load is in flight before the first is needed.
  template <class In, bool LowerOnly = false, class Address>
  static DEVICE void gather(Registers<Working<In>>& a, bool is_aligned, Address address) {
    if (is_aligned) {
      clear(a);
      for_each([&](int i, int c) {
        if (!LowerOnly || meets_lower(i, c))
          a[i][c] = Format<In>::widen(*reinterpret_cast<const In*>(address(i, c)));
      });
    } else {
      fill<LowerOnly>(
          a, [&](int i, int c) { return Format<In>::widen(load_unaligned<In>(address(i, c))); });
    }
  }

  template <bool LowerOnly = false, class In>
  static DEVICE void load(Registers<Working<In>>& a, Source<In> source, bool transposed = false) {
    const Layout& layout = source.layout;
    const long long down = transposed ? layout.column_stride : layout.row_stride;
    const long long along = transposed ? layout.row_stride : layout.column_stride;
    const char* const first = source.data + Base::top() * down + left() * along;
    gather<In, LowerOnly>(a, layout.is_aligned<In>(source.data), [&](int i, int c) {
      return first + i * LanesDown * down + c * Across * along;
    });
  }

  // Loads the lower triangle, and leaves junk above the diagonal.
  template <class In>
  static DEVICE void load_lower(Registers<Working<In>>& a, Source<In> source, bool transposed) {
    load<true>(a, source, transposed);
  }

  // Writes entry(i, c) to this block's matrix of a dense output.
  template <class Out, class Entry>
  static DEVICE void store(Out* output, Entry entry, bool transposed = false) {
    const int down = transposed ? 1 : N, along = transposed ? M : 1;
    Out* const first = output + blockIdx.x * (1ll * M * N) + (Base::top() * down + left() * along);
    for_each([&](int i, int c) {
      first[i * LanesDown * down + c * Across * along] = Format<Out>::narrow(entry(i, c));
    });
  }
};

// A Line is a row or column in shared memory, of which each of Holders threads has every Holders-th
// entry. A thread's entries lie in packs of 16 bytes.
template <class T, int Holders, int Each>
class Line {
  static constexpr int PerPack = 16 / sizeof(T), Packs = ceil_div(Each, PerPack);
  struct alignas(16) Pack {
    T entries[PerPack];
  };

 public:
  DEVICE T& operator[](unsigned index) {
    return reinterpret_cast<T*>(packs_[index % Holders])[index / Holders];
  }

  // These two move a holder's entries from the First on, and any others in the same pack.
  template <int First = 0, class Entry>
  DEVICE void put(unsigned holder, Entry entry) {
    UNROLL
    for (int p = First / PerPack; p < Packs; p++) {
      Pack pack;
      UNROLL
      for (int e = 0; e < PerPack; e++) pack.entries[e] = entry(min(p * PerPack + e, Each - 1));
      packs_[holder][p] = pack;
    }
  }

  template <int First = 0>
  DEVICE void take(unsigned holder, T (&x)[Each]) const {
    UNROLL
    for (int p = First / PerPack; p < Packs; p++) {
      const Pack pack = packs_[holder][p];
      UNROLL
      for (int e = p * PerPack; e < min((p + 1) * PerPack, Each); e++) {
        x[e] = pack.entries[e % PerPack];
      }
    }
  }

 private:
  Pack packs_[Holders][Packs | 1];  // the count is odd, to spread the banks
};

template <class T, class Block>
using ColumnOfBlock = Line<T, Block::RowLanes, Block::Rows>;
template <class T, class Block>
using RowOfBlock = Line<T, Block::Across, Block::Columns>;

}  // namespace cuinv
