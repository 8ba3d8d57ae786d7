// g X^H, the gradient of a log-determinant; but zero where the inverse X failed and g is zero.
#include "core/staging.hpp"

namespace cuinv::CUINV_ISA {
namespace {

template <class Real, int Parts>
void scale(const Job& job, Index first, Index last) {
  const Index n = job.operands[0].rows, length = n * n * Parts;
  const Index capacity = chunk_capacity<Real>(length, last - first, 1);
  Reader<Real> inverses(job.operands[0], capacity), gradients(job.operands[1], capacity);
  Reader<std::int32_t> infos(job.operands[2], capacity);
  Writer<Real> results(job.results[0], length, capacity);

  for_each_chunk(first, last, capacity, 1, [&](Chunk chunk) {
    const Real *x = inverses.read(chunk), *g = gradients.read(chunk);
    const std::int32_t* info = infos.read(chunk);
    Real* out = results.place(chunk);
    for (Index item = 0; item < chunk.count; item++, x += length, out += length, g += Parts) {
      const bool is_unused = info[item] && g[0] == 0 && g[Parts - 1] == 0;
      // A part at a time: a compiler that sees both may fuse their products.
      for (int part = 0; part < Parts; part++) {
        const Real of_real = g[part], of_imaginary = part ? -g[0] : g[Parts - 1];
        for (Index i = 0; i < n; i++) {
          for (Index j = 0; j < n; j++) {
            const Real* z = x + (j * n + i) * Parts;
            const Real product = Parts == 1 ? of_real * z[0] : of_real * z[0] + of_imaginary * z[1];
            out[(i * n + j) * Parts + part] = is_unused ? 0 : product;
          }
        }
      }
    }
    results.commit(chunk);
  });
}

}  // namespace

KERNEL Index slogdet_backward(const Job& job, Index first, Index last) {
  with_numbers(job.operands[0],
               [&]<class Z>() { scale<typename Z::Real, Z::Parts>(job, first, last); });
  return 0;
}

}  // namespace cuinv::CUINV_ISA
