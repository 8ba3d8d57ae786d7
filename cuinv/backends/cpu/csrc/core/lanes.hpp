// A matrix in each SIMD lane, whose sizes may be constants or known only at run time.
#pragma once

#include "core/buffer.hpp"
#include "core/numbers.hpp"
#include "core/prefetch.hpp"
#include "core/transpose.hpp"

namespace cuinv::CUINV_ISA {

template <int N>
using Constant = std::integral_constant<int, N>;

// The value of a Constant, or 0 for an int.
template <class Size>
constexpr int Known = 0;
template <int N>
constexpr int Known<Constant<N>> = N;

// Calls f(n), with n as a Constant where unrolling pays for its build time.
template <class F>
INLINE void with_size(int n, F f) {
  constexpr int LargestUnrolled = 4;
  if (n > LargestUnrolled) return f(n);
  for_each_constant<LargestUnrolled>([&](auto i) {
    if (n == i + 1) f(Constant<i + 1>{});
  });
}

// Calls f(0), ..., f(n - 1), unrolled if n is a Constant.
template <class Size, class F>
INLINE void for_each_step(Size n, F f) {
  if constexpr (Known<Size>) {
    for_each_constant<Known<Size>>(f);
  } else {
    for (int k = 0; k < n; k++) f(k);
  }
}

// Room for Length numbers, which the compiler can keep in registers; with Length 0, on the heap.
template <class T, int Length>
struct Storage {
  T items[Length];
  INLINE explicit Storage(Index) {}
};
template <class T>
struct Storage<T, 0> {
  Buffer<T> items;
  explicit Storage(Index length) : items(length) {}
};

template <class Z, class Rows, class Columns>
class Lanes {
  using Real = typename Z::Real;
  using Mask = typename Z::Mask;
  static constexpr int KnownLength = Known<Rows> * Known<Columns> * Z::Parts;

 public:
  const Rows rows;
  const Columns columns;

  INLINE Lanes(Rows rows, Columns columns)
      : rows(rows), columns(columns), storage_(rows * columns) {}

  INLINE Z& operator[](Index e) { return storage_.items[e]; }
  INLINE Z& operator()(Index i, Index j) { return storage_.items[i * columns + j]; }

  // Takes the matrices of a dense batch from `item` on.
  INLINE void read(const Real* batch, Index item) {
    prefetch<KnownLength * Z::Lanes>(batch + item * length());
    runs_to_lanes<KnownLength>(strided(batch + item * length(), length()), vectors(), length());
  }

  INLINE void write(Real* batch, Index item) {
    lanes_to_runs<KnownLength>(vectors(), strided(batch + item * length(), length()), length());
  }

  // Of square matrices.
  INLINE void transpose() {
    for (int i = 0; i < rows; i++) {
      for (int j = 0; j < i; j++) {
        const Z lower = (*this)(i, j);
        (*this)(i, j) = (*this)(j, i);
        (*this)(j, i) = lower;
      }
    }
  }

  // Each lane has a partner of its own, which is at least `least`.
  INLINE void exchange_rows(int k, Mask partner, int least) {
    exchange(k, partner, least, rows, columns, [&](int i, int j) -> Z& { return (*this)(i, j); });
  }

  INLINE void exchange_columns(int k, Mask partner, int least) {
    exchange(k, partner, least, columns, rows, [&](int j, int i) -> Z& { return (*this)(i, j); });
  }

 private:
  // Under masks while there are few lines, and otherwise a lane at a time.
  template <class Count>
  static INLINE void exchange(int k, Mask partner, int least, Count count, int length, auto at) {
    if constexpr (Known<Count>) {
      for (int line = least; line < count; line++) {
        if (line == k) continue;
        for (int e = 0; e < length; e++) swap_where(partner == line, at(k, e), at(line, e));
      }
    } else {
      for (int lane = 0; lane < Z::Lanes; lane++) {
        const int line = partner[lane];
        for (int e = 0; e < length; e++) swap_lanes(at(k, e), lane, at(line, e), lane);
      }
    }
  }

  INLINE int length() const { return rows * columns * Z::Parts; }
  INLINE auto vectors() { return vectors_of(&storage_.items[0]); }

  Storage<Z, Known<Rows> * Known<Columns>> storage_;
};

}  // namespace cuinv::CUINV_ISA
