// Matrices that teams index at run time, in shared memory, and the rows that each lane works on.
#pragma once

#include "core/rows.cuh"

namespace cuinv {

// An M x N matrix for each of a warp's teams. They are interleaved, and neighbouring rows start in
// different banks. A lane that is alone has only its own, in its registers.
template <class T, int M, int N, int Lanes>
struct TeamStorage {
  static constexpr int Count = Lanes == 1 ? 1 : WarpSize / Lanes;

  T entries[M][N | 1][Count];

  DEVICE T& operator()(int i, int j = 0) {
    return entries[i][j][Count > 1 ? lane_id() / Lanes : 0];
  }
};

// M rows, dealt out to a team's lanes in turn. So a row has the same lane at any M.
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

  // A lane that is alone shares nothing, and its sheets may be registers.
  static DEVICE void sync() {
    if constexpr (Lanes > 1) __syncwarp();
  }
};

// A lane's rows of an M x N matrix, in its registers. Any past the last hold junk.
template <class T, int M, int N, int Lanes>
struct DealtRows : Dealt<M, Lanes> {
  using Own = Dealt<M, Lanes>;

  T a[Own::Rows][N] = {};

  // Replaces each entry x by f(i, j, x).
  template <class F>
  DEVICE void update(F f) {
    UNROLL
    for (int j = 0; j < N; j++) {
      UNROLL
      for (int r = 0; r < Own::Rows; r++) a[r][j] = f(Own::row_or_last(r), j, a[r][j]);
    }
  }

  template <class Entries>
  DEVICE void take(Entries&& from) {
    update([&](int i, int j, T) { return from(i, j); });
  }

  // Exchanges these rows with those of a sheet.
  template <class Entries>
  DEVICE void trade(Entries&& with) {
    Own::for_each_row([&](int r, int i) {
      UNROLL
      for (int j = 0; j < N; j++) {
        const T taken = with(i, j);
        with(i, j) = a[r][j];
        a[r][j] = taken;
      }
    });
    Own::sync();
  }
};

}  // namespace cuinv
