// Matrices that teams index at run time, in shared memory, and the rows that each lane works on.
#pragma once

#include "core/rows.cuh"

namespace cuinv {

// An M x N matrix for each of a warp's teams. The strides are such that lanes share no bank,
// whether they take neighbouring rows or neighbouring columns.
template <class T, int M, int N, int Lanes, int Count = WarpSize / Lanes>
struct Sheet {
  static constexpr int Pitch = N | 1, Stride = (ceil_div(M * Pitch, Lanes) | 1) * Lanes;

  T entries[Count][Stride];

  DEVICE T& operator()(int i, int j = 0) {
    return entries[Count > 1 ? lane_id() / Lanes : 0][i * Pitch + j];
  }

  // Fills the first Height rows, once every lane has done with them.
  template <int Height = M>
  DEVICE void load(const char* data, const Layout& layout, Share items) {
    __syncwarp();
    gather<T, Height, N>(
        data, layout, items.first, items.count,
        [&](int matrix, int i, int j, T x) { entries[matrix][i * Pitch + j] = x; });
    __syncwarp();
  }

  DEVICE void store(T* output, Share items) const {
    T* const run = output + items.first * M * N;
    __syncwarp();
    _Pragma("unroll 4") for (unsigned e = lane_id(); e < items.count * M * N; e += WarpSize) {
      run[e] = entries[e / (M * N)][e / N % M * Pitch + e % N];
    }
  }
};

// A sheet that a lane that is alone can have in its registers.
template <class T, int M, int N, int Lanes>
using TeamStorage = Sheet<T, M, N, Lanes, Lanes == 1 ? 1 : WarpSize / Lanes>;

template <class Entries>
DEVICE auto transposed(Entries& a) {
  return [&a](int i, int j) -> decltype(auto) { return a(j, i); };
}

template <class Entries>
DEVICE auto adjoint(Entries& a) {
  return [&a](int i, int j) { return conjugate(a(j, i)); };
}

template <class Entries>
DEVICE auto negated(Entries& a) {
  return [&a](int i, int j) { return -a(i, j); };
}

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

  // The same as f(i), in a loop that is not unrolled.
  template <class F>
  static DEVICE void loop_over_rows(F f) {
    ROLLED
    for (int i = row(0); i < M; i += Lanes) f(i);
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

  template <int Depth, class Left, class Right>
  DEVICE void add_product(Left&& left, Right&& right) {
    constexpr int Unrolled = Depth <= 4 ? Depth : 1;
    _Pragma("unroll Unrolled") for (int k = 0; k < Depth; k++) {
      update([&](int i, int j, T sum) { return multiply_add(left(i, k), right(k, j), sum); });
    }
  }

  // The sheet may be one that the team was reading.
  template <class Entries>
  DEVICE void put(Entries& to) const {
    Own::sync();
    Own::for_each_row([&](int r, int i) {
      UNROLL
      for (int j = 0; j < N; j++) to(i, j) = a[r][j];
    });
    Own::sync();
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

// The sheet may be one of the factors.
template <int Depth, class T, int M, int N, int Lanes, class Left, class Right>
DEVICE void set_product(Sheet<T, M, N, Lanes>& to, Left&& left, Right&& right) {
  DealtRows<T, M, N, Lanes> rows;
  rows.template add_product<Depth>(left, right);
  rows.put(to);
}

template <int Depth, class T, int M, int N, int Lanes, class Left, class Right>
DEVICE void subtract_product(Sheet<T, M, N, Lanes>& from, Left&& left, Right&& right) {
  DealtRows<T, M, N, Lanes> rows;
  rows.take(from);
  rows.template add_product<Depth>(negated(left), right);
  rows.put(from);
}

// Calls f(i, j) for the entries of a lane's rows up to the diagonal, and waits for the team. Each
// call has entries (i, j) and (j, i) to itself.
template <int N, int Lanes, class F>
DEVICE void for_each_pair(F f) {
  Dealt<N, Lanes>::loop_over_rows([&](int i) {
    ROLLED
    for (int j = 0; j <= i; j++) f(i, j);
  });
  Dealt<N, Lanes>::sync();
}

// The warp's own, in shared memory.
template <class Design, class Sheets>
DEVICE Sheets& sheets_of_warp() {
  __shared__ Sheets sheets[Design::Warps];
  return sheets[Design::Warps > 1 ? warp_id() : 0];
}

}  // namespace cuinv
