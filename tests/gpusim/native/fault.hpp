// How a check ends a launch.
#pragma once

#include <cstdarg>
#include <cstdio>

#include "launch.hpp"

// The interpreter catches the fault, and fills in the block and the instruction.
[[noreturn, gnu::format(printf, 2, 3)]] inline void fail(int thread, const char* format, ...) {
  Fault fault{};
  fault.thread = thread;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(fault.message, sizeof fault.message, format, arguments);
  va_end(arguments);
  throw fault;
}
