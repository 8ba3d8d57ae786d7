// The safe inverse adds a ridge to the kernels, and finds rcond from the 1-norms of the matrix and
// its inverse.
#pragma once

#include "core/formats.cuh"
#include "core/warp.cuh"
#include "ops/underflow.cuh"

namespace cuinv {

// The plain inverse uses this in place of a Condition.
struct NoCondition {
  static constexpr bool IsOn = false, Equilibrates = false;
};

__device__ constexpr int ceil_log2(int n) { return n > 1 ? 1 + ceil_log2((n + 1) / 2) : 0; }

// An error of one unit does not matter in a norm, and the exact float root is a branch and a call.
DEVICE float quick_root(float x) {
  float root;
  asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(x));
  return root;
}
DEVICE double quick_root(double x) { return sqrt(x); }

// These are the scalars of safe_inv, in their order.
struct Terms {
  double threshold, ridge, fill_re, fill_im, fill_diagonal;
};

// If it Equilibrates, the norms are those of the scaled matrix and its inverse.
template <class T, int N, bool Equilibrated>
struct Condition {
  using Real = RealOf<T>;
  static constexpr bool IsOn = true, Equilibrates = Equilibrated;
  static constexpr int Headroom =
      1 + ceil_log2(N);  // norms are kept over 2^Headroom, lest they overflow

  Terms terms;
  Real matrix_norm = 0, inverse_norm = not_a_number<Real>();
  bool underflows = false;

  DEVICE T add_ridge(T entry, bool on_diagonal) const {
    return select(on_diagonal, entry + T{Real(terms.ridge)}, entry);
  }

  // Returns the norm of columns that are shared among the lanes whose numbers differ only in these
  // Bits.
  template <int Rows, int Columns, unsigned Bits, class Entry>
  static DEVICE Real norm(Entry entry) {
    Real largest = 0;
    UNROLL
    for (int j = 0; j < Columns; j++) {
      Real sum = 0;
      UNROLL
      for (int i = 0; i < Rows; i++) sum = add_modulus(entry(i, j), sum);
      largest = larger(largest, sum_of_lanes<Bits>(sum));
    }
    return largest;
  }

  // Returns false if the inverse surely has a normal entry, when undoing the scaling divides by at
  // most 2^top.
  template <class Out>
  DEVICE bool may_underflow(int top) const {
    constexpr float Normal = HalfLimits<RealOf<Out>>::LeastNormal * N / (1 << Headroom);
    return inverse_norm < Normal * power_of_two(Real{}, top);
  }

  // Without a finite inverse, rcond is 0, or NaN if the matrix is not finite either.
  DEVICE Real rcond() const {
    const Real quotient = power_of_two(Real{}, -2 * Headroom) / (matrix_norm * inverse_norm);
    return both_finite() ? fmin(quotient, Real{1}) : matrix_norm * 0;
  }

  DEVICE bool accepts(int info) const {
    return info == 0 && !underflows && both_finite() && rcond() >= Real(terms.threshold);
  }

  // Returns element e of the result for a matrix that is not accepted.
  DEVICE T fill(unsigned e) const {
    const Real re = Real(terms.fill_re) + (e % (N + 1) ? 0 : Real(terms.fill_diagonal));
    if constexpr (IsComplex<T>) {
      return {re, Real(terms.fill_im)};
    } else {
      return re;
    }
  }

  // Adds an entry to the sum for its column.
  static DEVICE Real add_modulus(T x, Real sum) {
    if constexpr (IsComplex<T>) {
      constexpr int Reach = sizeof(Real) == 4 ? 100 : 900;  // brings any square within range
      const int exponent = max(-Reach, min(exponent_of_normal(largest_part(x)), Reach));
      const T z = times(x, power_of_two(sum, -exponent));
      return fma(quick_root(fma(z.re, z.re, z.im * z.im)), power_of_two(sum, exponent - Headroom),
                 sum);
    } else {
      return fma(fabs(x), power_of_two(sum, -Headroom), sum);
    }
  }

 private:
  DEVICE bool both_finite() const { return fits<Real>(matrix_norm) && fits<Real>(inverse_norm); }
};

// This says whether an inverse beyond the range of Out is a failure. Otherwise its norm shows it.
template <class Out, class Condition>
constexpr bool MustFit = IsHalf<Out> || Condition::Equilibrates;

}  // namespace cuinv
