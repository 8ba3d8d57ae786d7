// Products of matrices.
#include "core/forms.hpp"
#include "core/tiles.hpp"

namespace cuinv::CUINV_ISA {

KERNEL Index matmul(const Job& job, Index first, Index last) {
  const int rows = job.operands[0].rows, depth = job.operands[0].columns,
            columns = job.operands[1].columns;
  return with_numbers(job.operands[0], [&]<class Z, class Real = typename Z::Real>() {
    // Rows much shorter than a vector would waste most of it.
    const int longer = maximum(rows, depth);
    const bool in_lanes = suits_lanes<Z>(longer, columns, last - first) ||
                          (longer <= 32 && 4 * columns <= Z::Lanes && last - first >= Z::Lanes);
    return with_form<Z>(rows, depth, in_lanes, [&]<class Matrix>(auto m, auto k) {
      using Wide = typename Matrix::template Like<decltype(m), int>;
      Matrix a(m, k);
      Wide b(k, columns), c(m, columns);
      const auto product = [&](Chunk, const Real* left, const Real* right, Real* out)
                               INLINE_LAMBDA {
                                 b.read(right);
                                 multiply(c, a.borrow(left), b);
                                 c.write(out);
                                 return 0;
                               };
      return for_each_group(first, last, Matrix::Group, product, Input<Real>{job.operands[0]},
                            Input<Real>{job.operands[1]},
                            Output<Real>{job.results[0], Index{rows} * columns * Z::Parts});
    });
  });
}

}  // namespace cuinv::CUINV_ISA
