// The smallest matrices, one in each lane, with every loop unrolled.
#pragma once

#include "ops/inv/lane_group.hpp"

namespace cuinv::CUINV_ISA {

// Call `read`, then `choose_pivot` and `eliminate` for each k from 0 to N - 1, and then `finish`.
template <class Z, int N>
class UnrolledInverter {
  using Mask = typename Z::Mask;

 public:
  INLINE void read(LaneGroup<Z> group) { group.template read<N>(a_); }

  // Records the pivot and its exchanges, and replaces column k by the multipliers.
  INLINE void choose_pivot(int k) {
    Z column[N];
    take_column(k, column);
    Mask largest = column[k].magnitude();
    UNROLL
    for (int i = k + 1; i < N; i++) {
      const Mask size = column[i].magnitude();
      exchanged_[k][i] = size > largest;
      largest = maximum(size, largest);
      swap_where(exchanged_[k][i], column[k], column[i]);
    }
    const Pivot<Z> pivot(pivots_[k] = column[k]);
    scales_[k] = pivot.reciprocal;
    UNROLL
    for (int i = 0; i < N; i++) {
      // Rows above hold no more pivots, so they need no exact quotient.
      const Z m = i > k ? pivot.multiplier(column[i]) : column[i] * -pivot.reciprocal;
      a_[i * N + k] = i == k ? Z::one() : m;
    }
  }

  // It works a column at a time, which needs the fewest registers.
  INLINE void eliminate(int k) {
    Z column[N], m[N];
    take_column(k, m);
    UNROLL
    for (int later = 1; later < N; later++) {  // the next step waits for the first of these
      const int j = (k + later) % N;
      take_column(j, column);
      UNROLL
      for (int i = k + 1; i < N; i++) swap_where(exchanged_[k][i], column[k], column[i]);
      UNROLL
      for (int i = 0; i < N; i++) {
        if (i > k && j > k) {
          // Without an FMA here, these sizes need no second opinion: see singularity.hpp.
          column[i] = column[i] + m[i] * column[k];
        } else if (i != k) {
          column[i].add_product(m[i], column[k]);
        }
        a_[i * N + j] = column[i];
      }
    }
  }

  // Returns whether all went well.
  INLINE bool finish(LaneGroup<Z> group) const {
    Z x[N * N], pivots[N];  // a pointer to a member would keep all the members in memory
    typename Z::Reals poison{};
    UNROLL
    for (int i = 0; i < N; i++) {
      pivots[i] = pivots_[i];
      Z* const row = x + i * N;
      typename Z::Reals row_poison{};  // a sum per row keeps the chain of additions short
      UNROLL
      for (int j = 0; j < N; j++) (row[j] = a_[i * N + j] * scales_[i]).poison(row_poison);
      poison += row_poison;
      UNROLL
      for (int k = N - 2; k >= 0; k--) {
        UNROLL
        for (int j = N - 1; j > k; j--) swap_where(exchanged_[k][j], row[k], row[j]);
      }
    }
    group.template write<N>(x);
    return report_lanes(pivots, poison, Mask{}, group.status);
  }

 private:
  INLINE void take_column(int j, Z* column) const {
    UNROLL
    for (int i = 0; i < N; i++) column[i] = a_[i * N + j];
  }

  Z a_[N * N], pivots_[N], scales_[N];
  Mask exchanged_[N][N];
};

// A step is one long chain of latencies, so two groups take turns at it, and wait in memory. That
// is up to 1.3 times as fast, measured on Zen 3 with AVX2 and on Zen 4 with AVX-512. On Zen 4, only
// the smallest matrices gain. Other instruction sets have not been measured.
template <class Z, int N>
constexpr bool TakesTurns = VectorBytes == 32 || (VectorBytes == 64 && N * N * Z::Parts <= 8);

// A step on complex numbers has too many instructions for the processor to reach the next group's
// turn. So four groups choose their pivots before any of them eliminates. That is 10 to 20% faster
// in the cache on Zen 3, the only processor on which it was measured.
template <class Z>
constexpr bool SplitsSteps = Z::IsComplex && VectorBytes == 32;

template <class Z, int N>
constexpr int GroupsInTurn = SplitsSteps<Z> ? 4 : 1 + TakesTurns<Z, N>;

// Inverts `count` groups, which are at most GroupsInTurn. group(g, norms) gives each LaneGroup.
template <class Z, int N>
INLINE bool invert_unrolled(auto group, int count, Norms<Z>* norms) {
  constexpr bool IsAlone = GroupsInTurn<Z, N> == 1;  // then it can stay in registers
  UnrolledInverter<Z, N> inverters[GroupsInTurn<Z, N>];
  const auto for_each = [&](auto f) INLINE_LAMBDA {
    if (IsAlone) return f(0);
    UNROLL_BY(1)
    for (int g = 0; g < count; g++) f(g);
  };
  if constexpr (SplitsSteps<Z>) {
    const LaneGroup<Z> first = group(0, norms);
    for_each([&](int g) INLINE_LAMBDA { inverters[g].read(group(g, norms)); });
    // Main memory keeps up only if the prefetches are evenly spread, and in the order of addresses.
    for_each_constant<N>([&](int k) INLINE_LAMBDA {
      for_each([&](int g) INLINE_LAMBDA {
        prefetch_share<Z, N>(first.in, k * count + g);
        inverters[g].choose_pivot(k);
      });
      for_each([&](int g) INLINE_LAMBDA {
        prefetch_share<Z, N>(first.out, k * count + g);
        inverters[g].eliminate(k);
      });
    });
  } else {
    for_each_constant<N>([&](int k) INLINE_LAMBDA {
      for_each([&](int g) INLINE_LAMBDA {
        const LaneGroup<Z> own = group(g, norms);
        if (k == 0) inverters[g].read(own);
        prefetch_share<Z, N>(own.in, k), prefetch_share<Z, N>(own.out, k);
        inverters[g].choose_pivot(k);
        inverters[g].eliminate(k);
      });
    });
  }
  bool all_well = true;
  for_each([&](int g) INLINE_LAMBDA { all_well &= inverters[g].finish(group(g, norms)); });
  return all_well;
}

}  // namespace cuinv::CUINV_ISA
