// The entry points that core.py calls.
#include "interpreter.hpp"

namespace {

// Never destroyed: arrays are still being freed while the process exits.
AllocationTable& allocations = *new AllocationTable;

// A kernel must not inherit the host's rounding or flush-to-zero mode, nor leave flags behind.
class DefaultFloatingPoint {
 public:
  DefaultFloatingPoint() { __builtin_ia32_ldmxcsr(kDefaultControl); }
  ~DefaultFloatingPoint() { __builtin_ia32_ldmxcsr(saved_); }

 private:
  static constexpr u32 kDefaultControl = 0x1f80;
  const u32 saved_ = __builtin_ia32_stmxcsr();
};

}  // namespace

extern "C" {

// It lives here, not in Python, because torch's threads read it without holding the GIL.
int* current_device() {
  static thread_local int device = 0;
  return &device;
}

int get_device() { return *current_device(); }

void insert_allocation(const Allocation* allocation) { allocations.insert(*allocation); }
void erase_allocation(u64 start) { allocations.erase(start); }
Allocation find_allocation(u64 address) { return allocations.find(address); }

// Returns whether the kernel ran to its end; if not, `fault` says why.
bool run_kernel(const Launch* launch, Counters* counters, Fault* fault) {
  const DefaultFloatingPoint mode;
  try {
    Interpreter(*launch, allocations, *counters).run();
    return true;
  } catch (const Fault& caught) {
    *fault = caught;
    return false;
  }
}

}  // extern "C"
