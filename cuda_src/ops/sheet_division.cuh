// A triangular solve within a sheet, in which each lane has whole rows.
#pragma once

#include "core/scaling.cuh"
#include "core/sheet.cuh"

namespace cuinv {

// Replaces the M x N matrix B by B U^-H. Only U's upper triangle is read.
template <int M, int N, int Lanes, class Entries, class Triangle>
DEVICE void divide_by_adjoint(Entries&& b, Triangle&& u, bool unit = false) {
  // Dividing by infinity would give a finite answer.
  bool can_divide = true;
  ROLLED
  for (int j = 0; j < N && !unit; j++) can_divide &= is_below(u(j, j), infinity());
  Dealt<M, Lanes>::loop_over_rows([&](int i) {
    ROLLED
    for (int j = N - 1; j >= 0; j--) {
      auto x = b(i, j);
      for (int k = N - 1; k > j; k--) x = multiply_add(-conjugate(u(j, k)), b(i, k), x);
      if (!unit) x = divide(x, conjugate(u(j, j)));
      b(i, j) = select(can_divide, x, not_a_number<decltype(x)>());
    }
  });
  Dealt<M, Lanes>::sync();
}

}  // namespace cuinv
