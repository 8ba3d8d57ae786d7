// The product of LU's pivots, with its exponent kept apart.
#include <math.h>

#include "guarded_lu.hpp"

namespace cuinv::CUINV_ISA {
namespace {

template <class Factors, class Z = typename Factors::Z>
INLINE Product<Z> determinant(GuardedLU<Factors>& lu, Factors& a, const typename Z::Real* batch,
                              Index item) {
  const auto not_finite = lu.factor(a, batch, item);
  Product<Z> product;
  for (int k = 0; k < a.n; k++) {
    product.multiply(a(k, k), k);
    product.negate_where(a.pivot_row(k) != k);
  }
  for (int k = 0; lu.is_scaled && k < a.n; k++) product.exponent -= lu.shift(k);
  product.mantissa = select(not_finite, Z::not_a_number(), product.mantissa + Z{});  // not -0
  return product;
}

template <class Factors>
Index determinants(const Job& job, typename Factors::Size n, bool logarithmic, Index first,
                   Index last) {
  using Z = typename Factors::Z;
  using Real = typename Z::Real;
  constexpr int Group = Factors::Group;
  const Index capacity = chunk_capacity<Real>(n * n * Z::Parts, last - first, Group);
  Reader<Real> matrices(job.operands[0], capacity);
  Writer<Real> values(job.results[0], Z::Parts, capacity), logarithms(job.results[1], 1, capacity);
  Factors a(n);
  GuardedLU<Factors> lu(n);

  for_each_chunk(first, last, capacity, Group, [&](Chunk chunk) {
    const Real* in = matrices.read(chunk);
    for (Index item = 0; item < chunk.padded; item += Group) {
      const Product<Z> product = determinant(lu, a, in, item);
      Z value = product.value();
      if (logarithmic) {
        const Z m = product.mantissa;
        const auto size = square_root((m * m.conjugate()).part[0]);
        value = Z::from_parts([&](int p) { return size == 0 ? size : m.part[p] / size; });
        Real* logarithm = logarithms.place(chunk) + item;
        for (int lane = 0; lane < Group; lane++) {
          logarithm[lane] = log(double{size[lane]}) + product.exponent[lane] * M_LN2;
        }
      }
      Real* out = values.place(chunk) + item * Z::Parts;
      for (int e = 0; e < Group * Z::Parts; e++) out[e] = value.part[e % Z::Parts][e / Z::Parts];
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

Index det(const Job& job, Index first, Index last) { return run(job, false, first, last); }
Index slogdet(const Job& job, Index first, Index last) { return run(job, true, first, last); }

}  // namespace cuinv::CUINV_ISA
