// This is the pivoting for the tridiagonal reduction of a graded matrix. The CPU's
// symmetric_pivots.hpp gives the reasons. The whole warp takes part in each function.
#pragma once

#include "core/pivoting.cuh"
#include "core/sheet.cuh"

namespace cuinv {

template <class T, int N, int Lanes>
class SymmetricPivots {
  using Own = Dealt<N, Lanes>;
  using Matrix = DealtRows<T, N, N, Lanes>;
  using Vector = T[Own::Rows];
  // A matrix is graded if its diagonal spans a factor of 2^Spread, and the largest entries of its
  // rows span a factor of 2^(Spread / 2). An exchange must gain a factor of 2^Gain.
  static constexpr unsigned Spread = 6, Gain = 2;
  static constexpr unsigned Octave = sizeof(RealOf<T>) == 4 ? 1 << 23 : 1 << 20;  // in a magnitude
  static_assert(N <= 32 && Own::Rows <= 8, "A pivot key and distances_ have room for no more");

 public:
  // Finds whether the matrix is graded.
  DEVICE void begin(const Matrix& a) {
    Vector diagonal;
    a.take_diagonal(diagonal);
    is_graded_ = is_spread(Spread, [&](int r) { return real_part(diagonal[r]); });
    if (!__any_sync(AllLanes, is_graded_)) return;
    is_graded_ &= is_spread(Spread / 2, [&](int r) {
      RealOf<T> largest = 0;
      UNROLL
      for (int j = 0; j < N; j++) largest = fmax(largest, largest_part(a.a[r][j]));
      return largest;
    });
  }

  // Exchanges row and column k with later ones. `column` is column k - 1, and decides unless it is
  // zero. Then a new block begins, and the diagonal decides. A row that is a block by itself stays
  // where it is.
  DEVICE void choose(Matrix& a, Vector& column, int k) {
    if (k >= N - 1 || !__any_sync(AllLanes, is_graded_)) return;
    bool is_linked = false;
    Own::for_each_row([&](int r, int i) { is_linked |= (i >= k) & !is_zero(column[r]); });
    is_linked = group_max<Lanes>(is_linked);
    bool may_move = is_linked;
    if (__any_sync(AllLanes, !is_linked)) may_move |= has_later_entry(a, k);
    Vector entries;
    a.take_diagonal(entries);
    unsigned best = 0, sizes[Own::Rows] = {};
    Own::for_each_row([&](int r, int i) {
      const T x = select(is_linked, column[r], entries[r]);
      sizes[r] = magnitude_bits(x);
      if (i >= k) best = max(best, pivot_key(x, candidate_tag(i)));
    });
    const int largest = row_of(group_max<Lanes>(best));
    const bool gains = Own::entry(sizes, largest) > Own::entry(sizes, k) + Gain * Octave;
    const int p = is_graded_ & may_move & gains ? largest : k;
    if (!__any_sync(AllLanes, p != k)) return;

    if (k % Lanes == lane_id() % Lanes) distances_ |= (p - k + 0ull) << k / Lanes * 8;
    exchange_rows(k, p, [&](int r) -> T& { return column[r]; });
    UNROLL
    for (int j = 0; j < N; j++) exchange_rows(k, p, [&](int r) -> T& { return a.a[r][j]; });
    exchange_columns(a.a, k, p);
  }

  // Makes exchange k in each of the lane's vectors.
  DEVICE void undo(T (&x)[Own::Rows][N], int k) const {
    const unsigned own = distances_ >> k / Lanes * 8 & 255;
    const int distance = Lanes > 1 ? shuffle<Lanes>(own, k % Lanes) : own;
    if (distance) exchange_columns(x, k, k + distance);
  }

 private:
  // Tests whether column k has a nonzero entry below the diagonal.
  static DEVICE bool has_later_entry(const Matrix& a, int k) {
    bool found = false;
    Own::for_each_row([&](int r, int i) {
      T x = a.a[r][0];
      UNROLL
      for (int j = 1; j < N; j++) x = select(j == k, a.a[r][j], x);
      found |= (i > k) & !is_zero(x);
    });
    return group_max<Lanes>(found);
  }

  // Tests whether the sizes that the rows give span a factor of over 2^exponent.
  template <class Size>
  static DEVICE bool is_spread(unsigned exponent, Size size_of) {
    unsigned least = ~0u, greatest = 0;
    Own::for_each_row([&](int r, int) {
      const unsigned size = magnitude_bits(size_of(r));
      least = min(least, size), greatest = max(greatest, size);
    });
    return group_max<Lanes>(greatest) > ~group_max<Lanes>(~least) + exponent * Octave;
  }

  // Exchanges entries k and p of a vector that is dealt out as the rows are. k <= p.
  template <class Entry>
  static DEVICE void exchange_rows(int k, int p, Entry entry) {
    Vector x;
    UNROLL
    for (int r = 0; r < Own::Rows; r++) x[r] = entry(r);
    const T of_k = Own::entry(x, k), of_p = Own::entry(x, p);
    UNROLL
    for (int r = 0; r < Own::Rows; r++) {
      const int i = Own::row(r);
      entry(r) = select(i == k, of_p, select((i > k) & (i == p), of_k, x[r]));
    }
  }

  static DEVICE void exchange_columns(T (&x)[Own::Rows][N], int k, int p) {
    UNROLL
    for (auto& row : x) {
      T of_k = row[0];
      UNROLL
      for (int j = 1; j < N; j++) of_k = select(j == k, row[j], of_k);
      T of_p = of_k;
      UNROLL
      for (int j = N - 1; j >= 0; j--) {
        const bool is_partner = (j > k) & (j == p);
        of_p = select(is_partner, row[j], of_p);
        row[j] = select(j == k, of_p, select(is_partner, of_k, row[j]));
      }
    }
  }

  bool is_graded_;
  unsigned long long distances_ = 0;  // a byte for each of the lane's rows, from it to its partner
};

}  // namespace cuinv
