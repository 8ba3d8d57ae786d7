// Selects, negates, conjugates or symmetrises the entries of small matrices.
#include "core/staging.hpp"

namespace cuinv::CUINV_ISA {
namespace {

// Returns the factor for one part of entry (i, j).
double weight(int options, Index i, Index j, bool is_imaginary) {
  const bool is_outside = i == j ? options & UnitDiagonal : (i < j) != bool(options & Upper);
  if (options & Triangle && is_outside) return 0;
  const bool is_halved = options & Hermitian || (options & HalfDiagonal && i == j);
  const bool is_negated = bool(options & Negated) != (is_imaginary && options & Conjugated);
  return (is_halved ? 0.5 : 1) * (is_negated ? -1 : 1) * (options & Doubled ? 2 : 1);
}

// A weight of zero drops the number, even if it is not finite.
template <class T>
INLINE T weighted(T x, T weight) {
  const T product = x * weight;
  return weight == 0 ? T{} : product;
}

template <class Real, int Parts>
void transform(const Job& job, Index first, Index last) {
  const Index rows = job.operands[0].rows, columns = job.operands[0].columns;
  const Index length = rows * columns * Parts,
              capacity = chunk_capacity<Real>(length, last - first, 1);
  Reader<Real> matrices(job.operands[0], capacity);
  Writer<Real> results(job.results[0], length, capacity);
  SmallBuffer<Real> weights(length);
  Real* next = weights;
  const auto extend = [&](Index count, Index i, Index j) {  // with the weight of entry (i, j)
    const Real re = weight(job.options, i, j, false), im = weight(job.options, i, j, true);
    for (; count > 0; count--, next += Parts) next[Parts - 1] = im, next[0] = re;
  };
  for (Index i = 0; i < rows; i++) {
    extend(smaller(i, columns), 1, 0), extend(i < columns, 0, 0), extend(columns - i - 1, 0, 1);
  }

  for_each_chunk(first, last, capacity, 1, [&](Chunk chunk) {
    const Real* a = matrices.place(chunk);
    Real* out = results.place(chunk);
    for (Index item = 0; item < chunk.count; item++, a += length, out += length) {
      const Real* from = a;
      if (job.options & Hermitian) {
        for (Index i = 0, e = 0; i < rows; i++) {
          for (Index j = 0; j < columns; j++, e += Parts) {
            const Real* mirror = a + (j * columns + i) * Parts;
            out[e] = a[e] + mirror[0];
            if (Parts == 2) out[e + 1] = a[e + 1] - mirror[1];
          }
        }
        from = out;
      }
      Index e = 0;
      for (; e + Width<Real> <= length; e += Width<Real>)
        store(out + e, weighted(load<Real>(from + e), load<Real>(weights + e)));
      for (; e < length; e++) out[e] = weighted(from[e], weights[e]);
    }
    results.commit(chunk);
  });
}

}  // namespace

KERNEL Index entrywise(const Job& job, Index first, Index last) {
  with_numbers(job.operands[0],
               [&]<class Z>() { transform<typename Z::Real, Z::Parts>(job, first, last); });
  return 0;
}

}  // namespace cuinv::CUINV_ISA
