// -X^H G X^H: the gradient of an inverse X, or zero where it failed.
#include "core/forms.hpp"
#include "core/tiles.hpp"

namespace cuinv::CUINV_ISA {

KERNEL Index inv_backward(const Job& job, Index first, Index last) {
  return with_form_to_multiply(
      job.operands[0], last - first, [&]<class Matrix, class Z = typename Matrix::Z>(auto n, auto) {
        using Real = typename Z::Real;
        const Input<Real> inverses{job.operands[0]};
        Matrix adjoint(n, n), g(n, n), left(n, n);
        const auto run = [&](Chunk, const Real* x, const Real* gradients, const int* info,
                             Real* out) INLINE_LAMBDA {
          adjoint.read(x, true);
          if (Z::IsComplex)
            adjoint.fill([a = adjoint.view()](int i, int v) { return a(i, v).conjugate(); });
          g.read(gradients);
          multiply(left, adjoint.entries(), g, Tile::NegatedProduct);
          multiply(g, left.entries(), adjoint);
          g.write(out);
          zero_failed<Matrix::Group>(info, out, inverses.length);
          return 0;
        };
        return for_each_group(first, last, Matrix::Group, run, inverses,
                              Input<Real>{job.operands[1]}, Input<int>{job.operands[2]},
                              Output<Real>{job.results[0], inverses.length});
      });
}

}  // namespace cuinv::CUINV_ISA
