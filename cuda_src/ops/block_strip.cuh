// Moves a matrix between global memory and a block's registers, a strip of rows at a time. Strip i
// is what the lanes hold in a[i]. The whole matrix would not fit in the shared memory of most GPUs.
#pragma once

#include "core/layout.cuh"
#include "ops/block_elimination.cuh"

namespace cuinv {

// An object of this class lives in shared memory.
template <class T, class Block>
class Strip {
  static constexpr int N = Block::N, Rows = Block::Rows, Columns = Block::Columns;
  static constexpr int Height = Block::RowLanes;
  static constexpr int Pitch = Block::Warps * Block::SlabWidth | 1;  // odd, to spread the banks
  using Registers = typename Block::template Registers<T>;

  static DEVICE int height(int i) { return min(Height, N - i * Height); }

 public:
  // Loads a dense matrix. Every load is in flight before the first is needed. One thread calls
  // edit(k, x) for each entry x of the diagonal, and may change it.
  template <class In, class Edit>
  DEVICE void load(const In* matrix, Edit edit, Registers& a) {
    const auto for_each_element = [](int i, auto f) {
      UNROLL
      for (int c = 0; c < Columns; c++) {
        const unsigned e = c * Block::Threads + threadIdx.x, size = height(i) * N;
        if ((c + 1) * Block::Threads <= size || e < size) f(c, e);
      }
    };
    In held[Rows][Columns];
    UNROLL
    for (int i = 0; i < Rows; i++) {
      for_each_element(i, [&](int c, unsigned e) { held[i][c] = matrix[i * Height * N + e]; });
    }
    UNROLL
    for (int i = 0; i < Rows; i++) {
      for_each_element(
          i, [&](int c, unsigned e) { rows_[e / N][e % N] = Format<In>::widen(held[i][c]); });
      take(i, edit, a[i]);
    }
  }

  // Loads the matrix whose entries are entry(row, column).
  template <class Entry, class Edit>
  DEVICE void gather(Entry entry, bool by_columns, Edit edit, Registers& a) {
    // Left undefined, these registers would seem to be in use from the start of the kernel.
    UNROLL
    for (int e = 0; e < Rows * Columns; e++) a[e / Columns][e % Columns] = T{};
    ROLLED
    for (int i = 0; i < Rows; i++) {
      ROLLED
      for (unsigned e = threadIdx.x; e < Height * N; e += Block::Threads) {
        const unsigned r = by_columns ? e % Height : e / N, j = by_columns ? e / Height : e % N;
        if (r < height(i)) rows_[r][j] = entry(i * Height + r, j);
      }
      with_strip(a, i, [&](T* strip) { take(i, edit, strip); });
    }
  }

  // Calls put(row, column, x, q) for each entry of the inverse. The column is this lane's q-th.
  template <class Put>
  DEVICE void scatter(const Registers& a, const BlockElimination<T, Block>& steps, Put put) {
    T* places[Columns];
    UNROLL
    for (int c = 0; c < Columns; c++) {
      const unsigned j = steps.final_column(c);
      places[c] = &rows_[Block::top()][j < N ? steps.pivot_row(j) : j];
    }
    ROLLED
    for (int i = 0; i < Rows; i++) {
      with_strip(a, i, [&](const T* strip) {
        UNROLL
        for (int c = 0; c < Columns; c++) *places[c] = strip[c];
      });
      Block::sync();
      UNROLL
      for (int top = 0; top < Height; top += Block::Warps) {
        const unsigned r = top + Block::warp();
        if (r >= height(i)) break;
        const unsigned step = steps.step_of(i, r);
        const T scale = steps.scale(step);
        UNROLL
        for (int start = 0; start < N; start += WarpSize) {
          const unsigned j = start + lane_id();
          if (start + WarpSize <= N || j < N) put(step, j, rows_[r][j] * scale, start / WarpSize);
        }
      }
      Block::sync();
    }
  }

 private:
  // Calls f(a[i]). The whole block agrees on i, so a branch finds the registers, and the loops over
  // the strips can stay rolled.
  template <class Held, class F>
  static DEVICE void with_strip(Held& a, int i, F f) {
    UNROLL
    for (int k = 0; k < Rows; k++) {
      if (k == i) f(a[k]);
    }
  }

  template <class Edit>
  DEVICE void take(int i, Edit edit, T* row) {
    Block::sync();
    const unsigned k = Block::row(i);
    if (k < N && k - Block::left() < Columns) edit(k, rows_[Block::top()][k]);
    UNROLL
    for (int c = 0; c < Columns; c++) row[c] = rows_[Block::top()][Block::left() + c];
    Block::sync();
  }

  T rows_[Height][Pitch];
};

}  // namespace cuinv
