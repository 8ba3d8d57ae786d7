// LU with implicit pivoting: rows stay in their registers, and only their positions are exchanged.
//
// Each entry gets its updates in the order of the steps, so the bits do not depend on the number of
// lanes. Products are rounded before they are subtracted: an FMA would miss that 2 - (1/3) 6 is 0.
#pragma once

#include "core/rows.cuh"
#include "core/scaling.cuh"

namespace cuinv {

// Where each of a lane's rows would be, had the rows been exchanged. One past the last is at -1.
template <class Design>
struct Positions {
  int of[Design::Rows];

  DEVICE Positions() {
    UNROLL
    for (int r = 0; r < Design::Rows; r++) of[r] = Design::exists(r) ? Design::row(r) : -1;
  }

  DEVICE void exchange(int k, int p) {
    UNROLL
    for (int r = 0; r < Design::Rows; r++) of[r] = of[r] == p ? k : of[r] == k ? p : of[r];
  }

  DEVICE int operator()(int r) const { return of[r]; }
};

template <class T, class Design>
struct LU : RowsOf<T, Design> {
  static constexpr int M = Design::M, N = Design::N, Steps = M < N ? M : N;
  static constexpr int Rows = Design::Rows, Lanes = Design::Lanes;
  using Real = RealOf<T>;
  using RowsOf<T, Design>::a;

  Positions<Design> position;
  T pivots[Rows] = {};       // the lane that holds row k keeps the pivot of step k,
  int partners[Rows] = {};   // and the position that it came from
  int exponents[Rows] = {};  // the factors are those of each row times 2^exponent
  bool is_scaled = false;    // whether any exponent may be other than 0
  bool is_finite = true;     // whether there is an answer

  DEVICE void factor(bool pivoted) {
    position = {};
    eliminate<0>(pivoted);
  }

  // Takes the matrix and factors it, with a second try if it left the range of its type. A value
  // that overflows reaches a pivot. A multiplier that underflows does harm only between rows so far
  // apart in size that their pivots are too.
  template <class Tile>
  DEVICE void factor_in_range(Tile from, bool is_wanted) {
    static_assert(M == N);
    this->take(from);
    ROLLED
    while (true) {
      factor(true);
      is_finite = !Design::first_row([&](int r) { return !is_below(pivots[r], infinity()); });
      const auto size = [&](int r) { return sum_of_parts(pivots[r]); };
      const Real greatest = Design::largest(size);
      const Real far_apart = power_of_two(greatest, RowRange<T>::Spread);
      const bool is_spread =
          Design::first_row([&](int r) { return size(r) * far_apart < greatest; });
      const bool retries = is_wanted && !is_scaled && (!is_finite || is_spread);
      if (!__any_sync(AllLanes, retries)) return;
      const bool has_top = is_finite && is_below(greatest, infinity());
      is_scaled = retries;
      take_scaled(from, has_top ? ilogb(greatest) : RowRange<T>::None);
    }
  }

  DEVICE int first_zero_pivot() const {
    return Design::first_row([&](int r) { return Design::row(r) < Steps && is_zero(pivots[r]); });
  }

  DEVICE Product<T> determinant() const {
    Product<T> product{select(is_finite, T{1}, not_a_number<T>())};
    UNROLL
    for (int k = 0; k < N; k++) {
      const T pivot = pivots[k % Rows];
      product.multiply(Design::from_holder(k, select(partners[k % Rows] != k, -pivot, pivot)));
    }
    int total = 0;
    UNROLL
    for (int r = 0; r < Rows; r++) total += exponents[r];
    product.exponent -= combine_lanes<Lanes - 1>(total, [](int a, int b) { return a + b; });
    return product;
  }

 private:
  // A loop makes the steps of each panel of columns. Each moves the panel along by one register,
  // so its own column is always the First.
  template <int First>
  DEVICE void eliminate(bool pivoted) {
    constexpr int End = Design::end_of_panel(First) < Steps ? Design::end_of_panel(First) : Steps;
    ROLLED
    for (int k = First; k < End; k++) {
      const unsigned choice = choose_pivot<First>(k, pivoted);
      const int p = M - choice / Lanes;
      position.exchange(k, p);
      const auto from_pivot_row = [&](int j) {
        T x = a[0][j];
        UNROLL
        for (int r = 1; r < Rows; r++) x = select(position(r) == k, a[r][j], x);
        return Lanes > 1 ? shuffle<Lanes>(x, choice % Lanes) : x;
      };

      const T pivot = from_pivot_row(First);
      T m[Rows];
      UNROLL
      for (int r = 0; r < Rows; r++) {
        pivots[r] = select(Design::row(r) == k, pivot, pivots[r]);
        partners[r] = Design::row(r) == k ? p : partners[r];
        m[r] =
            select(First < M - 1 && position(r) > k, multiplier(a[r][First], pivot), a[r][First]);
      }
      UNROLL
      for (int j = First + 1; j < N; j++) {
        const T u = from_pivot_row(j);
        const bool is_ahead = j >= End || k + j - First < End;
        UNROLL
        for (int r = 0; r < Rows; r++) {
          a[r][j - (j < End)] = select(is_ahead && position(r) > k, a[r][j] + -(m[r] * u), a[r][j]);
        }
      }
      UNROLL
      for (int r = 0; r < Rows; r++) a[r][End - 1] = m[r];
    }
    if constexpr (End < Steps) eliminate<End>(pivoted);
  }

  // LAPACK's rule: the largest |re| + |im| wins, and then the first; NaN counts as infinity.
  // Returns (M - its position) Lanes + its lane's rank.
  template <int Column>
  DEVICE unsigned choose_pivot(int k, bool pivoted) const {
    Real sizes[Rows];
    UNROLL
    for (int r = 0; r < Rows; r++) {
      const bool is_eligible = pivoted ? position(r) >= k : position(r) == k;
      sizes[r] = is_eligible ? fmin(sum_of_parts(a[r][Column]), Real{infinity()}) : -1;
    }
    const Real best = Design::largest([&](int r) { return sizes[r]; });
    int first = M;
    UNROLL
    for (int r = 0; r < Rows; r++) first = sizes[r] == best ? min(first, position(r)) : first;
    return group_max<Lanes>((M - first) * Lanes + Design::rank());
  }

  template <class Tile>
  DEVICE void take_scaled(Tile from, int top) {
    this->take(from);
    UNROLL
    for (int r = 0; r < Rows; r++) {
      RowRange<T> range;
      ROLLED
      for (int j = 0; j < N; j++) range.include(from.at(Design::slot(), Design::row_or_last(r), j));
      exponents[r] = is_scaled && Design::exists(r) ? range.scaling_exponent(top) : 0;
      UNROLL
      for (int j = 0; j < N; j++) a[r][j] = times(a[r][j], power_of_two(Real{}, exponents[r]));
    }
  }
};

}  // namespace cuinv
