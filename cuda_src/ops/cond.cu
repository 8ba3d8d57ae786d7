// |A| |A^-1|, in a norm that needs no singular values. It is infinite if A has no finite inverse,
// and NaN if A holds NaN.
#include "ops/inverse_step.cuh"

namespace cuinv {

// The call's scalar. It is 0 for Frobenius's norm, and otherwise names the largest or the least sum
// of a row or of a column.
struct Norm {
  double p;
};

template <class T>
DEVICE RealOf<T> modulus(T x) {
  if constexpr (IsComplex<T>) {
    return hypot(x.re, x.im);
  } else {
    return fabs(x);
  }
}

// A matrix, by the rows or the columns that a norm sums.
template <class T, class Design>
struct Lines : RowsOf<T, Design> {
  using Real = RealOf<T>;
  using RowsOf<T, Design>::a;
  static constexpr unsigned Team = Design::Lanes - 1;

  // Of all real and imaginary parts. NaN wins.
  DEVICE Real largest() const {
    Real found = 0;
    UNROLL
    for (int e = 0; e < Design::Rows * Design::N; e++) {
      map_parts(a[e / Design::N][e % Design::N],
                [&](Real x) { return found = larger(found, fabs(x)); });
    }
    return largest_of_lanes<Team>(found);
  }

  // Of a finite matrix, given about the size of its largest entry.
  DEVICE Real norm(double p, Real size) const {
    if (p == 0) {
      const Real scale = inverse_power_of_two(size);  // keeps the squares in range
      const auto square = [=](T x) {
        return real_part(times(x, scale) * conjugate(times(x, scale)));
      };
      Real total = 0;
      UNROLL
      for (int r = 0; r < Design::Rows; r++) total += Design::exists(r) ? sum(r, square) : 0;
      return sqrt(combine_lanes<Team>(total, [](Real x, Real y) { return x + y; })) / scale;
    }
    const Real sign = p < 0 ? -1 : 1;
    return sign * Design::largest([&](int r) { return sign * sum(r, modulus<T>); });
  }

 private:
  template <class Term>
  DEVICE Real sum(int r, Term term) const {
    Real total = 0;
    UNROLL
    for (int j = 0; j < Design::N; j++) total += term(a[r][j]);
    return total;
  }
};

// A power of two that brings the largest entry between 1 and a ceiling that leaves room for the
// sums. Scaling down any further would lose small entries.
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
  if (items.count <= 0) return;
  void* const memory = tile_memory<Design, TileOf<In, Design>, TileOf<T, Design>>();
  const TileOf<T, Design> tile(memory, nullptr);
  const bool by_columns = fabs(norm.p) == 1;

  Lines<T, Design> lines;
  lines.take(load_tile<In, Design>(memory, input, layout, items), by_columns);
  const Real largest = lines.largest(), scale = scale_for(largest);
  lines.fill([&](int r, int j) { return times(lines.a[r][j], scale); });
  const Real of_matrix = lines.norm(norm.p, largest * scale);
  lines.put(tile, Design::row, by_columns);

  invert_tile<T, Design>(tile, tile, items, [&](int m) {
    const auto entry = entries_of<In>(items.first + m, input, layout);
    const Real its_scale = shuffle(scale, m * Design::Lanes);
    return [=](int i, int j) { return times(entry(i, j), its_scale); };
  });
  lines.take(tile, by_columns);
  const Real largest_of_inverse = lines.largest();
  const Real product = of_matrix * lines.norm(norm.p, largest_of_inverse);

  if (!speaks_for_one_of<Design>(items)) return;
  const Real otherwise = larger(largest, Real{infinity()});
  output[items.first + Design::slot()] =
      Format<Out>::narrow(fits<Real>(largest_of_inverse) ? product : otherwise);
}

}  // namespace cuinv
