// Drives the inverse's kernels over a batch.
#include <cstring>
#include <type_traits>

#include "buffer.hpp"
#include "inverse_lanes.hpp"
#include "inverse_rows.hpp"
#include "job.hpp"
#include "rescue.hpp"
#include "staging.hpp"

namespace cuinv::CUINV_ISA {
namespace {

constexpr int LargestForLanes = 16;

// A kernel inverts dense matrices, Group at a time. It sets the status of any that are in trouble,
// and returns whether all went well.
template <class Z>
struct LaneKernel {
  using Real = typename Z::Real;
  static constexpr int Group = Z::Lanes;
  bool (*function)(const Real*, Real*, Status*, Index) = nullptr;

  explicit LaneKernel(int n) {
    for_each_constant<LargestForLanes>([&](auto i) {
      if (n == i + 1) function = invert_lanes<Z, i + 1>;
    });
  }
  bool operator()(const Real* in, Real* out, Status* status, Index count) const {
    return function(in, out, status, count);
  }
};

template <class Z>
struct RowKernel {
  using Real = typename Z::Real;
  static constexpr int Group = 1;
  RowInverter<Z> inverter;
  Index length;

  explicit RowKernel(int n) : inverter(n), length(Index{n} * n * Z::Parts) {}
  bool operator()(const Real* in, Real* out, Status* status, Index count) {
    bool all_well = true;
    for (Index i = 0; i < count; i++) {
      status[i] = inverter.invert(in + i * length, out + i * length);
      all_well &= status[i] == Inverted;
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
      return RowInverter<Z>(n).invert(scaled, result);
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
  const Index capacity = chunk_capacity<Real>(length, last - first, Inverter::Group);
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
    return job.operands[0].rows <= LargestForLanes ? invert_with<Z, LaneKernel<Z>>(job, first, last)
                                                   : invert_with<Z, RowKernel<Z>>(job, first, last);
  });
}

}  // namespace cuinv::CUINV_ISA
