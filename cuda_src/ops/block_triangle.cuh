// A block solves triangular systems. Only one triangle fits in shared memory in complex128.
#pragma once

#include "core/scaling.cuh"
#include "ops/block_cyclic.cuh"

namespace cuinv {

// An object of this class lives in shared memory. Entries (i, j) and (j, i) have one place, so the
// triangle stands for its transpose too: the direction of a substitution says which.
template <class T, int N>
class PackedTriangle {
 public:
  template <class Block>
  DEVICE void put_lower(const typename Block::template Registers<T>& a) {
    Block::for_each([&](int i, int c) {
      if (Block::is_lower(i, c)) (line(Block::row(i)) + Block::left())[c * Block::Across] = a[i][c];
    });
  }

  template <class Block>
  DEVICE void put_upper(const typename Block::template Registers<T>& a) {
    Block::for_each([&](int i, int c) {
      if (Block::is_upper(i, c))
        (line(Block::column(c)) + Block::top())[i * Block::RowLanes] = a[i][c];
    });
  }

  // Each thread has some rows of one right-hand side, and the warps share nothing. Going backwards
  // reverses the registers, so that both directions have one copy of the code.
  template <class Sides>
  DEVICE void substitute(T (&x)[Sides::Rows][1], bool backwards, bool unit) {
    constexpr int Rows = Sides::Rows, Lanes = Sides::RowLanes;
    const auto panel = [=](int i) { return backwards ? Rows - 1 - i : i; };
    const auto row = [=](int i) { return min(Sides::row(panel(i)), N - 1u); };
    T y[Rows];
    unsigned offsets[Rows];  // these are the places of the thread's rows within any column
    UNROLL
    for (int i = 0; i < Rows; i++) {
      y[i] = select(backwards, x[Rows - 1 - i][0], x[i][0]);
      offsets[i] = backwards ? row(i) : start(row(i));
    }
    UNROLL
    for (int own = 0; own < Rows; own++) {
      const int first = panel(own) * Lanes, steps = N % Lanes ? min(Lanes, N - first) : Lanes;
      const auto in_order = [=](int top) { return backwards ? steps - 1 - top : top; };
      const int turn = in_order(Sides::top());
      const T diagonal = line(row(own))[row(own)];
      ROLLED
      for (int step = 0; step < steps; step++) {
        const unsigned top = in_order(step), k = first + top;
        const T known = shuffle(unit ? y[own] : divide(y[own], diagonal), Sides::lane_at(top));
        const T* const column = entries_ + (backwards ? start(k) : k);
        UNROLL
        for (int i = own; i < Rows; i++) {
          if (i > own || turn > step) y[i] = multiply_add(-column[offsets[i]], known, y[i]);
        }
        y[own] = select(turn == step, known, y[own]);
      }
    }
    UNROLL
    for (int i = 0; i < Rows; i++) x[i][0] = select(backwards, y[Rows - 1 - i], y[i]);
  }

 private:
  static DEVICE unsigned start(unsigned k) { return k * (k + 1) / 2; }

  // Returns row k of a lower triangle, or column k of an upper one.
  DEVICE T* line(unsigned k) { return entries_ + start(k); }

  T entries_[N * (N + 1) / 2];
};

}  // namespace cuinv
