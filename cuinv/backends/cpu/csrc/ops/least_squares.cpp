// Least squares and the pseudo-inverse, from A = Q R, or from that of the transpose if A is wide.
#include "ops/spectral/square_svd.hpp"

namespace cuinv::CUINV_ISA {
namespace {

// The least exponent to which right-hand sides are scaled. It leaves a solution room to be far
// larger than usual.
constexpr int TargetOfSides = 8;

// Where R surely has full rank, this solves with R itself. That is quicker than its SVD, and keeps
// the digits of columns that differ in scale.
template <class Z, bool InLanes>
class PseudoInverse {
  using Matrix = Form<Z, InLanes>;
  using Real = typename Z::Real;
  using Reals = typename Z::Reals;
  using Mask = typename Z::Mask;

 public:
  Tall<Matrix> a;
  const int m = a.m, k = a.k;
  Reflections<Z, InLanes> q;
  Mask exponent, invalid, rank;
  Reals condition;  // bounds that of the singular values which are kept, or is not finite

  // It will solve for up to `width` columns at a time. Substitution suits a solution, whose
  // residual must be small. But it gives each column an error of its own, which makes a poor left
  // inverse. So a whole pseudo-inverse is made `by_inverse`: as a product with the inverse of R.
  NOINLINE PseudoInverse(const Job& job, int width, bool by_inverse)
      : a(job.operands[0], job.options),
        q(k, m, 0, maximum(k, width), a.is_long),
        r_(k, k),
        inverse_(k, k),
        u_(k, k),
        w_(k, k),
        between_(k, width),
        by_svd_(k, width),
        svd_(k, true),
        by_inverse_(by_inverse) {}

  // Whether right-hand sides are held as their transpose.
  bool has_long_sides() const { return a.is_long && !a.is_transposed; }

  NOINLINE void factor(const Real* dense, Reals atol, Reals rtol) {
    const auto scaling = a.read_scaled(dense, Scale<Z>::Headroom);
    exponent = scaling.exponent, lowering_ = Product<Z>::power_of_two(-scaling.excess);
    cutoff_ = {Scale<Z>(exponent - scaling.excess)(atol), rtol};
    invalid = scaling.not_finite | cutoff_.is_nan();
    q.triangularize(a, r_);
    // The Frobenius norms of R and its inverse bound its singular values.
    const Reals target = Product<Z>::power_of_two(Mask{} + Scale<Z>::Target);
    const Reals size = frobenius(r_, lowering_), cutoff = cutoff_.given(size);
    invert_lower(r_.entries().op(Transposed), inverse_);
    const Reals reach = frobenius(inverse_, target / lowering_);
    is_full_ =
        cutoff == 0 ? first_zero_on_diagonal(r_.entries(), k) == 0 : 2 * cutoff * reach < target;
    condition = size / target * reach;
    // That is a good left inverse. If it is a poor right inverse, the SVD gives a better one.
    constexpr Real Epsilon = std::numeric_limits<Real>::epsilon();
    if (by_inverse_ && k > 2) is_full_ &= ~(right_residual() > condition * Epsilon);
    rank = Mask{} + k;
    if (!any(~is_full_)) return;
    u_.fill([&, all = r_.view()](int i, int v) { return all(i, v).times(lowering_); });
    svd_.reduce(u_), svd_.iteration().diagonalize();
    invalid |= svd_.iteration().failed & ~is_full_;
    svd_.take_vectors(u_, w_);
    rank = is_full_ ? rank : cutoff_.rank(svd_.values());
    condition = is_full_ ? condition : size / cutoff;
  }

  // Replaces the first rows of X by their product with R^+, or with its adjoint.
  NOINLINE void solve(Matrix& matrix, bool is_adjoint) {
    const auto x = matrix.view(), between = between_.view(), by_svd = by_svd_.view();
    const int vectors = matrix.vectors;
    const auto for_each = [=, this](auto f) INLINE_LAMBDA {
      for (int i = 0; i < k; i++) {
        for (int v = 0; v < vectors; v++) f(i, v);
      }
    };
    if (any(~is_full_)) {  // R^+ = conj(W) S^+ U^H
      const auto u = u_.entries(), v = w_.entries().op(Conjugated);
      multiply(Tile::Product, between, (is_adjoint ? v : u).op(Transposed | Conjugated), x, k, k,
               vectors);
      for_each([&](int i, int v) {
        between.set(
            i, v,
            select(rank > i, between(i, v).times(lowering_ / svd_.values()(0, i).part[0]), Z{}));
      });
      multiply(Tile::Product, by_svd, is_adjoint ? u : v, between, k, k, vectors);
    }
    if (any(is_full_) && by_inverse_) {
      multiply_by_inverse(matrix, between_);
    } else if (any(is_full_)) {
      substitute(r_.entries().op(is_adjoint ? Transposed | Conjugated : 0), is_adjoint ? 0 : Upper,
                 x, k, vectors);
    }
    if (any(~is_full_))
      for_each([&](int i, int v) { x.set(i, v, select(is_full_, x(i, v), by_svd(i, v))); });
  }

