// The permutation that LU's pivots stand for. Those out of range are passed over.
#include "core/staging.hpp"

namespace cuinv::CUINV_ISA {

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
