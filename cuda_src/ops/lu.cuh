// This is LU with implicit pivoting: rows stay in their registers, and only their positions are
// exchanged.
//
// Each entry gets its updates in the order of the steps, so the bits do not depend on the number of
// lanes. Products are rounded before they are subtracted: an FMA would miss that 2 - (1/3) 6 is 0.
#pragma once

#include "core/pivoting.cuh"
#include "core/rows.cuh"
#include "core/scaling.cuh"

namespace cuinv {

// Positions says where each of a lane's rows would be, had the rows been exchanged. A row past the
// last is at -1.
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

// Keeps says what the rows hold afterwards. Each choice costs more than the one before.
enum class Keeps {
  Nothing,
  FiniteFactors,  // one entry that is not finite may turn any other into NaN
  Factors,
};

template <class T, class Design, Keeps Kept = Keeps::Factors>
struct LU : RowsOf<T, Design> {
  static constexpr bool KeepsFactors = Kept != Keeps::Nothing;
  static constexpr int M = Design::M, N = Design::N, Steps = M < N ? M : N;
  static constexpr int Rows = Design::Rows, Lanes = Design::Lanes;
  using Real = RealOf<T>;
  using RowsOf<T, Design>::a;

  Positions<Design> position;
  int partners[Rows] = {};   // the lane that holds row k keeps where step k's pivot came from
  int exponents[Rows] = {};  // the factors are those of each row times 2^exponent
  bool is_scaled = false;    // if this is false, every exponent is 0
  int first_zero_pivot;      // this counts from 1, and is 0 if no pivot is zero

  DEVICE void factor(bool pivoted) {
    position = {};
    first_zero_pivot = 0;
    product_ = {};
    least_ = ~0u, greatest_ = 0;
    eliminate<0>(pivoted);
  }

  // Loads the matrix and factors it, with a second try if it left the range of its type. A value
  // that overflows reaches a pivot. A multiplier that underflows does harm only between rows so far
  // apart in size that their pivots are too.
  template <class In>
  DEVICE void factor_in_range(void* memory, const char* data, const Layout& layout, Share items) {
    static_assert(M == N);
    this->template load<In>(memory, data, layout, items);
    ROLLED
    while (true) {
      factor(true);
      const Real greatest = magnitude_of<Real>(greatest_);
      const bool is_spread =
          magnitude_of<Real>(least_) * power_of_two(Real{}, RowRange<T>::Spread) < greatest;
      const bool retries =
          Design::slot() < items.count && !is_scaled && (!is_finite() || is_spread);
      if (!__any_sync(AllLanes, retries)) return;
      const bool has_top = is_finite() && is_below(greatest, infinity());
      is_scaled = retries;
      load_scaled<In>({data + layout.matrix_offset(Design::item_or_last(items)), layout},
                      has_top ? ilogb(greatest) : RowRange<T>::None);
    }
  }

  // Returns whether there is an answer.
  DEVICE bool is_finite() const { return is_below(product_.mantissa, infinity()); }

  DEVICE Product<T> determinant() const {
    int total = 0;
    UNROLL
    for (int r = 0; r < Rows; r++) total += exponents[r];
    return {select(is_finite(), product_.mantissa, not_a_number<T>()),
            product_.exponent - sum_of_lanes<Lanes - 1>(total)};
  }

 private:
  Product<T> product_;         // this multiplies the pivots so far, and the exchanges' signs
  unsigned least_, greatest_;  // these bound the pivots' magnitude_bits

