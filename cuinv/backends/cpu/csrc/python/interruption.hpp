// Lets Ctrl-C end a job that has released the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "python/gil.hpp"

namespace cuinv {

// Python's exception is pending on the thread that made the call.
struct Interrupted {};

class Interruption {
  using Clock = std::chrono::steady_clock;
  // Winning the GIL back can take 5 ms.
  static constexpr std::chrono::milliseconds Interval{100};

 public:
  explicit Interruption(Gil& gil) : gil_(gil) {}

  // Any of the job's threads may call this. Only the caller's can run Python's signal handlers.
  void check() {
    if (!has_come_ && std::this_thread::get_id() == caller_ && Clock::now() > due_) {
      gil_.acquire();
      has_come_ = PyErr_CheckSignals() != 0;
      gil_.release();
      due_ = Clock::now() + Interval;
    }
    if (has_come_) throw Interrupted{};
  }

 private:
  Gil& gil_;
  const std::thread::id caller_ = std::this_thread::get_id();
  Clock::time_point due_ = Clock::now() + Interval;
  std::atomic<bool> has_come_ = false;
};

}  // namespace cuinv
