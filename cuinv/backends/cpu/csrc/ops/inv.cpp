// Drives the inverse's kernels over a batch, alone or with a test of each result's condition.
#include <math.h>

#include <cstring>
#include <type_traits>

#include "core/staging.hpp"
#include "ops/inv/diagnose.hpp"
#include "ops/inv/equilibration.hpp"
#include "ops/inv/inverters.hpp"

namespace cuinv::CUINV_ISA {
namespace {

// Whether the results can be stored: only rounding to half precision can prevent it.
template <class Real>
bool can_store(const Job& job, const Real* results, Index length) {
  if constexpr (std::is_same_v<Real, float>) {
    const Format format = job.results[0].format;
    if (is_half(format)) return fits(format, results, length);
  }
  return true;
}

// Nothing smaller than this keeps all its digits when it is stored.
double least_normal(const Job& job) {
  const Format format = job.results[0].format;
  return is_half(format) ? with_half(format, [](auto half) { return half.LeastNormal; }) : 0;
}

template <class Z, class Inverter>
Index invert_with(const Job& job, Index first, Index last) {
  using Real = typename Z::Real;
  const int n = job.operands[0].rows;
  const Index length = Index{n} * n * Z::Parts;
  const Index capacity = chunk_capacity<Real>(length, last - first, Inverter::least_chunk(length));
  Inverter invert(n);
  Reader<Real> matrices(job.operands[0], capacity);
  Writer<Real> inverses(job.results[0], length, capacity);
  Writer<Status> infos(job.results[1], 1, capacity);

  Index failures = 0;
  for_each_chunk(first, last, capacity, Inverter::Group, [&](Chunk chunk) {
    const Real* in = matrices.place(chunk);
    Real* out = inverses.place(chunk);
    Status* status = infos.place(chunk);
    std::memset(status, 0, chunk.padded * sizeof(Status));
    prefetch_run(status, capacity, capacity * sizeof(Status));  // for the next chunk
    if (!invert(in, out, status, chunk.padded) || !can_store(job, out, chunk.count * length)) {
      for (Index i = 0; i < chunk.count; i++, in += length, out += length) {
        status[i] = diagnose<Z>(n, status[i], in, out);
        if (!status[i] && !can_store(job, out, length) && is_finite(in, length)) {
          fill_nan(out, length);
          status[i] = n + 1;
        }
        failures += status[i] != 0;
      }
    }
    inverses.commit(chunk);
    infos.commit(chunk);
  });
  return failures;
}

template <class Z, class Inverter>
Index invert_safely(const Job& job, Index first, Index last) {
  using Real = typename Z::Real;
  using Reals = typename Z::Reals;
  constexpr int W = Z::Lanes;
  const double threshold = job.scalars[0], ridge = job.scalars[1];
  const double fill_re = job.scalars[2], fill_im = job.scalars[3], fill_diagonal = job.scalars[4];
  const int n = job.operands[0].rows;
  const Index length = Index{n} * n * Z::Parts;
  const Index capacity = chunk_capacity<Real>(length, last - first, Inverter::least_chunk(length));
  Inverter invert(n);
  const bool equilibrates = job.options & Equilibrated;
  Equilibration<Z, Inverter::Group> scaling(equilibrates ? n : 0, ridge, capacity);
  Norms<Z> norms(n, equilibrates ? 0 : ridge, round_up(capacity, W));
  Reader<Real> matrices(job.operands[0], capacity);
  Writer<Real> inverses(job.results[0], length, capacity), rconds(job.results[2], 1, capacity);
  Writer<std::uint8_t> oks(job.results[1], 1, capacity);
  SmallBuffer<Real> room(length), fill(length);
  SmallBuffer<Status> status(capacity);
  for (Index e = 0; e < length; e++) fill[e] = e % Z::Parts ? fill_im : fill_re;
  for (Index k = 0; k < n; k++) fill[k * (n + 1) * Z::Parts] += Real(fill_diagonal);
  const Real least = threshold, infinity = __builtin_inf(), unit = norms.scale * norms.scale;
  // An inverse whose norm reaches this has a normal entry, and so cannot underflow.
  const double normal_norm = n * least_normal(job) * norms.scale;

  for_each_chunk(first, last, capacity, Inverter::Group, [&](Chunk chunk) {
    const Real* in = matrices.place(chunk);
    if (equilibrates) in = scaling.scale(in, chunk.padded);
    Real *out = inverses.place(chunk), *rcond = rconds.place(chunk);
    Real* scaled = equilibrates ? scaling.inverses() : out;
    std::uint8_t* ok = oks.place(chunk);
    prefetch_run(rcond, chunk.count);
    std::memset(status, 0, chunk.padded * sizeof(Status));
    for (Index i = 0; i < chunk.count; i++) ok[i] = 1;
    if (!invert(in, scaled, status, chunk.padded, &norms)) {
      for (Index i = 0; i < chunk.count; i++) {
        if (status[i] == Inverted) continue;
        const Real* a = with_ridge<Z>(in + i * length, n, 1, norms.ridge, room);
        diagnose<Z>(n, status[i], a, scaled + i * length);
        norms.of_inverses[i] = norms.norm(scaled + i * length);
      }
    }

    const bool all_finite = !equilibrates || scaling.unscale(out, chunk.padded);
    const bool all_fit = all_finite && can_store(job, out, chunk.count * length);
    const Real small = equilibrates ? scalbn(normal_norm, scaling.top_exponent()) : normal_norm;
    const auto survives = [&](Index i) {
      const Real* x = out + i * length;
      if (!all_finite && !is_finite(x, length)) return false;
      if (!all_fit && !can_store(job, x, length)) return false;
      if constexpr (std::is_same_v<Real, float>) {
        if (norms.of_inverses[i] < small) {
          return !underflows(job.results[0].format, x, scaled + i * length, length);
        }
      }
      return true;
    };
    for (Index item = 0; item < chunk.count; item += W) {
      const Reals of_matrix = load<Real>(norms.of_matrices + item);
      const Reals of_inverse = load<Real>(norms.of_inverses + item);
      const Reals quotient = minimum(unit / (of_matrix * of_inverse), broadcast(Real{1}));
      const auto both_finite = (of_matrix < infinity) & (of_inverse < infinity);
      const Reals found = both_finite ? quotient : of_matrix * 0;  // NaN if the input is at fault
      const auto passes = both_finite & (found >= least);
      if (item + W <= chunk.count && all_fit && !any(~passes | (of_inverse < small))) [[likely]] {
        store(rcond + item, found);
        continue;
      }
      for (Index i = item; i < smaller(item + W, chunk.count); i++) {
        rcond[i] = found[i - item];
        ok[i] = passes[i - item] && survives(i);
        if (!ok[i]) std::memcpy(out + i * length, fill, length * sizeof(Real));
      }
    }
    inverses.commit(chunk);
    oks.commit(chunk);
    rconds.commit(chunk);
  });
  return 0;
}

}  // namespace

KERNEL Index inv(const Job& job, Index first, Index last) {
  return with_numbers(job.operands[0], [&]<class Z>() {
    return job.operands[0].rows <= LargestInverseInLanes
               ? invert_with<Z, LaneKernel<Z>>(job, first, last)
               : invert_with<Z, ColumnKernel<Z>>(job, first, last);
  });
}

KERNEL Index safe_inv(const Job& job, Index first, Index last) {
  return with_numbers(job.operands[0], [&]<class Z>() {
    return job.operands[0].rows <= LargestInverseInLanes
               ? invert_safely<Z, LaneKernel<Z>>(job, first, last)
               : invert_safely<Z, ColumnKernelWithNorms<Z>>(job, first, last);
  });
}

}  // namespace cuinv::CUINV_ISA
