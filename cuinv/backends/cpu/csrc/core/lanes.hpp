// A matrix in each SIMD lane, whose sizes may be constants or known only at run time.
#pragma once

#include "core/buffer.hpp"
#include "core/numbers.hpp"
#include "core/prefetch.hpp"
#include "core/transpose.hpp"
#include "core/views.hpp"

namespace cuinv::CUINV_ISA {

template <int N>
using Constant = std::integral_constant<int, N>;

// The value of a Constant, or 0 for an int.
template <class Size>
constexpr int Known = 0;
template <int N>
constexpr int Known<Constant<N>> = N;

// The largest size for which unrolling repays its build time. Few x86 processors lack AVX2, so the
// x86 baseline unrolls nothing.
#if defined(__x86_64__) && !defined(__AVX2__)
constexpr int LargestUnrolled = 0;
#else
constexpr int LargestUnrolled = 4;
#endif

// Returns f(n), with n as a Constant if it is from 2 to Largest. A recursion would be shorter, but
// would compile more slowly.
template <int Largest = LargestUnrolled>
INLINE auto with_size(int n, auto f) {
  static_assert(Largest == 0 || Largest == 4 || Largest == 8);
  if constexpr (Largest >= 4) {
    if (n == 2) return f(Constant<2>{});
    if (n == 3) return f(Constant<3>{});
    if (n == 4) return f(Constant<4>{});
  }
  if constexpr (Largest >= 8) {
    if (n == 5) return f(Constant<5>{});
    if (n == 6) return f(Constant<6>{});
    if (n == 7) return f(Constant<7>{});
    if (n == 8) return f(Constant<8>{});
  }
  return f(n);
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
struct Storage<T, 0> : SmallBuffer<T> {
  using SmallBuffer<T>::SmallBuffer;
};

// Every kernel shares one copy of these two for each Length.
template <int Length, class Z>
NOINLINE void read_group(const typename Z::Real* from, Z* to, int length) {
  if (Length) length = Length;
  prefetch(from, length * Z::Lanes);
  if (is_short_run(length)) return short_runs_to_lanes(from, vectors_of(to), length);
  runs_to_lanes<Length>(strided(from, length), vectors_of(to), length);
}

template <int Length, class Z>
NOINLINE void write_group(Z* from, typename Z::Real* to, int length) {
  if (Length) length = Length;
  prefetch(to, length * Z::Lanes);
  if (is_short_run(length)) return lanes_to_short_runs(vectors_of(from), to, length);
  lanes_to_runs<Length>(vectors_of(from), strided(to, length), length);
}

// Exchanges line k with each lane's `partner` line. Line i starts at a[i * pitch], and its entries
// are `step` apart. They move under masks if the lines are few, and otherwise a lane at a time.
template <class Z>
NOINLINE void exchange_lines(Z* a, Index k, typename Z::Mask partner, int least, int count,
                             Index pitch, int length, Index step) {
  Z* const own = a + k * pitch;
  if (count - least <= (HasMaskRegisters ? 2 : 1) * Z::Lanes) {
    for (int line = least; line < count; line++) {
      const auto chosen = partner == line;
      if (line == k || (length > 8 && !any(chosen))) continue;
      for (int e = 0; e < length; e++)
        swap_where(chosen, own[e * step], a[line * pitch + e * step]);
    }
    return;
  }
  for (int lane = 0; lane < Z::Lanes; lane++) {
    Z* const other = a + partner[lane] * pitch;
    for (int e = 0; e < length; e++) swap_lanes(own[e * step], lane, other[e * step], lane);
  }
}

template <class Number, class Height, class Columns>
class Lanes {
 public:
  using Z = Number;
  using Real = typename Z::Real;
  using Mask = typename Z::Mask;
  template <class M, class N>
  using Like = Lanes<Z, M, N>;
  static constexpr int Group = Z::Lanes, Span = 1;  // the columns in a vector

  const Height rows;
  const Columns columns, vectors;

  INLINE Lanes(Height rows, Columns columns)
      : rows(rows), columns(columns), vectors(columns), storage_(rows * columns) {}

  INLINE Z& operator[](Index e) { return storage_[e]; }
  INLINE Z& operator()(Index i, Index j) { return storage_[i * columns + j]; }

  INLINE Rows<Z, true> view() { return {&lane_of(storage_[0], 0, 0), columns * Step, Group}; }
  INLINE Entries<Z, true> entries() { return {view().data, columns * Step, Step, Group}; }
  static INLINE int columns_of(int v) { return v; }

  // Sets each entry to f(i, j).
  INLINE void fill(auto f) {
    Z* to = &storage_[0];
    const Columns n = columns;
    for (int i = 0, m = rows; i < m; i++) {
      for (int j = 0; j < n; j++) *to++ = f(i, j);
    }
  }

  INLINE void take_transpose(auto& other) {
    fill([&](int i, int j) { return other(j, i); });
  }

  INLINE Entries<Z, true> borrow(const Real* dense) { return read(dense), entries(); }

  // `read` and `write` take a group in dense memory. Only square matrices may lie by columns.
  INLINE void read(const Real* from, bool by_columns = false) {
    read_group<KnownLength>(from, &storage_[0], length());
    if (!KnownLength) next_input_ = from + Group * length();
    if (by_columns) transpose();
  }

  INLINE void write(Real* to, bool by_columns = false) {
    if (by_columns) transpose();
    write_group<KnownLength>(&storage_[0], to, length());
    if (!KnownLength) next_output_ = to + Group * length();
  }

  // Prefetches a column's share of the next group's memory, so that it arrives during the
  // arithmetic.
  INLINE void prefetch_share(int column, int bytes_beyond = 0) const {
    const int share = KnownLength ? 0 : Group * rows * Z::Parts;
    if (next_input_) prefetch_run(next_input_ + column * share, share, bytes_beyond);
    if (next_output_) prefetch_run(next_output_ + column * share, share, bytes_beyond);
  }

  // The matrices must be square.
  INLINE void transpose() {
    for (int i = 0; i < rows; i++) {
      for (int j = 0; j < i; j++) {
        const Z lower = (*this)(i, j);
        (*this)(i, j) = (*this)(j, i);
        (*this)(j, i) = lower;
      }
    }
  }

  // Exchanges row k with row `partner`, which may differ in each lane and is at least `least`.
  INLINE void exchange_rows(int k, Mask partner, int least) {
    exchange(k, partner, least, rows, columns, columns, 1);
  }

  INLINE void exchange_columns(int k, Mask partner, int least) {
    exchange(k, partner, least, columns, 1, rows, columns);
  }

 private:
  static constexpr int Step = Group * Z::Parts;
  static constexpr int KnownLength = Known<Height> * Known<Columns> * Z::Parts;

  template <class Count>
  INLINE void exchange(int k, Mask partner, int least, Count count, int pitch, int length,
                       int step) {
    if constexpr (Known<Count>) {
      UNROLL_BY(4)
      for (int line = least; line < Known<Count>; line++) {
        if (line == k) continue;
        UNROLL_BY(4)
        for (int e = 0; e < length * step; e += step) {
          swap_where(partner == line, storage_[k * pitch + e], storage_[line * pitch + e]);
        }
      }
    } else {
      exchange_lines<Z>(storage_, k, partner, least, count, pitch, length, step);
    }
  }

  INLINE int length() const { return rows * columns * Z::Parts; }

  Storage<Z, Known<Height> * Known<Columns>> storage_;
  const Real *next_input_ = nullptr, *next_output_ = nullptr;
};

}  // namespace cuinv::CUINV_ISA
