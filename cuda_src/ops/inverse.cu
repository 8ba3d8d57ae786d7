// The batched inverse. Each warp works alone: it loads Design::Count matrices into shared memory,
// inverts them in registers, and stores them through shared memory again.
#include "ops/inverse_step.cuh"

namespace cuinv {

// Writes the warp's inverses, and returns the info of this lane's matrix.
template <class In, class Design, class Out, class Condition>
DEVICE int invert_share(const Layout& layout, Share items, const char* input, Out* output,
                        Condition& condition) {
  constexpr int N = Design::N;
  using InTile = TileOf<In, Design>;
  using OutTile = TileOf<Out, Design>;
  using Retry = EquilibratedRetry<In, Out, N>;
  __shared__ struct {
    TileMemory<InTile, OutTile, Retry> tile;
    StepRecord<Working<In>, N, Design::Count, Condition::Equilibrates> steps;
  } shared_by_warp[Design::Warps];

  auto& shared = shared_by_warp[Design::Warps > 1 ? warp_id() : 0];
  Out* const result = output + items.first * N * N;
  const InTile from = load_tile<In, Design>(&shared.tile, input, layout, items);
  const OutTile to(&shared.tile, result);
  Status status = invert_in_registers<Design>(from, to, shared.steps, condition);
  __syncwarp();
  to.copy_out(result, items.count);

  const bool speaks = speaks_for_one_of<Design>(items);
  for (unsigned waiting = __ballot_sync(AllLanes, speaks && status == OutOfRange); waiting;
       waiting &= waiting - 1) {
    __syncwarp();
    const unsigned speaker = __ffs(waiting) - 1, m = speaker / Design::Lanes;
    const auto entry = entries_of<In>(items.first + m, input, layout);
    Condition again = condition;
    const int outcome = Retry(&shared.tile).run(entry, result + m * N * N, again);
    if (lane_id() == speaker) {
      status = outcome;
      condition = again;
    }
  }
  return status;
}

template <class In, class Out, class Design>
__global__ void __launch_bounds__(Design::Threads)
    inverse(const Layout layout, long long batch, long long /*options*/, const char* input,
            Out* output, int* info, int* any_failed) {
  const Share items = Design::share_of_warp(batch);
  if (Design::Warps > 1 && items.count <= 0) return;
  NoCondition none;
  const int status = invert_share<In, Design>(layout, items, input, output, none);
  report<Design>(items, status, info, any_failed);
}

template <class In, class Out, class Design, bool Equilibrates, class T = Working<In>>
__global__ void __launch_bounds__(Design::Threads)
    safe_inverse(const Layout layout, long long batch, long long /*options*/, const char* input,
                 Out* output, bool* ok, RealOf<T>* rcond, int* /*any_failed*/, const Terms terms) {
  constexpr int Elements = Design::N * Design::N;
  const Share items = Design::share_of_warp(batch);
  if (Design::Warps > 1 && items.count <= 0) return;
  Condition<T, Design::N, Equilibrates> condition{terms};
  const int status = invert_share<In, Design>(layout, items, input, output, condition);
  const bool accepted = condition.accepts(status), speaks = speaks_for_one_of<Design>(items);
  if (speaks) {
    ok[items.first + Design::slot()] = accepted;
    rcond[items.first + Design::slot()] = condition.rcond();
  }
  const unsigned rejected = __ballot_sync(AllLanes, speaks && !accepted);
  if (!rejected) return;
  __syncwarp();  // these stores must follow other lanes' to the same places
  ROLLED
  for (unsigned e = lane_id(); e < items.count * Elements; e += WarpSize) {
    if (rejected >> e / Elements * Design::Lanes & 1) {
      output[items.first * Elements + e] = Format<Out>::narrow(condition.fill(e % Elements));
    }
  }
}

}  // namespace cuinv
