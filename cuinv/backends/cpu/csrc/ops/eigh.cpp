// The eigenvalues of Hermitian matrices, and their vectors if those are wanted.
#include "ops/spectral/decomposer.hpp"

namespace cuinv::CUINV_ISA {
namespace {

Index diagonalize(const Job& job, bool with_vectors, Index first, Index last) {
  const int n = job.operands[0].rows;
  return with_decomposer<Eigh, EighOfTwo>(
      job, first, last, with_vectors * n,
      [&]<class Matrix, class Z = typename Matrix::Z>(auto& decomposer) {
        using Real = typename Z::Real;
        const auto finish = [&](auto& eigh, Real* values, Real* vectors) {
          write_unscaled(eigh.values(), values, -eigh.scaling.exponent, eigh.invalid);
          if (!with_vectors) return;
          apply_sign_rule<Matrix>(eigh.vectors, nullptr);
          write_valid(eigh.vectors, vectors, eigh.invalid);
        };
        return decomposer.run(finish, Output<Real>{job.results[0], n},
                              result_if<Real>(with_vectors, job, 1, n * n * Z::Parts));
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
