// Cholesky factors, or NaN where a matrix is not positive definite.
#include "ops/factors/factors.hpp"

namespace cuinv::CUINV_ISA {

KERNEL Index cholesky(const Job& job, Index first, Index last) {
  return with_form_to_factor(
      job.operands[0], last - first,
      [&]<class Matrix, class Real = typename Matrix::Real>(auto n, auto) {
        const Input<Real> matrices{job.operands[0]};
        const bool by_columns = bool(job.options & Upper) != FactorsTranspose<Matrix>;
        Matrix a(n, n);
        const auto factor = [&](Chunk group, const Real* in, Real* out, int* info) INLINE_LAMBDA {
          a.read(in, by_columns);
          factor_cholesky(a);
          const auto found = first_not_positive(a);
          a.write(out, by_columns);
          fill_nan_where<Matrix::Group>(found != 0, out, matrices.length);
          return store_info<Matrix::Group>(found, info, group.count);
        };
        return for_each_group(first, last, Matrix::Group, factor, matrices,
                              Output<Real>{job.results[0], matrices.length},
                              Output<int>{job.results[1], 1});
      });
}

}  // namespace cuinv::CUINV_ISA
