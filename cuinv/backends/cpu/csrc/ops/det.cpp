// Determinants, or their signs and logarithms.
#include "ops/factors/determinant.hpp"

namespace cuinv::CUINV_ISA {
namespace {

template <class Factors>
Index determinants(const Job& job, typename Factors::Size n, bool logarithmic, Index first,
                   Index last) {
  using Z = typename Factors::Z;
  using Real = typename Z::Real;
  constexpr int Group = Factors::Group;
  const Index capacity = chunk_capacity<Real>(n * n * Z::Parts, last - first, Group);
  Reader<Real> matrices(job.operands[0], capacity);
  Writer<Real> values(job.results[0], Z::Parts, capacity),
      logarithms(job.results[logarithmic], 1, capacity);
  Factors a(n);
  GuardedLU<Factors> lu(n);

  for_each_chunk(first, last, capacity, Group, [&](Chunk chunk) {
    const Real* in = matrices.read(chunk);
    for (Index item = 0; item < chunk.padded; item += Group) {
      const auto not_finite = lu.factor(a, in, item);
      store_determinants<Group>(determinant(lu, a, not_finite),
                                values.place(chunk) + item * Z::Parts,
                                logarithmic ? logarithms.place(chunk) + item : nullptr);
    }
    values.commit(chunk);
    if (logarithmic) logarithms.commit(chunk);
  });
  return 0;
}

Index run(const Job& job, bool logarithmic, Index first, Index last) {
  return with_factors(job.operands[0], [&]<class Factors>(auto n) {
    return determinants<Factors>(job, n, logarithmic, first, last);
  });
}

}  // namespace

KERNEL Index det(const Job& job, Index first, Index last) { return run(job, false, first, last); }
KERNEL Index slogdet(const Job& job, Index first, Index last) {
  return run(job, true, first, last);
}

}  // namespace cuinv::CUINV_ISA
