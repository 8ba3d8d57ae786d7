// Drives the inverse's kernels over a batch.
#include <cstring>
#include <type_traits>

#include "buffer.hpp"
#include "inverse_columns.hpp"
#include "inverse_picks.hpp"
#include "inverse_swaps.hpp"
#include "job.hpp"
#include "rescue.hpp"
#include "staging.hpp"

namespace cuinv::CUINV_ISA {
namespace {

constexpr int LargestForLanes = 16;

// Swaps cost in proportion to the rows, and picks to the lanes. Measured on Zen 5 with 4, 8 and 16
// lanes: swaps are 1.4 to 2.4 times as fast at n = 5, and the two meet near n = lanes + 4.
template <class Z, int N>
bool invert_lanes(const typename Z::Real* in, typename Z::Real* out, Status* status, Index count) {
  bool all_well = true;
  for (Index i = 0; i < count; i += Z::Lanes) {
    const Index offset = i * N * N * Z::Parts;
    prefetch<Z::Lanes * N * N * Z::Parts>(in + offset);
    prefetch<Z::Lanes * N * N * Z::Parts>(out + offset);
    if constexpr (N <= 4) {
      all_well &= invert_unrolled<Z, N>(in + offset, out + offset, status + i);
    } else if constexpr (N <= Z::Lanes + 4) {
      all_well &= invert_by_swaps<Z, N>(in + offset, out + offset, status + i);
    } else {
      all_well &= invert_by_picks<Z, N>(in + offset, out + offset, status + i);
    }
  }
  return all_well;
}

// A kernel inverts dense matrices, Group at a time. It sets the status of any that are in trouble,
// and returns whether all went well.
template <class Z>
struct LaneKernel {
  using Real = typename Z::Real;
  static constexpr int Group = Z::Lanes;
  bool (*function)(const Real*, Real*, Status*, Index) = nullptr;

  static int least_chunk(Index) { return Group; }
  explicit LaneKernel(int n) {
    for_each_constant<LargestForLanes>([&](auto i) {
      if (n == i + 1) function = invert_lanes<Z, i + 1>;
    });
  }
  bool operator()(const Real* in, Real* out, Status* status, Index count) const {
    return function(in, out, status, count);
  }
};

// A step is one long chain of latencies, so two matrices take turns while both fit in the L1 cache.
// Measured on Zen 5: up to a quarter faster, and no faster beyond 16 KiB each.
template <class Z>
struct ColumnKernel {
  using Real = typename Z::Real;
  static constexpr int Group = 1;
  ColumnInverter<Z> inverters[2];
  Index n, row, length;

  static int least_chunk(Index length) { return length * sizeof(Real) <= 16 << 10 ? 2 : 1; }
  explicit ColumnKernel(int n)
      : inverters{ColumnInverter<Z>(n), ColumnInverter<Z>(n)},
        n(n),
        row(n * Z::Parts),
        length(n * row) {}

  bool operator()(const Real* in, Real* out, Status* status, Index count) {
    bool all_well = true;
    for (; count > 0; count -= 2, in += 2 * length, out += 2 * length, status += 2) {
      const int together = smaller(count, 2);
      for (int m = 0; m < together; m++) inverters[m].read(in + m * length);
      for (int k = 0; k < n; k++) {
        prefetch_run(in + together * (length + k * row), together * row);
        prefetch_run(out + together * k * row, together * row);
        for (int m = 0; m < together; m++) inverters[m].step(k);
      }
      for (int m = 0; m < together; m++) {
        status[m] = inverters[m].write(out + m * length);
        all_well &= status[m] == Inverted;
      }
    }
    return all_well;
  }
};

// Whether the results can be stored: only rounding to half precision can prevent it.
template <class Real>
bool can_store(const Job& job, const Real* results, Index length) {
  if constexpr (std::is_same_v<Real, float>) {
    const Format format = job.results[0].format;
    if (is_half(format)) return fits(format, results, length);
  }
  return true;
}

// Gives a matrix that may be in trouble its final result, and returns its info.
template <class Z, class Real>
Status settle(const Job& job, Status status, const Real* in, Real* out) {
  const int n = job.operands[0].rows, length = n * n * Z::Parts;
  const auto fill_nan = [&](Status info) {
    for (int e = 0; e < length; e++) out[e] = __builtin_nan("");
    return info;
  };
  if (status == Doubtful) status = first_zero_pivot<Z>(in, n);
  if (status == NotFinite) {
    for (int e = 0; e < length; e++) {
      if (!__builtin_isfinite(in[e])) return fill_nan(0);
    }
    status = rescue<Z::Parts>(in, out, n, [n](const Real* scaled, Real* result) {
      ColumnKernel<Z> invert(n);
      Status outcome;
      invert(scaled, result, &outcome, 1);
      return outcome;
    });
  }
  if (status > 0) return fill_nan(status);
  return can_store(job, out, length) ? 0 : fill_nan(n + 1);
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
    const Real* in = matrices.read(chunk);
    Real* out = inverses.place(chunk);
    Status* status = infos.place(chunk);
    std::memset(status, 0, chunk.padded * sizeof(Status));
    if (!invert(in, out, status, chunk.padded) || !can_store(job, out, chunk.count * length)) {
      for (Index i = 0; i < chunk.count; i++) {
        status[i] = settle<Z>(job, status[i], in + i * length, out + i * length);
        failures += status[i] != 0;
      }
    }
    inverses.commit(chunk);
    infos.commit(chunk);
  });
  return failures;
}

}  // namespace

Index inverse(const Job& job, Index first, Index last) {
  return with_numbers(job.operands[0], [&]<class Z>() {
    return job.operands[0].rows <= LargestForLanes
               ? invert_with<Z, LaneKernel<Z>>(job, first, last)
               : invert_with<Z, ColumnKernel<Z>>(job, first, last);
  });
}

}  // namespace cuinv::CUINV_ISA
