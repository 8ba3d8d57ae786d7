// g A^-H, the gradient of a log-determinant; but zero where A is singular and g is zero.
#include "ops/inv/as_a_step.hpp"

namespace cuinv::CUINV_ISA {

KERNEL Index slogdet_backward(const Job& job, Index first, Index last) {
  return with_form_to_invert(
      job.operands[0], last - first,
      [&]<class Matrix, class Z = typename Matrix::Z>(auto n, Index capacity) {
        using Real = typename Z::Real;
        constexpr int Group = Matrix::Group;
        const Index length = n * n * Z::Parts;
        Reader<Real> matrices(job.operands[0], capacity), gradients(job.operands[1], capacity);
        Writer<Real> results(job.results[0], length, capacity);
        SmallBuffer<int> info(capacity);
        Matrix x(n, n);
        for_each_chunk(first, last, capacity, Group, [&](Chunk chunk) {
          const Real* const g = gradients.place(chunk);
          Real* const out = results.place(chunk);
          invert_dense<Z>(n, matrices.place(chunk), out, info, chunk.padded);
          for (Index item = 0; item < chunk.padded; item += Group) {
            const Z factor = Group == 1 ? load_numbers<Z>(g + item * Z::Parts, 1).broadcast_lane(0)
                                        : load_numbers<Z>(g + item * Z::Parts);
            x.read(out + item * length, true);
            x.fill([=, all = x.view()](int i, int v) { return factor * all(i, v).conjugate(); });
            x.write(out + item * length);
          }
          for (Index item = 0; item < chunk.count; item++) {
            const bool is_unused =
                info[item] && g[item * Z::Parts] == 0 && g[(item + 1) * Z::Parts - 1] == 0;
            if (is_unused) std::memset(out + item * length, 0, length * sizeof(Real));
          }
          results.commit(chunk);
        });
        return 0;
      });
}

}  // namespace cuinv::CUINV_ISA
