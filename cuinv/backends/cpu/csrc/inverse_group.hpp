// What the inverses that hold a matrix in each SIMD lane share. Lanes never mix, so a matrix gives
// the same bits in any.
#pragma once

#include "pivoting.hpp"
#include "singularity.hpp"
#include "transpose.hpp"

namespace cuinv::CUINV_ISA {

// Asks for step k's share of the next group, if groups are too large to be asked for whole.
template <class Z, int N, class Real>
INLINE void prefetch_share(const Real* in, const Real* out, int k) {
  constexpr int Share = Z::Lanes * N * Z::Parts;
  if constexpr (N * Share * sizeof(Real) > PrefetchBytes) {
    prefetch_run(in + k * Share, Share, N * Share * sizeof(Real));
    prefetch_run(out + k * Share, Share, N * Share * sizeof(Real));
  }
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
    if (poison[lane] != poison[lane]) status[lane] = diagnose(pivots, N, lane);
  }
  return false;
}

}  // namespace cuinv::CUINV_ISA
