// The inverse's kernels behind one interface.
#pragma once

#include "ops/inv/explicit_pivoting.hpp"
#include "ops/inv/implicit_pivoting.hpp"
#include "ops/inv/in_columns.hpp"

namespace cuinv::CUINV_ISA {

constexpr int LargestInverseInLanes = 16;

// Swaps cost in proportion to the rows, and picks to the lanes. Measured on Zen 5 with 4, 8 and 16
// lanes: swaps are 1.4 to 2.4 times as fast at n = 5, and the two meet near n = lanes + 4.
template <class Z, int N>
bool invert_lanes(const typename Z::Real* in, typename Z::Real* out, Status* status, Index count,
                  Gauge<Z>* gauge) {
  bool all_well = true;
  for (Index i = 0; i < count; i += Z::Lanes) {
    const Index offset = i * N * N * Z::Parts;
    prefetch<Z::Lanes * N * N * Z::Parts>(in + offset);
    prefetch<Z::Lanes * N * N * Z::Parts>(out + offset);
    const LaneGroup<Z> group{in + offset, out + offset, status + i, gauge, i};
    if constexpr (N <= 4) {
      // Two copies: a test for the gauge would cost these sizes several per cent.
      all_well &= gauge ? invert_unrolled<Z, N>(group)
                        : invert_unrolled<Z, N>({group.in, group.out, group.status, nullptr, i});
    } else if constexpr (N <= Z::Lanes + 4) {
      all_well &= invert_by_swaps<Z, N>(group);
    } else {
      all_well &= invert_by_picks<Z, N>(group);
    }
  }
  return all_well;
}

// A kernel inverts dense matrices, Group at a time. It sets the status of any that are in trouble,
// and returns whether all went well. Given a gauge, it adds the ridge and takes the norms.
template <class Z>
struct LaneKernel {
  using Real = typename Z::Real;
  static constexpr int Group = Z::Lanes;
  bool (*function)(const Real*, Real*, Status*, Index, Gauge<Z>*) = nullptr;

  static int least_chunk(Index) { return Group; }
  explicit LaneKernel(int n) {
    for_each_constant<LargestInverseInLanes>([&](auto i) {
      if (n == i + 1) function = invert_lanes<Z, i + 1>;
    });
  }
  bool operator()(const Real* in, Real* out, Status* status, Index count,
                  Gauge<Z>* gauge = nullptr) const {
    return function(in, out, status, count, gauge);
  }
};

// A step is one long chain of latencies, so the matrices of a chunk take turns, in pairs. Measured
// on Zen 5: up to a quarter faster, and no faster beyond 16 KiB each, where a chunk is one matrix.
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
        prefetch_run(in + together * k * row, together * row, together * length * sizeof(Real));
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

// The norms are taken while a chunk is still in the cache.
template <class Z>
struct GaugedColumnKernel : ColumnKernel<Z> {
  using Real = typename Z::Real;
  Buffer<Real> shifted{2 * this->length};

  using ColumnKernel<Z>::ColumnKernel;

  bool operator()(const Real* in, Real* out, Status* status, Index count, Gauge<Z>* gauge) {
    const Index length = this->length;
    bool all_well = true;
    for (Index first = 0; first < count; first += 2) {
      const Index end = smaller(first + 2, count);
      for (Index i = first; i < end; i++) {
        gauge->of_matrices[i] =
            gauge->norm(gauge->shift(in + i * length, shifted + i % 2 * length));
      }
      const Real* pair = gauge->ridge == 0 ? in + first * length : shifted;
      all_well &=
          ColumnKernel<Z>::operator()(pair, out + first * length, status + first, end - first);
      for (Index i = first; i < end; i++) gauge->of_inverses[i] = gauge->norm(out + i * length);
    }
    return all_well;
  }
};

}  // namespace cuinv::CUINV_ISA
