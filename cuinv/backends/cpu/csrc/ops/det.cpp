// Determinants, or their signs and logarithms.
#include "ops/factors/determinant.hpp"

namespace cuinv::CUINV_ISA {
namespace {

Index find_determinants(const Job& job, Result logarithms, Index first, Index last) {
  return with_form_to_factor(
      job.operands[0], last - first,
      [&]<class Matrix, class Real = typename Matrix::Real>(auto n, auto) {
        LU<Matrix> a(n);
        GuardedLU<Matrix> lu(n);
        const auto find = [&](Chunk, const Real* in, Real* values, Real* sizes) INLINE_LAMBDA {
          const auto product = determinant(lu, a, lu.factor(a, in));
          store_determinants<Matrix::Group>(product, values, logarithms.data ? sizes : nullptr);
          return 0;
        };
        return for_each_group(first, last, Matrix::Group, find, Input<Real>{job.operands[0]},
                              Output<Real>{job.results[0], Matrix::Z::Parts},
                              Output<Real>{logarithms, logarithms.data != nullptr});
      });
}

}  // namespace

KERNEL Index det(const Job& job, Index first, Index last) {
  return find_determinants(job, {}, first, last);
}

KERNEL Index slogdet(const Job& job, Index first, Index last) {
  return find_determinants(job, job.results[1], first, last);
}

}  // namespace cuinv::CUINV_ISA