  // A loop makes the steps of each panel of columns. Each moves the panel along by one register,
  // so its own column is always the First. Finished entries get a product with zero, which is
  // cheaper than passing over them. Only a factor that is not finite can tell the difference.
  template <int First>
  DEVICE void eliminate(bool pivoted) {
    // Narrow panels waste less, but take longer to compile.
    constexpr int Usual = N > 26 || N - First > 16 ? 4 : N - First > 8 ? 2 : 1;
    constexpr int Panel = sizeof(T) <= 8 || N <= 14 ? Usual : N <= 20 ? 4 : 8;
    constexpr int End = First + Panel < Steps ? First + Panel : Steps;
    ROLLED
    for (int k = First; k < End; k++) {
      const unsigned choice = choose_pivot<First>(k, pivoted);
      const int p = choice / Lanes;
      position.exchange(k, p);
      const auto from_pivot_row = [&](int j) {
        T x = a[0][j];
        UNROLL
        for (int r = 1; r < Rows; r++) x = select(position(r) == k, a[r][j], x);
        return Lanes > 1 ? shuffle<Lanes>(x, choice % Lanes) : x;
      };

      const T pivot = from_pivot_row(First);
      const Real scale = inverse_power_of_two(largest_part(pivot));
      const T mantissa = times(pivot, scale);
      product_.mantissa = product_.mantissa * select(p != k, -mantissa, mantissa);
      product_.exponent -= exponent_of_normal(scale);
      least_ = min(least_, magnitude_bits(pivot));
      greatest_ = max(greatest_, magnitude_bits(pivot));
      if (is_zero(pivot) & (first_zero_pivot == 0)) first_zero_pivot = k + 1;

      // The rows share a reciprocal, which the scale keeps in range. Zero needs no eliminating,
      // even with a pivot of zero; and with pivoting, there is nothing else under a zero pivot.
      const Pivot<T> divisor(select(pivoted & is_zero(pivot), T{1}, mantissa));
      T m[Rows], column[Rows];
      UNROLL
      for (int r = 0; r < Rows; r++) {
        partners[r] = Design::row(r) == k ? p : partners[r];
        const T x = a[r][First];
        const bool changes =
            (First < M - 1) & (!KeepsFactors | (position(r) > k)) & (pivoted | !is_zero(x));
        m[r] = select(changes, multiplier(times(x, scale), divisor), T{});
        column[r] = select(changes, -m[r], x);
      }
      UNROLL
      for (int j = First + 1; First < M - 1 && j < N; j++) {
        const bool is_ahead = !KeepsFactors || j >= End || k + j - First < End;
        const T u = select(is_ahead || Kept == Keeps::Factors, from_pivot_row(j), T{});
        UNROLL
        for (int r = 0; r < Rows; r++) {
          const bool passes = (Kept == Keeps::Factors) & (!is_ahead | (position(r) <= k));
          a[r][j - (j < End)] = select(passes, a[r][j], a[r][j] + m[r] * u);
        }
      }
      UNROLL
      for (int r = 0; KeepsFactors && r < Rows; r++) a[r][End - 1] = column[r];
    }
    // Four mantissas stay in range, even those of subnormal pivots; in double precision, eight
    // would.
    if (End % 4 == 0 || End == Steps) product_.multiply(T{1});
    if constexpr (End < Steps) eliminate<End>(pivoted);
  }

  static DEVICE T multiplier(T x, Pivot<T> pivot) {
    const T refined = pivot.multiplier(x);
    if constexpr (Kept == Keeps::Factors && !IsComplex<T>) {
      return refined == refined ? refined : x * -pivot.inverse;  // x / 0 and x / inf are not NaN
    } else {
      return refined;
    }
  }

  // LAPACK's rule: the largest |re| + |im| wins, and then the first; NaN is larger than infinity.
  // Returns the pivot's position * Lanes + its lane's rank.
  template <int Column>
  DEVICE unsigned choose_pivot(int k, bool pivoted) const {
    bool competes[Rows];
    UNROLL
    for (int r = 0; r < Rows; r++) competes[r] = pivoted ? position(r) >= k : position(r) == k;
    const auto keep_largest = [&](auto key) {
      unsigned best = 0;
      UNROLL
      for (int r = 0; r < Rows; r++) best = competes[r] ? max(best, key(r)) : best;
      best = group_max<Lanes>(best);
      UNROLL
      for (int r = 0; r < Rows; r++) competes[r] &= key(r) == best;
      return best;
    };
    if constexpr (Column < M - 1) {
      keep_largest([&](int r) { return magnitude_bits(a[r][Column]); });
      if constexpr (sizeof(Real) == 8) {
        keep_largest([&](int r) -> unsigned { return __double2loint(sum_of_parts(a[r][Column])); });
      }
    }
    return ~keep_largest(
        [&](int r) -> unsigned { return ~(position(r) * Lanes + Design::rank()); });
  }

  // This is rare, so it goes by elements, straight from global memory.
  template <class In>
  DEVICE void load_scaled(Source<In> matrix, int top) {
    int imbalance = 0;
    UNROLL
    for (int r = 0; r < Rows; r++) {
      RowRange<T> row, column;
      const int k = Design::row_or_last(r);
      ROLLED
      for (int e = 0; e < N; e++) {
        UNROLL
        for (int j = 1; j < N; j++) a[r][j - 1] = a[r][j];
        row.include(a[r][N - 1] = matrix(k, e));
        column.include(matrix(e, k));
      }
      exponents[r] = is_scaled && Design::exists(r) ? row.scaling_exponent(top) : 0;
      imbalance += Design::exists(r) ? row.imbalance(column) : 0;
    }
    const bool in_range =
        (top != RowRange<T>::None) & RowRange<T>::is_normal(magnitude_of<Real>(least_));
    const bool is_needless = (sum_of_lanes<Lanes - 1>(imbalance) > 0) & in_range;
    UNROLL
    for (int r = 0; r < Rows; r++) {
      exponents[r] = is_needless ? 0 : exponents[r];
      UNROLL
      for (int j = 0; j < N; j++) a[r][j] = times(a[r][j], power_of_two(Real{}, exponents[r]));
    }
    __syncwarp();
  }
};

}  // namespace cuinv
