// LU, packed as LAPACK packs it, with its pivots.
#include "ops/factors/factors.hpp"

namespace cuinv::CUINV_ISA {

KERNEL Index lu_factor(const Job& job, Index first, Index last) {
  return with_form_to_factor(
      job.operands[0], last - first,
      [&]<class Matrix, class Real = typename Matrix::Real>(auto rows, auto columns) {
        constexpr int Group = Matrix::Group;
        const Input<Real> matrices{job.operands[0]};
        LU<Matrix> a(rows, columns);
        const auto factor = [&](Chunk group, auto in, Real* out, int* pivots,
                                int* info) INLINE_LAMBDA {
          a.read(in);
          factor_lu(a, a.pivot_rows, !(job.options & Unpivoted));
          a.write(out);
          for (int k = 0, n = a.n; k < n; k++) {
            for (int lane = 0; lane < Group; lane++)
              pivots[lane * n + k] = a.pivot_rows[k][lane] + 1;
          }
          return store_info<Group>(first_zero_on_diagonal(a.entries(), a.n), info, group.count);
        };
        return for_each_group(first, last, Group, factor, matrices,
                              Output<Real>{job.results[0], matrices.length},
                              Output<int>{job.results[1], a.n}, Output<int>{job.results[2], 1});
      });
}

}  // namespace cuinv::CUINV_ISA
