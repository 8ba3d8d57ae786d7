// A PseudoInverse finds the rank of a matrix Q W, and multiplies by W's pseudo-inverse.
//
// Most triangles prove to have full rank, so substitution is enough. Only the other triangles need
// an SVD, and those whose inverse would be good on one side only.
#pragma once

#include "ops/reduced_matrix.cuh"

namespace cuinv {

// Singular values up to the larger of `absolute` and `relative` times the largest count as zero.
struct Tolerances {
  double absolute, relative;
};

enum class Wanted { Rank, Solutions, Inverse };

template <class In, class Grid, int M, int K, Wanted Goal>
struct PseudoInverse : ReducedMatrix<In, Grid, M, K, Goal != Wanted::Rank, true> {
  using Matrix = ReducedMatrix<In, Grid, M, K, Goal != Wanted::Rank, true>;
  using T = Working<In>;
  using Real = RealOf<T>;
  using Svd = typename Matrix::Svd;
  using Vector = Column<T, Grid, K>;

  int rank = K;  // this is -1 if there is no answer

  DEVICE PseudoInverse(const char* data, const Layout& layout, long long batch,
                       Tolerances tolerances, bool is_hermitian, long long parts = 1)
      : Matrix(data, layout, batch, is_hermitian, parts) {
    const Real absolute = Real(tolerances.absolute) * this->scale, relative = tolerances.relative;
    const auto cutoff = [=](Real most) { return fmax(fmax(absolute, relative * most), Real{0}); };
    const bool is_valid = this->is_finite() && absolute == absolute && relative == relative;

    // Frobenius's norms of W and of its inverse bound the largest and the least singular value.
    const Real size = sqrt(sum_of_squares([](int j) { return Svd::left(j); }));
    const Real bound = cutoff(size);
    if constexpr (Goal == Wanted::Inverse) invert();
    const Real risk = sum_of_squares([=](int j) {
      return Goal == Wanted::Inverse ? Svd::right(j).scaled(bound)
                                     : divide<true>(Vector::unit(j, bound));
    });
    const bool is_lopsided = Goal == Wanted::Inverse && K > 2 && is_poor_right_inverse(size);
    needs_svd_ = is_valid && (!(4 * risk < 1) || is_lopsided);
    if (Grid::any_team(needs_svd_)) {
      Grid::sync();
      Svd::solve(needs_svd_);
    }
    if (needs_svd_) {
      const Real least = cutoff(Svd::value(0));
      while (rank > 0 && Svd::value(rank - 1) <= least) rank--;
    }
    if (!is_valid || (needs_svd_ && !(Svd::value(0) >= 0))) rank = -1;
  }

  // Returns W^+ b, or the adjoint of W^+ times b.
  template <bool Adjoint>
  DEVICE Vector multiply(const Vector& b) const {
    Vector x{};
    if (Grid::any_team(needs_svd_)) {
      ROLLED
      for (int k = 0; k < K; k++) {
        const Vector u = Svd::left(Svd::place(k)), v = Svd::right(Svd::place(k));
        const T along = (Adjoint ? v : u).dot(b);
        if (k < rank) x.add(Adjoint ? u : v, times(along, 1 / Svd::value(k)));
      }
    }
    if (Grid::any_team(!needs_svd_)) {
      const Vector quotient = divide<Adjoint>(b);
      if (!needs_svd_) x = quotient;
    }
    return x;
  }

  // Returns column j of the adjoint of W^+.
  DEVICE Vector adjoint_column(int j) const {
    static_assert(Goal == Wanted::Inverse);
    // Any team's SVD overwrites the inverses of all.
    return Grid::any_team(needs_svd_) ? multiply<true>(Vector::unit(j)) : Svd::right(j);
  }

 private:
  bool needs_svd_;

  // Leaves the adjoint of W's inverse in the place of V.
  static DEVICE void invert() {
    ROLLED
    for (int first = 0; first < K; first += Grid::Across) {
      const int j = first + Grid::across();
      const Vector column = divide<true>(Vector::unit(j));
      if (j < K) column.each([=](int i, T x) { Svd::v(i, j) = x; });
    }
    Grid::sync();
  }

  // Substitution makes X W - I small, but W X - I may be far above what an SVD would leave.
  static DEVICE bool is_poor_right_inverse(Real size) {
    const Real reach = sqrt(sum_of_squares([](int j) { return Svd::right(j); }));
    const Real residual = sqrt(sum_of_squares([](int i) {
      Vector sum = Vector::unit(i, -1);
      ROLLED
      for (int j = i - i % Grid::Across; j < K; j++)
        sum.add(Svd::right(j), conjugate(Svd::w(i, j)));
      return sum;
    }));
    return residual > size * reach * Epsilon<Real>;
  }

  // Returns the squared Frobenius norm of the matrix whose columns are column(j).
  template <class F>
  static DEVICE Real sum_of_squares(F column) {
    Real sum = 0;
    ROLLED
    for (int first = 0; first < K; first += Grid::Across) {
      const int j = first + Grid::across();
      const Real own = column(min(j, K - 1)).sum_of_squares();
      if (j < K) sum += own;
    }
    return Grid::sum_across(sum);
  }

  // Substitutes in W, or in its adjoint. Its diagonal is real.
  template <bool Adjoint>
  static DEVICE Vector divide(Vector x) {
    ROLLED
    for (int step = 0; step < K; step++) {
      const int k = Adjoint ? step : K - 1 - step;
      const Real pivot = real_part(Svd::w(k, k));
      const T found = map_parts(x.entry(k), [=](Real part) { return part / pivot; });
      x = x.map([=](int i, T rest) {
        const T entry = Adjoint ? conjugate(Svd::w(k, i)) : Svd::w(i, k);
        const bool is_later = Adjoint ? i > k : i < k;
        return select(i == k, found, select(is_later, multiply_add(entry, -found, rest), rest));
      });
    }
    return x;
  }
};

}  // namespace cuinv
