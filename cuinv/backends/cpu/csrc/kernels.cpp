// The table of kernels. Like them, it is compiled once for each instruction set, CUINV_ISA.
#include <cstring>

#include "job.hpp"

namespace cuinv::CUINV_ISA {

Kernel inverse, inverse_backward;

Kernel* find_kernel(const char* primitive) {
  const struct {
    const char* name;
    Kernel* kernel;
  } table[] = {{"inv", inverse}, {"inv_backward", inverse_backward}};
  for (const auto& entry : table) {
    if (std::strcmp(entry.name, primitive) == 0) return entry.kernel;
  }
  return nullptr;
}

}  // namespace cuinv::CUINV_ISA
