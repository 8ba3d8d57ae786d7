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

// Returns f(n), with n as a Constant up to the size at which unrolling pays for its build time.
template <int Largest = 4>
INLINE auto with_size(int n, auto f) {
  if constexpr (Largest == 0) {
    return f(n);
  } else {
    return n == Largest ? f(Constant<Largest>{}) : with_size<Largest - 1>(n, f);
  }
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
  INLINE T& operator[](Index i) { return items[i]; }
};
template <class T>
struct Storage<T, 0> : Buffer<T> {
  using Buffer<T>::Buffer;
};

template <class Number, class Rows, class Columns>
class Lanes {
 public:
  using Z = Number;
  using Real = typename Z::Real;
  using Mask = typename Z::Mask;
  static constexpr int Group = Z::Lanes;

  const Rows rows;
  const Columns columns;

  INLINE Lanes(Rows rows, Columns columns)
      : rows(rows), columns(columns), storage_(rows * columns) {}

  INLINE Z& operator[](Index e) { return storage_[e]; }
  INLINE Z& operator()(Index i, Index j) { return storage_[i * columns + j]; }
  INLINE auto entries_of_column(int j) {
    return [first = &(*this)(0, j), step = columns](int i) { return first[i * step]; };
  }

  // Takes the matrices of a dense batch from `item` on.
  INLINE void read(const Real* batch, Index item) {
    prefetch<KnownLength * Group>(batch + item * length());
    runs_to_lanes<KnownLength>(strided(batch + item * length(), length()), vectors(), length());
    if (!KnownLength) next_input_ = batch + (item + Group) * length();
  }

  INLINE void write(Real* batch, Index item) {
    lanes_to_runs<KnownLength>(vectors(), strided(batch + item * length(), length()), length());
    if (!KnownLength) next_output_ = batch + (item + Group) * length();
  }

  // Asks for a column's share of the next group's memory, which so arrives during the arithmetic.
  INLINE void prefetch_share(int column) const {
    const int share = KnownLength ? 0 : Group * rows * Z::Parts;
    prefetch_run(next_input_ + column * share, share);
    if (next_output_) prefetch_run(next_output_ + column * share, share);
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
  static constexpr int KnownLength = Known<Rows> * Known<Columns> * Z::Parts;

  // Under masks while there are few lines, and otherwise a lane at a time.
  template <class Count>
  static INLINE void exchange(int k, Mask partner, int least, Count count, int length, auto at) {
    if constexpr (Known<Count>) {
      for (int line = least; line < count; line++) {
        if (line == k) continue;
        for (int e = 0; e < length; e++) swap_where(partner == line, at(k, e), at(line, e));
      }
    } else {
      for (int lane = 0; lane < Group; lane++) {
        const int line = partner[lane];
        for (int e = 0; e < length; e++) swap_lanes(at(k, e), lane, at(line, e), lane);
      }
    }
  }

  INLINE int length() const { return rows * columns * Z::Parts; }
  INLINE auto vectors() { return vectors_of(&storage_[0]); }

  Storage<Z, Known<Rows> * Known<Columns>> storage_;
  const Real *next_input_ = nullptr, *next_output_ = nullptr;
};

}  // namespace cuinv::CUINV_ISA
