// Determinants, or their signs and logarithms.
#include "ops/factors/determinant.hpp"

namespace cuinv::CUINV_ISA {
namespace {

Index run(const Job& job, bool logarithmic, Index first, Index last) {
  return with_form(job.operands[0], [&]<class Matrix>(auto n, auto) {
    using Z = typename Matrix::Z;
    using Real = typename Z::Real;
    constexpr int Group = Matrix::Group;
    const Index capacity = chunk_capacity<Real>(n * n * Z::Parts, last - first, Group);
    Reader<Real> matrices(job.operands[0], capacity);
    Writer<Real> values(job.results[0], Z::Parts, capacity);
    Writer<Real> logarithms(logarithmic ? job.results[1] : Result{}, 1, capacity);
    LU<Matrix> a(n);
    GuardedLU<Matrix> lu(n);

    for_each_chunk(first, last, capacity, Group, [&](Chunk chunk) INLINE_LAMBDA {
      const Real* in = matrices.read(chunk);
      for (Index item = 0; item < chunk.padded; item += Group) {
        const auto not_finite = lu.factor(a, in, item);
        store_determinants<Group>(determinant(lu, a, not_finite),
                                  values.place(chunk) + item * Z::Parts,
                                  logarithmic ? logarithms.place(chunk) + item : nullptr);
      }
      values.commit(chunk);
      logarithms.commit(chunk);
    });
    return 0;
  });
}

}  // namespace

KERNEL Index det(const Job& job, Index first, Index last) { return run(job, false, first, last); }
KERNEL Index slogdet(const Job& job, Index first, Index last) {
  return run(job, true, first, last);
}

}  // namespace cuinv::CUINV_ISA
