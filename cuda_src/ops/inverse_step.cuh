// The inverse as one step of a kernel. It stays in shared memory, in working precision.
#pragma once

#include "ops/inverse_retry.cuh"
#include "ops/inverse_subwarp.cuh"
#include "ops/inverse_thread.cuh"

namespace cuinv {

// The first try, by whichever method suits the design.
template <class Design, class From, class To, class Steps, class Condition>
DEVICE Status invert_in_registers(From from, To to, Steps& steps, Condition& condition) {
  if constexpr (Design::Lanes == 1) {
    return invert_by_thread<Design>(from, to, condition);
  } else {
    return invert_by_subwarp<Design>(from, to, steps, condition);
  }
}

// One matrix of a tile, indexed as if it were dense.
template <class T, class Design>
struct MatrixInTile {
  TileOf<T, Design> tile;
  unsigned matrix;

  DEVICE T& operator[](unsigned e) const { return tile.row(matrix, e / Design::N)[e % Design::N]; }
};

// Returns the info of this team's matrix. The two tiles may share their memory, so for a second try
// the whole warp asks read_again(m) for the entries of its matrix m.
template <class In, class Design, class Read, class T = Working<In>>
DEVICE int invert_tile(TileOf<In, Design> from, TileOf<T, Design> to, Share items,
                       Read read_again) {
  using Retry = EquilibratedRetry<In, T, Design::N>;
  __shared__ struct {
    TileMemory<Retry> retry;
    StepRecord<T, Design::N, Design::Count, false> steps;
  } shared_by_warp[Design::Warps];

  auto& shared = shared_by_warp[warp_id()];
  NoCondition none;
  Status status = invert_in_registers<Design>(from, to, shared.steps, none);
  __syncwarp();

  const bool retries = speaks_for_one_of<Design>(items) && status == OutOfRange;
  for (unsigned waiting = __ballot_sync(AllLanes, retries); waiting; waiting &= waiting - 1) {
    const unsigned m = (__ffs(waiting) - 1) / Design::Lanes;
    const int info = Retry(&shared.retry).run(read_again(m), MatrixInTile<T, Design>{to, m}, none);
    status = Design::slot() == m ? info : status;
    __syncwarp();
  }
  return status;
}

}  // namespace cuinv
