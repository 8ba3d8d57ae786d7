// The cofactor matrix C, and the gradient of a determinant, which is g conj(C).
#include "ops/factors/complete_pivoting.hpp"
#include "ops/factors/determinant.hpp"

namespace cuinv::CUINV_ISA {
namespace {

// det(A) A^-T is accurate however ill-conditioned A is, if both come from the same factors. It
// is several times as quick as complete pivoting, which is left the matrices at the ends of the
// range.
template <class Matrix>
class Cofactors {
  using Z = typename Matrix::Z;
  using Real = typename Z::Real;
  using Reals = typename Z::Reals;
  static constexpr Real Moderate = sizeof(Real) == 4 ? 0x1p60 : 0x1p500;

 public:
  explicit Cofactors(int n) : n_(n), a_(n), lu_(n), c_(n, n) {}

  Matrix& run(const Real* in) {
    if (n_ <= 4) return replace(typename Z::Mask{}, in), c_;  // as where these sizes are unrolled
    const Product<Z> det = determinant(lu_, a_, lu_.factor(a_, in));
    const auto transpose = a_.entries().op(Transposed);
    invert_lower(transpose, c_);
    substitute(transpose, Upper | UnitDiagonal, c_);
    typename Z::Mask is_sound = det.mantissa.equals(det.mantissa);
    for (int k = n_ - 1; k >= 0; k--) {
      c_.exchange_rows(k, a_.pivot_rows[k], k);
      const auto size = (Reals)a_(k, k).magnitude();
      is_sound &= (size > 1 / Moderate) & (size < Moderate);
      if (lu_.is_scaled) is_sound &= lu_.exponent(k) == 0;
    }
    Reals poison{};
    c_.fill([&poison, det, inverse = c_.view()](int i, int v) {
      const Z entry = inverse(i, v) * det.mantissa;
      poison = (Reals)((typename Z::Mask)poison | (typename Z::Mask)(entry - entry).magnitude());
      return Product<Z>{entry, det.exponent}.value();
    });
    is_sound &= poison == 0;
    if (any(~is_sound)) replace(is_sound, in);
    return c_;
  }

 private:
  NOINLINE void replace(typename Z::Mask is_sound, const Real* in) {
    CompletePivoting<Z, int> careful(n_);
    if constexpr (Matrix::Group > 1) {
      auto& found = careful.run(in);
      c_.fill([&](int i, int j) { return select(is_sound, c_(i, j), found(i, j)); });
    } else {
      const Index length = Index{n_} * n_ * Z::Parts;
      Buffer<Real> group(Z::Lanes * length);
      for (int lane = 0; lane < Z::Lanes; lane++)
        std::memcpy(group + lane * length, in, length * sizeof(Real));
      careful.run(group).write(group);
      c_.read(group);
    }
  }

  const int n_;
  LU<Matrix> a_;
  GuardedLU<Matrix> lu_;
  Matrix c_;
};

Index find_cofactors(const Job& job, const Matrices& gradients, Index first, Index last) {
  return with_form_to_factor(
      job.operands[0], last - first, [&]<class Matrix, class Size>(Size n, auto) {
        using Z = typename Matrix::Z;
        using Real = typename Z::Real;
        const Input<Real> matrices{job.operands[0]};
        std::conditional_t<Known<Size> != 0, CompletePivoting<Z, Size>, Cofactors<Matrix>> method(
            n);
        const auto find = [&](Chunk, const Real* in, const Real* g, Real* out) INLINE_LAMBDA {
          Matrix& c = method.run(in);
          if (g) {
            const Z factor =
                Matrix::Group == 1 ? load_numbers<Z>(g, 1).broadcast_lane(0) : load_numbers<Z>(g);
            c.fill([=, all = c.view()](int i, int v) { return factor * all(i, v).conjugate(); });
          }
          c.write(out);
          return 0;
        };
        return for_each_group(first, last, Matrix::Group, find, matrices, Input<Real>{gradients},
                              Output<Real>{job.results[0], matrices.length});
      });
}

}  // namespace

KERNEL Index cofactor(const Job& job, Index first, Index last) {
  return find_cofactors(job, {}, first, last);
}

KERNEL Index det_backward(const Job& job, Index first, Index last) {
  return find_cofactors(job, job.operands[1], first, last);
}

}  // namespace cuinv::CUINV_ISA
