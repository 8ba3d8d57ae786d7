// The Frobenius norm, which is also the 2-norm of a column.
#include <math.h>

#include "core/staging.hpp"

namespace cuinv::CUINV_ISA {
namespace {

// Halving a long run keeps the rounding error small.
template <class Real>
Real sum_in_vectors(const Real* x, Index length) {
  constexpr int W = Width<Real>, Ways = 4;
  if (length > 16 * Ways * W) {
    const Index half = round_up(length / 2, Ways * W);
    return sum_in_vectors(x, half) + sum_in_vectors(x + half, length - half);
  }
  Vector<Real> sums[Ways] = {};
  const auto add = [&](int way, Vector<Real> v) { sums[way] = multiply_add(v, v, sums[way]); };
  for (; length >= Ways * W; length -= Ways * W, x += Ways * W) {
    UNROLL
    for (int way = 0; way < Ways; way++) add(way, load<Real>(x + way * W));
  }
  for (; length >= W; length -= W, x += W) add(0, load<Real>(x));
  if (length) add(1, load_first(x, length));
  return sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]))[0];
}

template <class Real>
INLINE Real sum_of_squares(const Real* x, Index length) {
  if (length > 9) return sum_in_vectors(x, length);
  Real sum = 0;
  for (Index e = 0; e < length; e++) sum += x[e] * x[e];
  return sum;
}

// Returns the largest magnitude, or NaN if there is one.
template <class Real>
Real largest_of(const Real* x, Index length) {
  using Z = Numbers<Real, 1>;
  typename Z::Mask largest{};
  for (; length > Z::Lanes; length -= Z::Lanes, x += Z::Lanes)
    largest = maximum(largest, load_numbers<Z>(x).magnitude());
  largest = maximum(largest, load_numbers<Z>(x, length).magnitude());
  return ((Vector<Real>)maximum_of_lanes(largest))[0];
}

// For entries whose squares overflow or underflow, or which are not finite.
template <class Real>
NOINLINE Real rescaled_norm(const Real* x, Index length, Real for_infinity) {
  const Real largest = largest_of(x, length);
  if (!(largest > 0)) return largest;
  if (!__builtin_isfinite(largest)) return for_infinity;
  const int exponent = ilogb(largest);
  SmallBuffer<Real> scaled(length);
  for (Index e = 0; e < length; e++) scaled[e] = scalbn(x[e], -exponent);
  return scalbn(square_root(sum_of_squares<Real>(scaled, length)), exponent);
}

template <class Real>
void find_norms(const Job& job, Index first, Index last) {
  // From here up to infinity, a sum has lost nothing that matters to underflow.
  constexpr Real LeastSum = sizeof(Real) == 4 ? 0x1p-80 : 0x1p-900;
  const Matrices& a = job.operands[0];
  const Index length = a.rows * a.columns * (a.is_complex ? 2 : 1);
  const Index capacity = chunk_capacity<Real>(length, last - first, 1);
  Reader<Real> items(a, capacity);
  Writer<Real> norms(job.results[0], 1, capacity);
  for_each_chunk(first, last, capacity, 1, [&](Chunk chunk) {
    const Real* x = items.place(chunk);
    Real* const out = norms.place(chunk);
    for (Index i = 0; i < chunk.count; i++, x += length) {
      const Real sum = sum_of_squares(x, length);
      out[i] = sum >= LeastSum && __builtin_isfinite(sum)
                   ? square_root(sum)
                   : rescaled_norm<Real>(x, length, job.scalars[0]);
    }
    norms.commit(chunk);
  });
}

}  // namespace

KERNEL Index frobenius(const Job& job, Index first, Index last) {
  const bool is_double = job.operands[0].format == Format::float64;
  (is_double ? find_norms<double> : find_norms<float>)(job, first, last);
  return 0;
}

}  // namespace cuinv::CUINV_ISA
