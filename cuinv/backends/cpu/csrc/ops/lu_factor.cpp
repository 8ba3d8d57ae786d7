// LU, with LAPACK's pivots.
#include "ops/factors/factors.hpp"

namespace cuinv::CUINV_ISA {

KERNEL Index lu_factor(const Job& job, Index first, Index last) {
  return with_form(job.operands[0], [&]<class Matrix>(auto n, auto) {
    using Real = typename Matrix::Z::Real;
    constexpr int Group = Matrix::Group;
    const Index length = n * n * Matrix::Z::Parts;
    const Index capacity = chunk_capacity<Real>(length, last - first, Group);
    Reader<Real> matrices(job.operands[0], capacity);
    Writer<Real> factors(job.results[0], length, capacity);
    Writer<std::int32_t> pivots(job.results[1], n, capacity), infos(job.results[2], 1, capacity);
    LU<Matrix> a(n);

    Index failures = 0;
    for_each_chunk(first, last, capacity, Group, [&](Chunk chunk) INLINE_LAMBDA {
      const Real* in = matrices.read(chunk);
      for (Index item = 0; item < chunk.padded; item += Group) {
        a.read(in, item);
        factor_lu(a, a.pivot_rows, !(job.options & Unpivoted));
        a.write(factors.place(chunk), item);
        std::int32_t* rows = pivots.place(chunk) + item * n;
        for (int k = 0; k < n; k++) {
          for (int lane = 0; lane < Group; lane++) rows[lane * n + k] = a.pivot_rows[k][lane] + 1;
        }
        failures += store_info<Group>(first_zero_on_diagonal(a), infos.place(chunk) + item,
                                      chunk.count - item);
      }
      factors.commit(chunk);
      pivots.commit(chunk);
      infos.commit(chunk);
    });
    return failures;
  });
}

}  // namespace cuinv::CUINV_ISA