 private:
  static constexpr int LargestByLoops = 6;  // Tiles take longer to start than these products take.

  // Replaces X by R^-1 X.
  void multiply_by_inverse(Matrix& matrix, Matrix& room) {
    const auto inverse = inverse_.entries().op(Transposed);
    const auto x = matrix.view(), product = room.view();
    const int vectors = matrix.vectors, n = k;
    if (n > LargestByLoops) {
      multiply(Tile::Product, product, inverse, x, n, n, vectors);
      return matrix.fill([=](int i, int v) { return product(i, v); });
    }
    for (int i = 0; i < n; i++) {
      const Z own = inverse.stored(i, i);
      for (int v = 0; v < vectors; v++) x.set(i, v, own * x(i, v));
      for (int j = i + 1; j < n; j++) {
        const Z entry = inverse.stored(i, j);
        for (int v = 0; v < vectors; v++) add_product(x, i, v, entry, x(j, v));
      }
    }
  }

  // Returns |I - R R^-1|. Its diagonal holds only one rounding, and may be left out.
  Reals right_residual() {
    if (k > LargestByLoops) {
      take_transpose(u_, inverse_);
      w_.fill([](int i, int v) { return select(Matrix::columns_of(v) == i, Z::one(), Z{}); });
      subtract_product(w_, r_, 0, u_);
      return frobenius(w_, broadcast(Real{1}));
    }
    Reals squares{};
    for (int j = 1; j < k; j++) {
      for (int i = 0; i < j; i++) {
        Z entry{};
        for (int l = i; l <= j; l++) entry.add_product(r_(i, l), inverse_(j, l));
        squares += squared_size(entry);
      }
    }
    return square_root(squares);
  }

  NOINLINE Reals frobenius(Matrix& matrix, Reals scale) {
    const auto x = matrix.view();
    Reals total{};
    for (int v = 0, n = k; v < matrix.vectors; v++) {
      Reals sums{};
      for (int i = 0; i < n; i++) sums += squared_size(x(i, v).times(scale));
      for (int j = 0; j < smaller(Matrix::Span, n - v * Matrix::Span); j++)
        total += InLanes ? sums : broadcast(sums[j]);
    }
    return square_root(total);
  }

