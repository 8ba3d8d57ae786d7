// The inverse's kernels behind one interface.
#pragma once

#include "core/lanes.hpp"
#include "ops/inv/explicit_pivoting.hpp"
#include "ops/inv/implicit_pivoting.hpp"
#include "ops/inv/in_columns.hpp"
#include "ops/inv/unrolled.hpp"

namespace cuinv::CUINV_ISA {

// A build that unrolls nothing else is meant to compile quickly, so it has fewer sizes.
constexpr int LargestInverseInLanes = LargestUnrolled ? 16 : 8;

// Explicit pivoting costs in proportion to the rows, and implicit to the lanes. Measured on Zen 5
// with 4, 8 and 16 lanes: explicit is 1.4 to 2.4 times as fast at n = 5, and the two meet
// near n = lanes + 4.
template <class Z, int N>
bool invert_lanes(const typename Z::Real* in, typename Z::Real* out, Status* status, Index count,
                  Norms<Z>* norms) {
  constexpr bool IsUnrolled = N <= 4;
  constexpr int Groups = IsUnrolled ? GroupsInTurn<Z, N> : 1;
  bool all_well = true;
  for (Index first = 0; first < count; first += Groups * Z::Lanes) {
    const auto group = [=](int g, Norms<Z>* norms) INLINE_LAMBDA {
      const Index i = first + g * Z::Lanes, offset = i * N * N * Z::Parts;
      return LaneGroup<Z>{in + offset, out + offset, status + i, norms, i};
    };
    if constexpr (IsUnrolled) {
      const int groups = smaller((count - first) / Z::Lanes, Groups);
      // A test for the norms would cost these several per cent, so they have a copy without it.
      constexpr bool HasPlainCopy = N <= 2 || Groups == 1;
      all_well &= HasPlainCopy && !norms ? invert_unrolled<Z, N>(group, groups, nullptr)
                                         : invert_unrolled<Z, N>(group, groups, norms);
    } else if constexpr (N <= Z::Lanes + 4) {
      all_well &= invert_with_explicit_pivoting<Z, N>(group(0, norms));
    } else {
      all_well &= invert_with_implicit_pivoting<Z, N>(group(0, norms));
    }
  }
  return all_well;
}

// A kernel inverts dense matrices, Group at a time. It sets the status of any that are in trouble,
// and returns whether all went well. Given norms, it adds the ridge and fills them in.
template <class Z>
struct LaneKernel {
  using Real = typename Z::Real;
  static constexpr int Group = Z::Lanes;
  bool (*function)(const Real*, Real*, Status*, Index, Norms<Z>*) = nullptr;

  static int least_chunk(Index) { return Group; }
  explicit LaneKernel(int n) {
    for_each_constant<LargestInverseInLanes>([&](auto i) {
      if (n == i + 1) function = invert_lanes<Z, i + 1>;
    });
  }
  bool operator()(const Real* in, Real* out, Status* status, Index count,
                  Norms<Z>* norms = nullptr) const {
    return function(in, out, status, count, norms);
  }
};

// A step is one long chain of latencies, so the matrices of a chunk take turns, in pairs. That is
// up to a quarter faster while a pair fits the L1 cache: measured, to 16 KiB each on Zen 5 with
// AVX-512, and to 8 KiB on Zen 3. Beyond that, a chunk is one matrix.
template <class Z>
struct ColumnKernel {
  using Real = typename Z::Real;
  static constexpr int Group = 1;
  ColumnInverter<Z> inverters[2];
  Index n, row, length;

  static int least_chunk(Index length) {
    return length * sizeof(Real) <= (VectorBytes == 32 ? 8 : 16) << 10 ? 2 : 1;
  }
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
struct ColumnKernelWithNorms : ColumnKernel<Z> {
  using Real = typename Z::Real;
  Buffer<Real> room{2 * this->length};

  using ColumnKernel<Z>::ColumnKernel;

  bool operator()(const Real* in, Real* out, Status* status, Index count, Norms<Z>* norms) {
    const Index length = this->length;
    bool all_well = true;
    for (Index first = 0; first < count; first += 2) {
      const Index end = smaller(first + 2, count);
      const Real* pair =
          with_ridge<Z>(in + first * length, this->n, end - first, norms->ridge, room);
      for (Index i = first; i < end; i++)
        norms->of_matrices[i] = norms->norm(pair + i % 2 * length);
      all_well &=
          ColumnKernel<Z>::operator()(pair, out + first * length, status + first, end - first);
      for (Index i = first; i < end; i++) norms->of_inverses[i] = norms->norm(out + i * length);
    }
    return all_well;
  }
};

}  // namespace cuinv::CUINV_ISA
