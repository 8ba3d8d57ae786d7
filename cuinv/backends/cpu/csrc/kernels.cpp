// The table of kernels. Like them, it is compiled once for each instruction set, CUINV_ISA.
#include <cstring>

#include "core/job.hpp"

namespace cuinv::CUINV_ISA {

Kernel inverse, safe_inverse, solve_slogdet, inverse_backward, lu_factor, cholesky, det, slogdet,
    cofactor, solve, lu_solve, solve_triangular, matmul, row_order;

Kernel* find_kernel(const char* primitive) {
  const struct {
    const char* name;
    Kernel* kernel;
  } table[] = {
      {"inv", inverse},
      {"safe_inv", safe_inverse},
      {"inv_backward", inverse_backward},
      {"lu_factor", lu_factor},
      {"cholesky", cholesky},
      {"det", det},
      {"slogdet", slogdet},
      {"cofactor", cofactor},
      {"solve", solve},
      {"solve_slogdet", solve_slogdet},
      {"lu_solve", lu_solve},
      {"solve_triangular", solve_triangular},
      {"matmul", matmul},
      {"row_order", row_order},
  };
  for (const auto& entry : table) {
    if (std::strcmp(entry.name, primitive) == 0) return entry.kernel;
  }
  return nullptr;
}

}  // namespace cuinv::CUINV_ISA