  Matrix r_, inverse_, u_, w_, between_, by_svd_;
  SquareSvd<Z, InLanes> svd_;
  const bool by_inverse_;
  Cutoff<Z> cutoff_;
  Reals lowering_;  // takes R to the scale that its SVD and the cutoff have
  Mask is_full_;
};

// Each column has a scale of its own, so that its bits do not depend on the others.
template <class Z, bool InLanes, class Matrix = Form<Z, InLanes>>
NOINLINE void solve_columns(PseudoInverse<Z, InLanes>& p, Matrix& given, Matrix& found,
                            typename Z::Mask* largest) {
  const bool is_wide = p.a.is_transposed;  // then conj(X) = Q R^+H conj(B)
  const auto b = given.view();
  // A side is scaled as high as the condition number allows, to keep its small entries.
  const auto highest =
      Scale<Z>::exponent_for(largest_part(Z(p.condition + 1))) + Scale<Z>::Headroom;
  const auto target = maximum(highest, typename Z::Mask{} + TargetOfSides);
  const auto exponent_for = [=](auto size) {
    return Scale<Z>::exponent_for(size) - Scale<Z>::Target + target;
  };
  const auto x = found.view();
  if (!InLanes && p.has_long_sides()) {
    for (int v = 0; v < found.vectors; v++) largest[v] = typename Z::Mask{};
    for (int j = 0; j < given.rows; j++) {
      typename Z::Mask own{};
      for (int v = 0; v < given.vectors; v++) own = maximum(own, largest_part(b(j, v)));
      own = maximum_of_lanes(own), largest[j / Z::Lanes][j % Z::Lanes] = own[0];
      const Scale<Z> scale(exponent_for(own));
      for (int v = 0; v < given.vectors; v++) b.set(j, v, scale(b(j, v)));
    }
  } else {
    for (int v = 0; v < given.vectors; v++) {
      typename Z::Mask own{};
      for (int i = 0; i < given.rows; i++) own = maximum(own, largest_part(b(i, v)));
      const Scale<Z> scale(exponent_for(largest[v] = own));
      for (int i = 0; i < given.rows; i++)
        b.set(i, v, scale(is_wide ? b(i, v).conjugate() : b(i, v)));
    }
  }
  if (is_wide) p.solve(given, true);
  if (!is_wide) p.q.multiply_by_adjoint(given);
  if (!InLanes && p.has_long_sides()) {
    take_transpose(found, given);
  } else {
    found.fill([=, k = p.k](int i, int v) { return i < k ? b(i, v) : Z{}; });
  }
  is_wide ? p.q.multiply(found, found.columns) : p.solve(found, false);
  for (int v = 0; v < found.vectors; v++) {
    const auto invalid = p.invalid | Scaling<Z>(largest[v]).not_finite;
    const Scale<Z> scale(p.exponent - exponent_for(largest[v]));
    for (int i = 0; i < found.rows; i++) {
      const Z z = scale(is_wide ? x(i, v).conjugate() : x(i, v)) + Z{};
      x.set(i, v, select(invalid, Z::not_a_number(), z));
    }
  }
}

Index invert_pseudo(const Job& job, bool has_arrays, Index first, Index last) {
  const Matrices &given = job.operands[0], none{};
  return with_form_to_decompose(
      given, given.rows, given.columns, last - first, [&]<class Z, bool InLanes>() {
        using Real = typename Z::Real;
        PseudoInverse<Z, InLanes> p(job, maximum(given.rows, given.columns), true);
        const bool is_long = p.a.is_long, is_wide = p.a.is_transposed;
        Form<Z, InLanes> room(is_long ? 0 : p.k, p.m), &q = p.a, &x = is_long ? q : room;
        const auto tolerance = [&](const Real* own, int place) {
          return !own      ? broadcast<Real>(job.scalars[place])
                 : InLanes ? load<Real>(own)
                           : broadcast(*own);
        };
        const auto run = [&](Chunk, const Real* in, const Real* atol, const Real* rtol, Real* out) {
          p.factor(in, tolerance(atol, 0), tolerance(rtol, 1));
          p.q.expand(q);
          if (!is_long) take_transpose(x, q);
          const auto target = broadcast<Real>(1 << TargetOfSides);
          x.fill([=, all = x.view()](int i, int v) { return all(i, v).conjugate().times(target); });
          p.solve(x, false);
          if (is_wide && !is_long) take_transpose(q, x);
          write_unscaled(is_wide ? q : x, out, p.exponent - TargetOfSides, p.invalid,
                         is_wide && is_long);
          return 0;
        };
        return for_each_group(first, last, x.Group, run, Input<Real>{given},
                              Input<Real>{has_arrays ? job.operands[1] : none},
                              Input<Real>{has_arrays ? job.operands[2] : none},
                              Output<Real>{job.results[0], length_of(x)});
      });
}

}  // namespace

KERNEL Index pinv(const Job& job, Index first, Index last) {
  return invert_pseudo(job, true, first, last);
}

KERNEL Index pinv_by_numbers(const Job& job, Index first, Index last) {
  return invert_pseudo(job, false, first, last);
}

KERNEL Index lstsq(const Job& job, Index first, Index last) {
  const int m = job.operands[0].rows, n = job.operands[0].columns;
  const Index sides = job.operands[1].columns, count = sides > 32 ? 0 : last - first;
  const Index columns = maximum(smaller(m, n), smaller(sides, 33));
  return with_form_to_decompose(
      job.operands[0], maximum(m, n), columns, count, [&]<class Z, bool InLanes>() {
        using Real = typename Z::Real;
        // Many sides go through the cache a block at a time.
        const int width =
            InLanes ? sides : smaller(sides, round_up(divide_up(4096, m + n), 4 * Z::Lanes));
        PseudoInverse<Z, InLanes> p(job, width, false);
        const bool is_long = p.has_long_sides();
        Form<Z, InLanes> b(is_long ? width : m, is_long ? m : width), x(n, width);
        SmallBuffer<typename Z::Mask> largest(x.vectors);
        const auto run = [&](Chunk, const Real* a, const Real* in, Real* out, std::int64_t* ranks) {
          p.factor(a, typename Z::Reals{}, broadcast<Real>(job.scalars[0]));
          store_ranks<Form<Z, InLanes>::Group>(p.rank, p.invalid, ranks);
          for (Index side = 0; side < sides; side += width) {
            if constexpr (InLanes) {
              b.read(in), solve_columns(p, b, x, largest), x.write(out);
            } else {
              if (side && job.checkpoint) job.checkpoint(job.checkpoint_argument);
              x.narrow_to(smaller(width, sides - side));
              is_long ? b.shorten_to(x.columns) : b.narrow_to(x.columns);
              b.read(in + side * Z::Parts, is_long, sides * Z::Parts);
              solve_columns(p, b, x, largest);
              x.write(out + side * Z::Parts, false, sides * Z::Parts);
            }
          }
          return 0;
        };
        return for_each_group(first, last, b.Group, run, Input<Real>{job.operands[0]},
                              Input<Real>{job.operands[1]},
                              result_if<Real>(sides, job, 0, n * sides * Z::Parts),
                              Output<std::int64_t>{job.results[1], 1});
      });
}

}  // namespace cuinv::CUINV_ISA
