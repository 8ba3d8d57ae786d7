// Cholesky factors, or NaN where a matrix is not positive definite.
#include "ops/factors/factors.hpp"

namespace cuinv::CUINV_ISA {

KERNEL Index cholesky(const Job& job, Index first, Index last) {
  return with_form(job.operands[0], [&]<class Matrix>(auto n, auto) {
    using Z = typename Matrix::Z;
    using Real = typename Z::Real;
    constexpr int Group = Matrix::Group;
    const Index length = n * n * Z::Parts;
    const Index capacity = chunk_capacity<Real>(length, last - first, Group);
    Reader<Real> matrices(job.operands[0], capacity);
    Writer<Real> factors(job.results[0], length, capacity);
    Writer<std::int32_t> infos(job.results[1], 1, capacity);
    Matrix a(n, n);

    Index failures = 0;
    for_each_chunk(first, last, capacity, Group, [&](Chunk chunk) INLINE_LAMBDA {
      const Real* in = matrices.read(chunk);
      Real* const out = factors.place(chunk);
      std::int32_t* const info = infos.place(chunk);
      const Index earlier_failures = failures;
      for (Index item = 0; item < chunk.padded; item += Group) {
        a.read(in, item);
        if (job.options & Upper) a.transpose();
        factor_cholesky(a);
        if (job.options & Upper) a.transpose();
        a.write(out, item);
        const auto found = first_on_diagonal(a, [](Z root) { return ~(root.part[0] > 0); });
        failures += store_info<Group>(found, info + item, chunk.count - item);
      }
      for (Index item = 0; failures > earlier_failures && item < chunk.count; item++) {
        if (info[item]) fill_nan(out + item * length, length);
      }
      factors.commit(chunk);
      infos.commit(chunk);
    });
    return failures;
  });
}

}  // namespace cuinv::CUINV_ISA
