// The inverse as a step of a kernel: a first try in registers, and a second for those that need it.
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

  // The warp's own, in shared memory. Only the second try needs room for a whole matrix.
  union Memory {
    struct {
      TileMemory<WindowOf<In, Design>, WindowOf<Out, Design>> window;
      StepRecord<T, Design::N, Design::Count, Equilibrates> steps;
    } first;
    TileMemory<Retry> second;
  };

  Memory& memory;
  const Share items;

  DEVICE Inverter(const char* input, const Layout& layout, Share items)
      : memory(*static_cast<Memory*>(tile_memory<Design, RoomFor<Memory>>())), items(items) {
    this->template load<In>(&memory.first.window, input, layout, items);
  }

  // Leaves the inverse in the rows, with its rows and its columns in some other order. Then it
  // calls deliver(status, each), where each(put) calls put(i, j, x) for this lane's entries of it.
  template <class Condition, class Deliver>
  DEVICE Status invert(Condition& condition, Deliver deliver) {
    if constexpr (Design::Lanes == 1) {
      return invert_by_thread<Out>(*this, condition, deliver);
    } else {
      return invert_by_subwarp<Out>(*this, memory.first.steps, condition, deliver);
    }
  }

  // Fills a dense output, from the entries that each(put) gives for this team's matrix.
  template <class Stored, class Each>
  DEVICE void store(Stored* output, Each each) const {
    static_assert(WindowOf<Stored, Design>::Bytes <= sizeof memory.first.window);
    WindowOf<Stored, Design>::write(&memory.first.window, output, items, [&](const auto& to) {
      each([&](unsigned i, unsigned j, T x) {
        if (to.holds(Design::slot(), i)) to.row(Design::slot(), i)[j] = Format<Stored>::narrow(x);
      });
    });
  }

  // The whole warp calls f(m, retry) for each of its matrices m that was out of range.
  template <class F>
  DEVICE void for_each_retry(Status status, F f) const {
    const bool retries = speaks_for_one_of<Design>(items) && status == OutOfRange;
    for (unsigned waiting = __ballot_sync(AllLanes, retries); waiting; waiting &= waiting - 1) {
      __syncwarp();
      f((__ffs(waiting) - 1) / Design::Lanes, Retry(&memory.second));
    }
  }
};

}  // namespace cuinv
