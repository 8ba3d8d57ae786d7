// Products of small matrices, one per SIMD lane.
#include "core/product.hpp"
#include "core/staging.hpp"

namespace cuinv::CUINV_ISA {
namespace {

template <class Z, class Size>
void products(const Job& job, Size rows, Size depth, Size columns, Index first, Index last) {
  using Real = typename Z::Real;
  const Index length = (rows * depth + depth * columns + rows * columns) * Z::Parts;
  const Index capacity = chunk_capacity<Real>(length, last - first, Z::Lanes);
  Reader<Real> lefts(job.operands[0], capacity), rights(job.operands[1], capacity);
  Writer<Real> results(job.results[0], rows * columns * Z::Parts, capacity);
  Lanes<Z, Size, Size> a(rows, depth), b(depth, columns), c(rows, columns);

  for_each_chunk(first, last, capacity, Z::Lanes, [&](Chunk chunk) INLINE_LAMBDA {
    const Real *left = lefts.read(chunk), *right = rights.read(chunk);
    for (Index item = 0; item < chunk.padded; item += Z::Lanes) {
      a.read(left, item);
      b.read(right, item);
      multiply(
          c, depth, [&](int i, int k) { return a(i, k); }, [&](int k, int j) { return b(k, j); });
      c.write(results.place(chunk), item);
    }
    results.commit(chunk);
  });
}

}  // namespace

KERNEL Index matmul(const Job& job, Index first, Index last) {
  const int rows = job.operands[0].rows, depth = job.operands[0].columns;
  const int columns = job.operands[1].columns;
  with_numbers(job.operands[0], [&]<class Z>() {
    if (rows != depth || depth != columns)
      return products<Z>(job, rows, depth, columns, first, last);
    with_size(rows, [&](auto n) { products<Z>(job, n, n, n, first, last); });
  });
  return 0;
}

}  // namespace cuinv::CUINV_ISA
