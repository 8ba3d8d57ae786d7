// Spreads a batch over threads. They last for one call, which keeps `fork` safe; starting one
// takes tens of microseconds, so small work stays on the caller's thread.
#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <system_error>
#include <vector>

#include "job.hpp"

namespace cuinv {

// Sums work(first, last) over slices of [0, count), which the threads take as they become free.
template <class Work>
Index parallel_sum(Index count, Index slice, int threads, const Work& work) {
  if (threads <= 1) return work(0, count);

  std::atomic<Index> next = 0;
  const auto take_slices = [&] {
    Index sum = 0;
    for (Index first; (first = next.fetch_add(slice)) < count;) {
      sum += work(first, std::min(first + slice, count));
    }
    return sum;
  };

  std::vector<std::future<Index>> helpers;
  try {
    while (std::ssize(helpers) < threads - 1) {
      helpers.push_back(std::async(std::launch::async, take_slices));
    }
  } catch (const std::system_error&) {
    // The system allows no more threads: those that did start share the work.
  }
  Index sum = take_slices();
  for (auto& helper : helpers) sum += helper.get();
  return sum;
}

}  // namespace cuinv
