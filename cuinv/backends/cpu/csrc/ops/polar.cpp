// The polar decomposition and the nearest rotation. A = U S W^T gives U W^T, and conj(W) S W^T.
#include "ops/spectral/decomposer.hpp"

namespace cuinv::CUINV_ISA {
namespace {

Index factor_polar(const Job& job, bool is_rotation, Index first, Index last) {
  const int m = job.operands[0].rows, n = job.operands[0].columns;
  return with_decomposer<Svd, SvdOfTwo>(
      job, first, last, n, [&]<class Matrix, class Z = typename Matrix::Z>(auto& decomposer) {
        using Real = typename Z::Real;
        const bool is_long = decomposer.own.is_long;
        Matrix u(n, n), w(n, n), wt(n, n), x(n, n),
            room(m == n    ? 0
                 : is_long ? n
                           : m,
                 is_long ? m : n);
        const auto finish = [&](auto& svd, Real* to_u, Real* to_h) {
          svd.take_vectors(u, w);
          take_transpose(wt, w);
          if (is_rotation) {
            const auto least = wt.view().from(n - 1, 0);
            const auto is_mirrored = svd.is_mirrored();
            for (int v = 0; v < wt.vectors; v++)
              least.set(0, v, select(is_mirrored, -least(0, v), least(0, v)));
          }
          set_product(x, u, 0, wt);
          svd.write_lifted(x, room, to_u);
          if (is_rotation) return;
          set_hermitian_product(x, w, Conjugated, svd.values(), wt);
          write_unscaled(x, to_h, -svd.scaling.exponent, svd.invalid);
        };
        return decomposer.run(finish, Output<Real>{job.results[0], m * n * Z::Parts},
                              result_if<Real>(!is_rotation, job, 1, length_of(x)));
      });
}

}  // namespace

KERNEL Index polar(const Job& job, Index first, Index last) {
  return factor_polar(job, false, first, last);
}

KERNEL Index nearest_rotation(const Job& job, Index first, Index last) {
  return factor_polar(job, true, first, last);
}

}  // namespace cuinv::CUINV_ISA
