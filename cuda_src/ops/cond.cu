// This kernel finds |A| |A^-1|, in a norm that needs no singular values. It is infinite if A has no
// finite inverse, and NaN if A holds NaN.
#include "ops/inverse_step.cuh"

namespace cuinv {

// Norm is the call's scalar. p is 0 for Frobenius's norm, and otherwise names the largest or the
// least sum of a row or of a column.
struct Norm {
  double p;
};

template <class T>
DEVICE T modulus(T x) {
  return fabs(x);
}

// This is not inlined, because its many copies would take registers, and seconds to compile.
template <class Real>
__device__ __noinline__ Real modulus(Complex<Real> z) {
  return hypot(z.re, z.im);
}

// Norms finds the norms of a matrix that a team holds. None depends on the order of its rows or its
// columns.
template <class T, class Design>
struct Norms {
  using Real = RealOf<T>;
  static constexpr int N = Design::N, Rows = Design::Rows;
  static constexpr unsigned Team = Design::Lanes - 1;

  const T (&a)[Rows][N];

  // Returns the largest magnitude of any real or imaginary part, or NaN if one is NaN.
  DEVICE Real largest() const {
    Real found = 0;
    UNROLL
    for (int e = 0; e < Rows * N; e++) {
      map_parts(a[e / N][e % N], [&](Real x) { return found = larger(found, fabs(x)); });
    }
    return largest_of_lanes<Team>(found);
  }

  // Returns the norm of a finite matrix. `size` is about the magnitude of its largest entry.
  DEVICE Real operator()(double p, Real size) const {
    const Real scale = inverse_power_of_two(size), sign = p < 0 ? -1 : 1;
    const auto add = [](Real x, Real y) { return x + y; };
    Real of_rows[Rows] = {}, of_columns = -infinity();
    UNROLL
    for (int j = 0; j < N; j++) {
      Real sum = 0;
      UNROLL
      for (int r = 0; r < Rows; r++) {
        const T x = times(a[r][j], scale);  // its square is in range
        const Real term = p == 0 ? real_part(x * conjugate(x)) : modulus(a[r][j]);
        of_rows[r] += term;
        sum += Design::exists(r) ? term : 0;
      }
      sum = combine_lanes<Team>(sum, add);
      of_columns = p == 0 ? fmax(of_columns, Real{0}) + sum : fmax(of_columns, sign * sum);
    }
    if (p == 0) return sqrt(of_columns) / scale;
    const auto of_row = [&](int r) { return Design::exists(r) ? sign * of_rows[r] : -infinity(); };
    return sign * (fabs(p) == 1 ? of_columns : Design::largest(of_row));
  }
};

// Returns a power of two that brings the largest entry between 1 and a ceiling that leaves room for
// the sums. Scaling down any further would lose small entries.
template <class Real>
DEVICE Real scale_for(Real largest) {
  constexpr int Ceiling = sizeof(Real) == 4 ? 100 : 996;
  const int exponent = exponent_of_normal(largest);
  return power_of_two(largest, max(0, min(exponent, Ceiling)) - exponent);
}

template <class In, class Out, class Design, class T = Working<In>>
__global__ void __launch_bounds__(Design::Threads)
    cond(const Layout layout, long long batch, long long /*options*/, const char* input,
         Out* output, int* /*any_failed*/, const Norm norm) {
  using Real = RealOf<T>;
  const Share items = Design::share_of_warp(batch);
  if (Inverter<In, T, Design>::can_leave(items)) return;
  Inverter<In, T, Design> rows(input, layout, items);
  const Norms<T, Design> norms{rows.a};
  Real largest, largest_of_inverse, product = 1;
  ROLLED
  for (bool is_inverted = false;; is_inverted = true) {  // one copy of the norms compiles sooner
    const Real size = norms.largest(), scale = is_inverted ? 1 : scale_for(size);
    if (!is_inverted) largest = size;
    largest_of_inverse = size;
    if (!is_inverted) rows.fill([&](int r, int j) { return times(rows.a[r][j], scale); });
    product *= norms(norm.p, size * scale);
    if (is_inverted) break;

    NoCondition none;
    rows.for_each_retry(rows.invert(none, [](Status, auto) {}), [&](int m, auto retry) {
      const auto entry = entries_of<In>(items.first + m, input, layout);
      const Real its_scale = shuffle(scale, m * Design::Lanes);
      retry.run([=](int i, int j) { return times(entry(i, j), its_scale); }, [](int, int, T) {},
                none);
      __syncwarp();
      if (Design::slot() == m)
        rows.fill([&](int r, int j) { return retry.at(Design::row_or_last(r), j); });
    });
  }

  if (!speaks_for_one_of<Design>(items)) return;
  const Real otherwise = larger(largest, Real{infinity()});
  output[items.first + Design::slot()] =
      Format<Out>::narrow(fits<Real>(largest_of_inverse) ? product : otherwise);
}

}  // namespace cuinv
