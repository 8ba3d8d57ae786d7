// The factorisations whose factors are the result.
#include "ops/factors/factors.hpp"

namespace cuinv::CUINV_ISA {

KERNEL Index lu_factor(const Job& job, Index first, Index last) {
  return with_factors(job.operands[0], [&]<class Factors>(auto n) {
    using Real = typename Factors::Z::Real;
    constexpr int Group = Factors::Group;
    const Index length = n * n * Factors::Z::Parts;
    const Index capacity = chunk_capacity<Real>(length, last - first, Group);
    Reader<Real> matrices(job.operands[0], capacity);
    Writer<Real> factors(job.results[0], length, capacity);
    Writer<std::int32_t> pivots(job.results[1], n, capacity), infos(job.results[2], 1, capacity);
    Factors a(n);

    Index failures = 0;
    for_each_chunk(first, last, capacity, Group, [&](Chunk chunk) {
      const Real* in = matrices.read(chunk);
      for (Index item = 0; item < chunk.padded; item += Group) {
        a.read(in, item);
        a.factor_lu(!(job.options & Unpivoted));
        a.write(factors.place(chunk), item);
        std::int32_t* rows = pivots.place(chunk) + item * n;
        for (int k = 0; k < n; k++) {
          for (int lane = 0; lane < Group; lane++) rows[lane * n + k] = a.pivot_row(k)[lane] + 1;
        }
        failures +=
            report<Group>(first_zero_on_diagonal(a), infos.place(chunk) + item, chunk.count - item);
      }
      factors.commit(chunk);
      pivots.commit(chunk);
      infos.commit(chunk);
    });
    return failures;
  });
}

KERNEL Index cholesky(const Job& job, Index first, Index last) {
  return with_factors(job.operands[0], [&]<class Factors>(auto n) {
    using Z = typename Factors::Z;
    using Real = typename Z::Real;
    constexpr int Group = Factors::Group;
    const Index length = n * n * Z::Parts;
    const Index capacity = chunk_capacity<Real>(length, last - first, Group);
    Reader<Real> matrices(job.operands[0], capacity);
    Writer<Real> factors(job.results[0], length, capacity);
    Writer<std::int32_t> infos(job.results[1], 1, capacity);
    Factors a(n);

    Index failures = 0;
    for_each_chunk(first, last, capacity, Group, [&](Chunk chunk) {
      const Real* in = matrices.read(chunk);
      Real* const out = factors.place(chunk);
      std::int32_t* const info = infos.place(chunk);
      const Index earlier_failures = failures;
      for (Index item = 0; item < chunk.padded; item += Group) {
        a.read(in, item);
        if (job.options & Upper) a.transpose();
        a.factor_cholesky();
        if (job.options & Upper) a.transpose();
        a.write(out, item);
        const auto found = first_on_diagonal(a, [](Z root) { return ~(root.part[0] > 0); });
        failures += report<Group>(found, info + item, chunk.count - item);
      }
      for (Index item = 0; failures > earlier_failures && item < chunk.count; item++) {
        for (Index e = 0; info[item] && e < length; e++) out[item * length + e] = __builtin_nan("");
      }
      factors.commit(chunk);
      infos.commit(chunk);
    });
    return failures;
  });
}

KERNEL Index row_order(const Job& job, Index first, Index last) {
  const Index n = job.operands[0].columns;
  const Index capacity = chunk_capacity<std::int32_t>(n, last - first, 1);
  Reader<std::int32_t> all_pivots(job.operands[0], capacity);
  for_each_chunk(first, last, capacity, 1, [&](Chunk chunk) {
    const std::int32_t* pivots = all_pivots.read(chunk);
    std::int32_t* order = static_cast<std::int32_t*>(job.results[0].data) + chunk.first * n;
    for (Index item = 0; item < chunk.count; item++, pivots += n, order += n) {
      for (int k = 0; k < n; k++) order[k] = k;
      for (int k = 0; k < n; k++) {
        if (pivots[k] < 1 || pivots[k] > n) continue;
        const std::int32_t displaced = order[k];
        order[k] = order[pivots[k] - 1];
        order[pivots[k] - 1] = displaced;
      }
    }
  });
  return 0;
}

}  // namespace cuinv::CUINV_ISA
