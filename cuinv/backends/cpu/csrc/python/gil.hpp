// Takes the GIL back in a way that is safe while the interpreter exits.
#pragma once

#include <nanobind/nanobind.h>
#include <pthread.h>
#include <unistd.h>

namespace cuinv {

// Returns f(), a call of Python's C API that may take the GIL back.
//
// Python before 3.14 may end a daemon thread there, by pthread_exit. That would unwind through
// nanobind or OpenMP, which do not allow it, and free a stack that helper threads are using. So the
// thread sleeps until the process ends, as it does in later versions.
auto never_unwinding(auto f) {
  decltype(f()) result;
  pthread_cleanup_push(
      [](void*) {
        for (;;) pause();
      },
      nullptr);
  result = f();
  pthread_cleanup_pop(0);
  return result;
}

}  // namespace cuinv
