// Pivoting for the tridiagonal reduction of a graded matrix, such as a covariance in mixed units.
//
// A reflection mixes the row at its head into all the others. If that row is not the largest, its
// small entries are lost, and so are the digits of the small eigenvalues. So the largest entry of
// each column is brought to the head. Sorting the diagonal instead would mix unrelated blocks.
#pragma once

#include "ops/spectral/matrices.hpp"

namespace cuinv::CUINV_ISA {

template <class Matrix>
class SymmetricPivots {
  using Z = typename Matrix::Z;
  using Mask = typename Z::Mask;
  static constexpr bool InLanes = Matrix::Group > 1;
  // A matrix is graded if its diagonal spans a factor of 2^Spread, and the largest entries of its
  // rows span a factor of 2^(Spread / 2). An exchange must gain a factor of 2^Gain.
  static constexpr int Spread = 6, Gain = 2;
  static constexpr int LargestMasked = 8;  // larger matrices are exchanged a lane at a time

 public:
  bool is_on = false;  // whether any matrix of the group is graded

  explicit SymmetricPivots(int n) : n_(n), partners_(n) {}

  // Finds the graded matrices, and brings the largest entry of their diagonals to the front.
  INLINE void begin(Matrix& a) {
    is_graded_ = is_spread(Spread, [&](int i) { return largest_part(a(i, i)); });
    if (any(is_graded_)) is_graded_ &= has_spread_rows(a);
    is_on = any(is_graded_);
    if (is_on) choose(a, 0);
  }

  // Exchanges row and column k with later ones. Column k - 1 decides, unless it is zero. Then a new
  // block begins, and the diagonal decides. A row that is a block by itself stays where it is.
  NOINLINE void choose(Matrix& a, int k) {
    Mask partner = Mask{} + k, is_new = is_graded_;
    const auto search = [&](Mask wanted, auto entry) INLINE_LAMBDA {
      Mask own = largest_part(entry(k)), largest = own, row = Mask{} + k;
      for (int i = k + 1; i < n_; i++) {
        const Mask size = largest_part(entry(i));
        row = size > largest ? i : row, largest = maximum(largest, size);
      }
      partner = wanted & exceeds(largest, own, Gain) ? row : partner;
      return largest;
    };
    if (k > 0) is_new &= search(is_graded_, [&](int i) { return a(i, k - 1); }) == 0;
    if (any(is_new)) {
      is_new &= search(Mask{}, [&](int i) { return i > k ? a(i, k) : Z{}; }) != 0;
      search(is_new, [&](int i) { return a(i, i); });
    }
    partners_[k] = partner;
    if (!any(partner != k)) return;
    if constexpr (InLanes) {
      if (n_ <= LargestMasked) {
        return a.exchange_rows(k, partner, k + 1), a.exchange_columns(k, partner, k + 1);
      }
    }
    // The reduction reads nothing before row k, or before column k - 1.
    exchange_by_lanes(k, k - (k > 0), [all = a.view()](int i, int j) { return at(all, i, j); });
    exchange_by_lanes(k, k, [all = a.view()](int j, int i) { return at(all, i, j); });
  }

  // Makes exchange k in the rows of the vectors.
  NOINLINE void undo(Matrix& vectors, int k) {
    if (!any(partners_[k] != k)) return;
    if (!InLanes || n_ <= LargestMasked) return vectors.exchange_rows(k, partners_[k], k + 1);
    exchange_by_lanes(k, 0, [all = vectors.view()](int i, int j) { return at(all, i, j); });
  }

 private:
  INLINE Mask is_spread(int exponent, auto size_of) const {
    Mask least = size_of(0), greatest = least;
    for (int i = 1; i < n_; i++) {
      const Mask size = size_of(i);
      least = minimum(least, size), greatest = maximum(greatest, size);
    }
    return exceeds(greatest, least, exponent);
  }

  // An indefinite matrix often has a small entry on its diagonal, but seldom a small row.
  NOINLINE Mask has_spread_rows(Matrix& a) const {
    return is_spread(Spread / 2, [&](int i) {
      const Mask largest = largest_in_row(a.view().from(i, 0), 0, a.vectors);
      return InLanes ? largest : maximum_of_lanes(largest);
    });
  }

  // Returns a function of a part and a lane, which gives that real of entry (i, j).
  static INLINE auto at(Rows<Z, InLanes> a, int i, int j) {
    return [=](int part, int lane) -> auto& {
      return a.address(i, InLanes ? j : 0, part)[InLanes ? lane : j];
    };
  }

  // Makes exchange k, from entry `first` of the lines on. place(line, entry) works as `at` does.
  INLINE void exchange_by_lanes(int k, int first, auto place) const {
    int lanes[Matrix::Group], lines[Matrix::Group], count = 0;
    for (int lane = 0; lane < Matrix::Group; lane++) {
      lanes[count] = lane, lines[count] = partners_[k][lane];
      count += lines[count] != k;
    }
    for (int e = first, n = n_; e < n; e++) {
      for (int m = 0; m < count; m++) {
        for_each_constant<Z::Parts>([&](int part) INLINE_LAMBDA {
          auto &own = place(k, e)(part, lanes[m]), &other = place(lines[m], e)(part, lanes[m]);
          const auto displaced = own;
          own = other, other = displaced;
        });
      }
    }
  }

  // Tests whether one size is over 2^exponent times another. They are the bits of finite numbers.
  static INLINE Mask exceeds(Mask size, Mask other, Integer<typename Z::Real> exponent) {
    return size - (exponent << Product<Z>::FractionBits) > other;
  }

  const int n_;
  Mask is_graded_;
  SmallBuffer<Mask> partners_;
};

}  // namespace cuinv::CUINV_ISA
