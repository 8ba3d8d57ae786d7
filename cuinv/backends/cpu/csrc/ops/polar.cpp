// The polar decomposition and the nearest rotation. A = U S W^T gives U W^T, and conj(W) S W^T.
#include "ops/spectral/svd.hpp"

namespace cuinv::CUINV_ISA {
namespace {

Index factor_polar(const Job& job, bool is_rotation, Index first, Index last) {
  const int m = job.operands[0].rows, n = job.operands[0].columns;
  return with_form_to_decompose(job.operands[0], m, n, last - first, [&]<class Z, bool InLanes>() {
    using Real = typename Z::Real;
    Svd<Z, InLanes> svd(job, n);
    Form<Z, InLanes> u(n, n), w(n, n), wt(n, n), x(n, n),
        room(m > n ? svd.a.rows : 0, svd.a.columns);
    const auto run = [&](Chunk, const Real* in, Real* to_u, Real* to_h) {
      const auto scaling = svd.factor(in);
      svd.square.take_vectors(u, w);
      take_transpose(wt, w);
      if (is_rotation) {
        const auto least = wt.view().from(n - 1, 0);
        const auto is_mirrored = svd.square.is_mirrored();
        for (int v = 0; v < wt.vectors; v++)
          least.set(0, v, select(is_mirrored, -least(0, v), least(0, v)));
      }
      set_product(x, u, 0, wt);
      svd.write_lifted(x, room, to_u);
      if (is_rotation) return 0;
      set_hermitian_product(x, w, Conjugated, svd.square.values(), wt);
      write_unscaled(x, to_h, -scaling.exponent, svd.invalid);
      return 0;
    };
    const Input<Real> matrices{job.operands[0]};
    return for_each_group(first, last, x.Group, run, matrices,
                          Output<Real>{job.results[0], matrices.length},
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
