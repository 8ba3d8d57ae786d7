// The eigenvalues of Hermitian matrices, and their vectors if those are wanted.
#include "ops/spectral/eigh.hpp"

namespace cuinv::CUINV_ISA {
namespace {

Index diagonalize(const Job& job, bool with_vectors, Index first, Index last) {
  const int n = job.operands[0].rows;
  return with_form_to_decompose(job.operands[0], n, n, last - first, [&]<class Z, bool InLanes>() {
    using Real = typename Z::Real;
    Eigh<Z, InLanes> eigh(n, with_vectors);
    const auto run = [&](Chunk, const Real* in, Real* values, Real* vectors) {
      eigh.factor(in, job.options & Upper);
      write_unscaled(eigh.values(), values, -eigh.exponent, eigh.invalid);
      if (!with_vectors) return 0;
      apply_sign_rule<Form<Z, InLanes>>(eigh.vectors, nullptr);
      write_valid(eigh.vectors, vectors, eigh.invalid);
      return 0;
    };
    const Input<Real> matrices{job.operands[0]};
    return for_each_group(first, last, eigh.vectors.Group, run, matrices,
                          Output<Real>{job.results[0], n},
                          result_if<Real>(with_vectors, job, 1, matrices.length));
  });
}

}  // namespace

KERNEL Index eigh(const Job& job, Index first, Index last) {
  return diagonalize(job, true, first, last);
}

KERNEL Index eigvalsh(const Job& job, Index first, Index last) {
  return diagonalize(job, false, first, last);
}

}  // namespace cuinv::CUINV_ISA
