// What the inverses that hold a matrix in each SIMD lane share. Lanes never mix, so a matrix gives
// the same bits in any lane.
#pragma once

#include "core/prefetch.hpp"
#include "core/transpose.hpp"
#include "ops/inv/condition.hpp"
#include "ops/inv/pivots.hpp"
#include "ops/inv/singularity.hpp"

namespace cuinv::CUINV_ISA {

// Where a group of matrices comes from, and where its results go.
template <class Z>
struct LaneGroup {
  const typename Z::Real* in;
  typename Z::Real* out;
  Status* status;
  Norms<Z>* norms;  // or null
  Index item;       // the index of its first matrix within the chunk

  template <int N>
  INLINE void read(Z* a) const {
    runs_to_lanes<N * N * Z::Parts>(strided(in, N * N * Z::Parts), vectors_of(a));
    if (!norms) return;
    UNROLL_BY(4)
    for (int k = 0; k < N; k++) a[k * (N + 1)].part[0] += norms->ridge;
    store(norms->of_matrices + item, norms->template in_lanes<N>(a));
  }

  // The order of x's rows and columns does not matter.
  template <int N>
  INLINE void measure(const Z* x) const {
    if (norms) store(norms->of_inverses + item, norms->template in_lanes<N>(x));
  }

  template <int N>
  INLINE void write(Z* x) const {
    measure<N>(x);
    lanes_to_runs<N * N * Z::Parts>(vectors_of(x), strided(out, N * N * Z::Parts));
  }
};

// Prefetches one step's share of a later group. All at once, the requests would stall the
// arithmetic. A group has N shares, and they are counted from `first` on, through any later groups.
template <class Z, int N, class Real>
INLINE void prefetch_share(const Real* first, int share) {
  constexpr int Share = Z::Lanes * N * Z::Parts, Bytes = N * Share * sizeof(Real);
  constexpr int ForSmall = (VectorBytes == 64 ? 1 : 2) * PrefetchBytes;  // best on Zen 4 and Zen 3
  constexpr int Ahead = Bytes > PrefetchBytes ? Bytes : ForSmall;
  prefetch_run(first + share * Share, Share, Ahead);
}

// Reports on the lanes that are `doubtful`, or whose pivots or results, the latter summed in
// `poison`, are not finite. Returns whether there is none.
template <class Z, int N>
INLINE bool report_lanes(const Z (&pivots)[N], typename Z::Reals poison, typename Z::Mask doubtful,
                         Status* status) {
  UNROLL
  for (int k = 0; k < N; k++) pivots[k].poison(poison);
  if (!any((poison != poison) | doubtful)) [[likely]]
    return true;
  for (int lane = 0; lane < Z::Lanes; lane++) {
    if (doubtful[lane]) status[lane] = Doubtful;
    if (poison[lane] != poison[lane]) status[lane] = status_from_pivots(pivots, N, lane);
  }
  return false;
}

}  // namespace cuinv::CUINV_ISA
