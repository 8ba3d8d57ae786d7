// LU for solves and determinants, which gives a second try to a matrix whose elimination left the
// range of its type. Scaling rows by powers of two is exact, and brings it back.
#pragma once

#include <math.h>

#include "ops/factors/factors.hpp"

namespace cuinv::CUINV_ISA {

template <class Matrix>
class GuardedLU {
  using Z = typename Matrix::Z;
  using Real = typename Z::Real;
  using Reals = typename Z::Reals;
  using Mask = typename Z::Mask;
  // Floor, Spread and Ceiling are exponents of two. Rows are kept above Floor, and within Spread of
  // the largest row. After an overflow, the largest row is brought down to Ceiling.
  static constexpr bool Single = sizeof(Real) == 4;
  static constexpr int Floor = Single ? -32 : -256, Spread = Single ? 90 : 900,
                       Ceiling = Single ? 88 : 980;

 public:
  bool is_scaled = false;  // whether the factors are those of rows times 2^exponent(row)

  explicit GuardedLU(int n)
      : n_(n), scaled_(Index{n} * n * Z::Parts * Matrix::Group), exponents_(n) {}

  INLINE Mask exponent(int row) const { return exponents_[row]; }

  // Reads and factors a group. Returns the lanes that have no answer, as with NaN in the matrix.
  //
  // A value that overflows reaches a pivot. A multiplier that underflows does harm only between
  // rows so far apart in size that their pivots are too.
  INLINE Mask factor(LU<Matrix>& a, const Real* batch) {
    constexpr Real FarApart = Single ? 0x1p90 : 0x1p900;  // 2^Spread
    is_scaled = false;
    for (;; batch = scaled_) {
      a.read(batch);
      factor_lu(a, a.pivot_rows, true);
      Reals poison{}, least = (Reals)a(0, 0).magnitude(), greatest = least;
      for (int k = 0; k < a.n; k++) {
        a(k, k).poison(poison);
        least = minimum(least, (Reals)a(k, k).magnitude());
        greatest = maximum(greatest, (Reals)a(k, k).magnitude());
      }
      const Mask suspect = (poison != poison) | (least * FarApart < greatest);
      if (is_scaled || !any(suspect) || !scale(batch, suspect, least, greatest + poison)) [[likely]]
        return poison != poison;
    }
  }

 private:
  // Scales the rows of the suspect matrices, and returns whether any row changed. The greatest
  // pivot is NaN after an overflow.
  NOINLINE bool scale(const Real* matrices, Mask suspect, Reals least, Reals greatest) {
    const int length = n_ * Z::Parts;
    for (int lane = 0; lane < Matrix::Group; lane++) {
      const bool in_range =
          least[lane] >= std::numeric_limits<Real>::min() && __builtin_isfinite(greatest[lane]);
      if (suspect[lane] && in_range && has_graded_columns(matrices + Index{lane} * n_ * length))
        suspect[lane] = 0;
    }
    for (int row = 0; row < Matrix::Group * n_; row++) {
      const int lane = row / n_;
      const int exponent =
          suspect[lane] ? row_exponent(matrices + row * length, greatest[lane]) : 0;
      if (lane == 0) exponents_[row] = Mask{} + exponent;
      exponents_[row % n_][lane] = exponent;
      is_scaled |= exponent != 0;
      const Real factor = scalbn(1.0, exponent);
      for (int e = row * length; e < (row + 1) * length; e++) scaled_[e] = matrices[e] * factor;
    }
    return is_scaled;
  }

  // The highest and the lowest exponent of a line's nonzero entries, which are `step` reals apart.
  struct Range {
    static constexpr int None = 1 << 16;
    int high = -None, low = None;  // high is None for a line that is not finite

    Range(const Real* line, int n, Index step) {
      for (int e = 0; e < n * Z::Parts; e++) {
        const double x = line[e / Z::Parts * step + e % Z::Parts];
        if (x == 0) continue;
        const int exponent = __builtin_isfinite(x) ? ilogb(x) : None;
        high = maximum(high, exponent), low = minimum(low, exponent);
      }
    }
  };

  // Graded columns spread the pivots too, but harm no multiplier. A sparse row then only looks
  // small, and would win a poor pivot if it were scaled. Such a matrix has an imbalance above zero,
  // as in ops/inv/equilibration.hpp, and no column whose own entries are far apart.
  bool has_graded_columns(const Real* a) const {
    const int length = n_ * Z::Parts;
    Index imbalance = 0;
    for (int k = 0; k < n_; k++) {
      const Range row(a + k * length, n_, Z::Parts), column(a + k * Z::Parts, n_, length);
      if (column.high - column.low > Spread) return false;
      imbalance += row.high - column.high;
    }
    return imbalance > 0;
  }

  // Scaling down can lose small entries, so it is done only after an overflow, and only as far as
  // keeps the row's entries normal.
  int row_exponent(const Real* row, double greatest) const {
    constexpr int Normal = std::numeric_limits<Real>::min_exponent - 1;
    const auto [high, low] = Range(row, n_, Z::Parts);
    if (high == Range::None || high == -Range::None) return 0;
    const bool overflowed = !__builtin_isfinite(greatest);
    if (overflowed && high > Ceiling) return minimum(0, maximum(Ceiling - high, Normal - low));
    const int floor = maximum(Floor, (overflowed ? Ceiling : ilogb(greatest)) - Spread);
    return minimum(maximum(0, floor - high), -Normal);
  }

  const int n_;
  SmallBuffer<Real> scaled_;
  SmallBuffer<Mask> exponents_;
};

}  // namespace cuinv::CUINV_ISA
