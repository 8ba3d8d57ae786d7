// An Inverter makes the inverse one step of a kernel. It makes a first try in registers, and a
// second try for the matrices that need one.
#pragma once

#include "ops/inverse_retry.cuh"
#include "ops/inverse_subwarp.cuh"
#include "ops/inverse_thread.cuh"

namespace cuinv {

// The inverse must be within the range of Out.
template <class In, class Out, class Sharing, bool Equilibrates = false>
struct Inverter : RowsOf<Working<In>, Roomy<Sharing>> {
  using Design = Roomy<Sharing>;
  using T = Working<In>;
  using Retry = EquilibratedRetry<In, Out, Design::N>;

  struct FirstTry {
    TileMemory<WindowOf<In, Design>, WindowOf<Out, Design>> window;
    StepRecord<T, Design::N, Design::Count, Equilibrates> steps;
  };
  // Only the second try needs room for a whole matrix. The warps take turns with a large one.
  static constexpr int Sharers = Retry::Bytes > 8 << 10 ? Design::Warps : 1;
  union Memory {
    FirstTry first[Sharers];
    TileMemory<Retry> second;
  };

  static DEVICE Memory& memory() {
    __shared__ Memory all[Design::Warps / Sharers];
    return all[Design::Warps > Sharers ? warp_id() : 0];
  }

  FirstTry& own = memory().first[warp_id() % Sharers];
  const Share items;

  // Warps that take turns meet at barriers, so one that is past the end of the batch must stay. It
  // repeats the last matrix, and stores nothing.
  static DEVICE bool can_leave(Share items) { return Sharers == 1 && items.count <= 0; }
  DEVICE bool is_idle() const { return Sharers > 1 && items.count <= 0; }

  DEVICE Inverter(const char* input, const Layout& layout, Share items) : items(items) {
    const Share loaded = is_idle() ? Share{items.first + items.count - 1, 1} : items;
    this->template load<In>(&own.window, input, layout, loaded);
  }

  // Leaves the inverse in the rows, with its rows and its columns in some other order. Then it
  // calls deliver(status, each), where each(put) calls put(i, j, x) for this lane's entries of it.
  template <class Condition, class Deliver>
  DEVICE Status invert(Condition& condition, Deliver deliver) {
    if constexpr (Design::Lanes == 1) {
      return invert_by_thread<Out>(*this, condition, deliver);
    } else {
      return invert_by_subwarp<Out>(*this, own.steps, condition, deliver);
    }
  }

  // Fills a dense output, from the entries that each(put) gives for this team's matrix.
  template <class Stored, class Each>
  DEVICE void store(Stored* output, Each each) const {
    static_assert(WindowOf<Stored, Design>::Bytes <= sizeof own.window);
    if (is_idle()) return;
    WindowOf<Stored, Design>::write(&own.window, output, items, [&](const auto& to) {
      each([&](unsigned i, unsigned j, T x) {
        if (to.holds(Design::slot(), i)) to.row(Design::slot(), i)[j] = Format<Stored>::narrow(x);
      });
    });
  }

  // The whole warp calls f(m, retry) for each of its matrices m that was out of range.
  template <class F>
  DEVICE void for_each_retry(Status status, F f) const {
    const bool retries = speaks_for_one_of<Design>(items) && status == OutOfRange;
    const unsigned all = __ballot_sync(AllLanes, retries);
    ROLLED
    for (int turn = 0; turn < Sharers; turn++) {
      if (Sharers > 1) __syncthreads();
      for (unsigned left = warp_id() % Sharers == turn ? all : 0; left; left &= left - 1) {
        __syncwarp();
        f((__ffs(left) - 1) / Design::Lanes, Retry(&memory().second));
      }
    }
  }
};

}  // namespace cuinv
