// The batched inverse. Each warp works alone: it loads Design::Count matrices into shared memory,
// inverts them in registers, and stores them through shared memory again.
#include "inverse_subwarp.cuh"
#include "inverse_thread.cuh"
#include "rescue.cuh"

namespace cuinv {

// Ends by calling finish(the warp's share, this lane's matrix in it, whether the lane speaks for
// that, its info), unless the warp has no work.
template <class In, class Out, class Design, int Warps, class Gauge, class Finish>
DEVICE void invert_share(const Layout& layout, long long batch, const char* input, Out* output,
                         Gauge& gauge, Finish finish) {
  constexpr int N = Design::Size, Count = Design::Count;
  using InTile = Tile<In, N, Count, Design::Rows>;
  using OutTile = Tile<Out, N, Count, Design::Rows>;
  __shared__ struct {
    union alignas(16) {
      char in[InTile::Bytes], out[OutTile::Bytes], rescue[Rescue<In, Out, N>::Bytes];
    } tile;
    typename Design::template Scratch<Working<In>, Gauge::Equilibrates> scratch;
  } shared_by_warp[Warps];

  const auto [first, count] = share_of_warp<Count, Warps>(batch);
  if (Warps > 1 && count <= 0) return;
  auto& shared = shared_by_warp[Warps > 1 ? warp_id() : 0];
  Out* const result = output + first * N * N;
  const InTile from = InTile::load(&shared.tile, input, layout, first, count);
  __syncwarp();
  const OutTile to(&shared.tile, result);
  Status status = Design::invert(from, to, shared.scratch, gauge);
  __syncwarp();
  to.copy_out(result, count);

  // The first lane of each matrix speaks for it.
  const unsigned matrix = lane_id() / Design::Lanes;
  const bool speaks = lane_id() % Design::Lanes == 0 && matrix < count;
  for (unsigned waiting = __ballot_sync(AllLanes, speaks && status == OutOfRange); waiting;
       waiting &= waiting - 1) {
    __syncwarp();
    const unsigned speaker = __ffs(waiting) - 1, m = speaker / Design::Lanes;
    Gauge again = gauge;
    const int outcome =
        Rescue<In, Out, N>(&shared.tile)
            .run(input + layout.matrix_offset(first + m), layout, result + m * N * N, again);
    if (lane_id() == speaker) {
      status = outcome;
      gauge = again;
    }
  }
  finish(Share{first, count}, matrix, speaks, status);
}

// `output` is dense and aligned to 16 bytes. `any_failed`, unless null, is set to 1 on a failure.
template <class In, class Out, class Design, int Warps>
__global__ void __launch_bounds__(Warps* WarpSize)
    inverse(const Layout layout, long long batch, const char* input, Out* output, int* info,
            int* any_failed) {
  NoGauge none;
  const auto report = [&](Share items, unsigned matrix, bool speaks, Status status) {
    if (!speaks) return;
    info[items.first + matrix] = status;
    if (status != 0 && any_failed) *any_failed = 1;
  };
  invert_share<In, Out, Design, Warps>(layout, batch, input, output, none, report);
}

template <class In, class Out, class Design, int Warps, bool Equilibrates, class T = Working<In>>
__global__ void __launch_bounds__(Warps* WarpSize)
    safe_inverse(const Layout layout, long long batch, const char* input, Out* output, bool* ok,
                 RealOf<T>* rcond, const Terms terms) {
  constexpr int Elements = Design::Size * Design::Size;
  Gauge<T, Design::Size, Equilibrates> gauge{terms};
  const auto judge = [&](Share items, unsigned matrix, bool speaks, Status status) {
    const bool accepted = gauge.accepts(status);
    if (speaks) {
      ok[items.first + matrix] = accepted;
      rcond[items.first + matrix] = gauge.rcond();
    }
    const unsigned rejected = __ballot_sync(AllLanes, speaks && !accepted);
    if (!rejected) return;
    __syncwarp();  // these stores must follow other lanes' to the same places
    ROLLED
    for (unsigned e = lane_id(); e < items.count * Elements; e += WarpSize) {
      if (rejected >> e / Elements * Design::Lanes & 1) {
        output[items.first * Elements + e] = Format<Out>::narrow(gauge.fill(e % Elements));
      }
    }
  };
  invert_share<In, Out, Design, Warps>(layout, batch, input, output, gauge, judge);
}

}  // namespace cuinv
