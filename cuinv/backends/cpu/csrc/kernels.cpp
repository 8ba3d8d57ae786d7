// Drives the kernels over a batch. Compiled once for each instruction set, named by CUINV_ISA.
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
constexpr Index ChunkBytes = 8 << 10;  // a staged chunk and its result stay in the L1 cache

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
bool can_store(const InverseJob& job, const Real* results, Index length) {
  if constexpr (std::is_same_v<Real, float>) {
    if (is_half(job.output_format)) return fits(job.output_format, results, length);
  }
  return true;
}

// Gives a matrix that may be in trouble its final result, and returns its info.
template <class Z, class Real>
Status settle(const InverseJob& job, Status status, const Real* in, Real* out) {
  const int n = job.input.n, length = n * n * Z::Parts;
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

template <class Z, class Kernel>
Index invert_with(const InverseJob& job, Index first, Index last) {
  using Real = typename Z::Real;
  const int n = job.input.n;
  const Index length = Index{n} * n * Z::Parts;
  const Index chunk =
      round_up(smaller(divide_up(ChunkBytes, length * sizeof(Real)), last - first), Kernel::Group);
  Kernel kernel(n);
  Reader<Real> reader(job.input, chunk);
  Buffer<Real> staged(round_up(chunk * length, Z::Lanes));
  Buffer<Status> status(chunk);

  Index failures = 0;
  for (; first < last; first += chunk) {
    const Index count = smaller(chunk, last - first), padded = round_up(count, Kernel::Group);
    const bool in_place = count == padded && !is_half(job.output_format);
    const Real* in = reader.read(first, count, padded);
    Real* out = in_place ? static_cast<Real*>(job.output) + first * length : staged;
    std::memset(status, 0, padded * sizeof(Status));

    if (!kernel(in, out, status, padded) || !can_store(job, out, count * length)) [[unlikely]] {
      for (Index i = 0; i < count; i++) {
        status[i] = settle<Z>(job, status[i], in + i * length, out + i * length);
        failures += status[i] != 0;
      }
    }
    std::memcpy(job.info + first, status, count * sizeof(Status));
    if (!in_place) write(out, job.output_format, job.output, first * length, count * length);
  }
  return failures;
}

template <class Z>
Index invert_as(const InverseJob& job, Index first, Index last) {
  return job.input.n <= LargestForLanes ? invert_with<Z, LaneKernel<Z>>(job, first, last)
                                        : invert_with<Z, RowKernel<Z>>(job, first, last);
}

template <class Real>
Index invert_in(const InverseJob& job, Index first, Index last) {
  return job.input.is_complex ? invert_as<Numbers<Real, 2>>(job, first, last)
                              : invert_as<Numbers<Real, 1>>(job, first, last);
}

}  // namespace

Index invert(const InverseJob& job, Index first, Index last) {
  return job.input.format == Format::float64 ? invert_in<double>(job, first, last)
                                             : invert_in<float>(job, first, last);
}

}  // namespace cuinv::CUINV_ISA
