// -X^H G X^H, a matrix per SIMD lane: the gradient of an inverse X, or zero where it failed.
#include <cstring>

#include "core/lanes.hpp"
#include "core/product.hpp"
#include "core/staging.hpp"

namespace cuinv::CUINV_ISA {
namespace {

template <class Z, class Size, class Real = typename Z::Real>
void backward_lanes(Size n, const Real* inverses, const Real* gradients, Real* out, Index count) {
  Lanes<Z, Size, Size> x(n, n), g(n, n), left(n, n);
  for (Index item = 0; item < count; item += Z::Lanes) {
    x.read(inverses, item);
    g.read(gradients, item);
    for (int e = 0; e < n * n; e++) x[e] = x[e].conjugate();
    multiply(
        left, n, [&](int i, int k) { return -x(k, i); }, [&](int k, int j) { return g(k, j); });
    multiply(g, n, [&](int i, int k) { return left(i, k); }, [&](int k, int j) { return x(j, k); });
    g.write(out, item);
  }
}

}  // namespace

KERNEL Index inv_backward(const Job& job, Index first, Index last) {
  return with_numbers(job.operands[0], [&]<class Z>() {
    using Real = typename Z::Real;
    const int n = job.operands[0].rows;
    const Index length = Index{n} * n * Z::Parts;
    const Index capacity = chunk_capacity<Real>(length, last - first, Z::Lanes);
    Reader<Real> inverses(job.operands[0], capacity), gradients(job.operands[1], capacity);
    Reader<std::int32_t> infos(job.operands[2], capacity);
    Writer<Real> results(job.results[0], length, capacity);

    for_each_chunk(first, last, capacity, Z::Lanes, [&](Chunk chunk) {
      const Real *x = inverses.read(chunk), *g = gradients.read(chunk);
      Real* out = results.place(chunk);
      with_size(n, [&](auto size) { backward_lanes<Z>(size, x, g, out, chunk.padded); });
      const std::int32_t* info = infos.read(chunk);
      for (Index i = 0; i < chunk.count; i++) {
        if (info[i] != 0) std::memset(out + i * length, 0, length * sizeof(Real));
      }
      results.commit(chunk);
    });
    return 0;
  });
}

}  // namespace cuinv::CUINV_ISA
