// What each stand-in for a vendor's library includes. vendors/library.py writes its functions.
#pragma once

#include <stdint.h>

namespace {

using Callback = int64_t (*)(const char* symbol, const int64_t* arguments);

Callback callback = nullptr;

// Every call fails in a process that inherited the library's path but has no simulator.
template <class Result, class... Arguments>
Result forward(const char* symbol, Arguments... arguments) {
  const int64_t values[] = {int64_t(arguments)..., 0};  // an array may not be empty
  return Result(callback ? callback(symbol, values) : -1);
}

}  // namespace

extern "C" void gpusim_connect(Callback target) { callback = target; }
