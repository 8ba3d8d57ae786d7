// A sheet is a matrix in shared memory, which a team indexes at run time. This file also deals out
// a matrix's rows to the lanes.
#pragma once

#include "core/rows.cuh"

namespace cuinv {

// TeamStorage holds an M x N matrix for each of a warp's teams. The matrices are interleaved, and
// neighbouring rows start in different banks. A lane that is alone has only its own, in its
// registers.
template <class T, int M, int N, int Lanes>
struct TeamStorage {
  static constexpr int Count = Lanes == 1 ? 1 : WarpSize / Lanes;

  T entries[M][N | 1][Count];

  DEVICE T& operator()(int i, int j = 0) {
    return entries[i][j][Count > 1 ? lane_id() / Lanes : 0];
  }
};

// Dealt deals out M rows to a team's lanes in turn, so a row has the same lane at any M.
template <int M, int Lanes>
struct Dealt {
  static constexpr int Rows = ceil_div(M, Lanes);

  static DEVICE int row(int r) { return r * Lanes + lane_id() % Lanes; }
  static DEVICE bool exists(int r) { return (r + 1) * Lanes <= M || row(r) < M; }
  static DEVICE int row_or_last(int r) { return exists(r) ? row(r) : M - 1; }

  // Calls f(r, i) for each row i that is this lane's rth.
  template <class F>
  static DEVICE void for_each_row(F f) {
    UNROLL
    for (int r = 0; r < Rows; r++) {
      if (exists(r)) f(r, row(r));
    }
  }

  // Returns entry i of a vector that is dealt out as the rows are.
  template <class T>
  static DEVICE T entry(const T (&x)[Rows], int i) {
    T own = x[0];
    UNROLL
    for (int r = 1; r < Rows; r++) own = select(i >= r * Lanes, x[r], own);
    return Lanes > 1 ? shuffle<Lanes>(own, i % Lanes) : own;
  }

  // A lane that is alone shares nothing, and its sheets may be registers.
  static DEVICE void sync() {
    if constexpr (Lanes > 1) __syncwarp();
  }
};

// DealtRows holds a lane's rows of an M x N matrix in registers. Rows past the last hold junk.
template <class T, int M, int N, int Lanes>
struct DealtRows : Dealt<M, Lanes> {
  using Own = Dealt<M, Lanes>;

  T a[Own::Rows][N] = {};

  // Calls f(r, j) for each a[r][j].
  template <class F>
  static DEVICE void for_each_entry(F f) {
    UNROLL
    for (int j = 0; j < N; j++) {
      UNROLL
      for (int r = 0; r < Own::Rows; r++) f(r, j);
    }
  }

  // Replaces each entry x by f(i, j, x).
  template <class F>
  DEVICE void update(F f) {
    for_each_entry([&](int r, int j) { a[r][j] = f(Own::row_or_last(r), j, a[r][j]); });
  }

  template <class Entries>
  DEVICE void take(Entries&& from) {
    update([&](int i, int j, T) { return from(i, j); });
  }

  DEVICE void take_diagonal(T (&diagonal)[Own::Rows]) const {
    UNROLL
    for (int r = 0; r < Own::Rows; r++) {
      diagonal[r] = T{};
      UNROLL
      for (int j = r * Lanes; j < (r + 1) * Lanes && j < N; j++) {
        diagonal[r] = select(Own::row(r) == j, a[r][j], diagonal[r]);
      }
    }
  }

  // Transposes a square matrix, in blocks of Lanes x Lanes. Each step trades the lowest bit of a
  // column's number for a bit of the lane's, and moves it to the top. One loop therefore serves all
  // the steps.
  DEVICE void transpose() {
    constexpr int Rows = Own::Rows;
    T blocks[Rows * Rows][Lanes] = {};
    const auto block = [&](int r, int c) -> auto& { return blocks[r * Rows + c]; };
    for_each_entry([&](int r, int j) { block(r, j / Lanes)[j % Lanes] = a[r][j]; });
    ROLLED
    for (int bit = 1; bit < Lanes; bit *= 2) {
      const bool is_set = lane_id() & bit;
      UNROLL
      for (auto& x : blocks) {
        T y[Lanes];
        UNROLL
        for (int j = 0; j < Lanes / 2; j++) {
          const T taken = shuffle(select(is_set, x[2 * j], x[2 * j + 1]), lane_id() ^ bit);
          y[j] = select(is_set, taken, x[2 * j]);
          y[j + Lanes / 2] = select(is_set, x[2 * j + 1], taken);
        }
        UNROLL
        for (int j = 0; j < Lanes; j++) x[j] = y[j];
      }
    }
    for_each_entry([&](int r, int j) { a[r][j] = block(j / Lanes, r)[j % Lanes]; });
  }
};

}  // namespace cuinv
