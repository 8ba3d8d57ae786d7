// The inverse of a positive-definite matrix, given the matrix or its Cholesky factor.
#include "ops/factors/factors.hpp"

namespace cuinv::CUINV_ISA {
namespace {

Index invert_positive(const Job& job, bool is_factored, Index first, Index last) {
  // A factor that lies by columns is read as its transpose.
  const bool is_flipped = is_factored && lies_by_columns(job.operands[0]);
  const Matrices given = is_flipped ? transposed(job.operands[0]) : job.operands[0];
  const int to_lower =
      (job.options & Upper ? Transposed | Conjugated : 0) ^ (is_flipped ? Transposed : 0);
  return with_form_to_factor(given, [&]<class Matrix, class Z = typename Matrix::Z>(auto n, auto) {
    using Real = typename Z::Real;
    constexpr int Group = Matrix::Group;
    const Input<Real> matrices{given};
    Matrix a(n, n);
    RowMajor<Z> room(Group == 1 ? n : 0, n);
    const auto invert = [&](Chunk group, const Real* in, Real* out, int* info) INLINE_LAMBDA {
      auto lower = a.entries().op(FactorsTranspose<Matrix> ? Transposed : 0);
      if (!is_factored) {
        a.read(in, FactorsTranspose<Matrix>);
        factor_cholesky(a);
      } else if constexpr (Group == 1) {
        lower = a.borrow(in).op(to_lower);
      } else {
        a.read(in, to_lower & Transposed);
        a.fill([&](int i, int j) {
          return j > i ? Z{} : to_lower & Conjugated ? a(i, j).conjugate() : a(i, j);
        });
      }
      const auto found = is_factored ? first_zero_on_diagonal(lower, n) : first_not_positive(a);
      const auto invalid = (found != 0) | has_infinite_diagonal(lower, n);
      if constexpr (Group == 1) {
        invert_cholesky(lower, a, room);
      } else {
        invert_cholesky(a);
      }
      a.write(out);
      fill_nan_where<Group>(invalid, out, matrices.length);
      return store_info<Group>(found, info, group.count);
    };
    return for_each_group(first, last, Group, invert, matrices,
                          Output<Real>{job.results[0], matrices.length},
                          Output<int>{job.results[1], 1});
  });
}

}  // namespace

KERNEL Index spd_inv(const Job& job, Index first, Index last) {
  return invert_positive(job, false, first, last);
}

KERNEL Index cholesky_inverse(const Job& job, Index first, Index last) {
  return invert_positive(job, true, first, last);
}

}  // namespace cuinv::CUINV_ISA
