// g X^T, the gradient of a real log-determinant; but zero where the inverse X failed and g is zero.
#include "core/staging.hpp"

namespace cuinv::CUINV_ISA {
namespace {

template <class Real>
void scale(const Job& job, Index first, Index last) {
  const Index n = job.operands[0].rows, length = n * n;
  const Index capacity = chunk_capacity<Real>(length, last - first, 1);
  Reader<Real> inverses(job.operands[0], capacity), gradients(job.operands[1], capacity);
  Reader<std::int32_t> infos(job.operands[2], capacity);
  Writer<Real> results(job.results[0], length, capacity);

  for_each_chunk(first, last, capacity, 1, [&](Chunk chunk) {
    const Real *x = inverses.read(chunk), *g = gradients.read(chunk);
    const std::int32_t* info = infos.read(chunk);
    Real* out = results.place(chunk);
    for (Index item = 0; item < chunk.count; item++, x += length, g++) {
      const bool is_unused = info[item] && *g == 0;
      for (Index i = 0; i < n; i++) {
        for (Index j = 0; j < n; j++) *out++ = is_unused ? 0 : *g * x[j * n + i];
      }
    }
    results.commit(chunk);
  });
}

}  // namespace

KERNEL Index slogdet_backward(const Job& job, Index first, Index last) {
  with_numbers(job.operands[0], [&]<class Z>() { scale<typename Z::Real>(job, first, last); });
  return 0;
}

}  // namespace cuinv::CUINV_ISA
