// Releases the GIL, and takes it back in a way that is safe while the interpreter exits.
#pragma once

#include <nanobind/nanobind.h>
#include <pthread.h>
#include <unistd.h>

namespace cuinv {

// No destructor takes the GIL back: `acquire` may unwind, which in a destructor aborts the process.
class Gil {
 public:
  void release() { state_ = PyEval_SaveThread(); }

  // Python before 3.14 may end a daemon thread here, by pthread_exit. That would unwind through
  // nanobind or OpenMP, which do not allow it, and free a stack that helper threads are using. So
  // the thread sleeps until the process ends, as it does in later versions.
  void acquire() {
    pthread_cleanup_push(sleep_forever, nullptr);
    PyEval_RestoreThread(state_);
    pthread_cleanup_pop(0);
  }

  // Returns f(), which runs without the GIL.
  auto without(auto f) {
    release();
    decltype(f()) result;
    try {
      result = f();
    } catch (...) {
      acquire();
      throw;
    }
    acquire();
    return result;
  }

 private:
  static void sleep_forever(void*) {
    for (;;) pause();
  }

  PyThreadState* state_ = nullptr;
};

}  // namespace cuinv
