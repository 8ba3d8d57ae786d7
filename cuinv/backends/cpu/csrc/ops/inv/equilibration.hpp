// The safe inverse's equilibration. It works on a chunk in the cache, before and after a kernel.
//
// With r and c the exponents of the rows and columns, entry (i, j) is divided by 2^(r[i] + c[j]),
// and so entry (i, j) of the scaled matrix's inverse by 2^(c[i] + r[j]). They bring the largest
// part in each row, and then in each column, into [1, 2), as on every other route. The rows of a
// covariance take the roots of its diagonal instead, for the reason in cuinv/ops/equilibration.py.
#pragma once

#include <cstring>

#include "core/lanes.hpp"
#include "core/safe_arithmetic.hpp"
#include "ops/inv/condition.hpp"

namespace cuinv::CUINV_ISA {

constexpr int NoExponent = -(1 << 20);  // of zero: below any other, and safe to add

// Returns the binary exponents of sizes that `largest_part` gave.
template <class Real, class Mask = Integers<Real>>
INLINE Mask ilogb_of(Mask size) {
  constexpr int Bias = std::numeric_limits<Real>::max_exponent - 1;
  constexpr int FractionBits = std::numeric_limits<Real>::digits - 1;
  constexpr Integer<Real> Unit = Integer<Real>{1} << FractionBits;
  const Mask is_subnormal = size < Unit;
  const Mask normal = is_subnormal ? (Mask)((Vector<Real>)size * Real{Unit}) : size;
  const Mask field = (Mask)((Vector<std::make_unsigned_t<Integer<Real>>>)normal >> FractionBits);
  return normal == 0 ? Mask{} + NoExponent : field - Bias - (is_subnormal & FractionBits);
}

// Multiplies by 2^exponent, as scalbn does. Only a power beyond the range of the type takes a
// second step.
template <class Z>
INLINE Z times_power_of_two(Z z, typename Z::Mask exponent) {
  using Mask = typename Z::Mask;
  using Limits = std::numeric_limits<typename Z::Real>;
  constexpr int Bias = Limits::max_exponent - 1;
  do {
    const Mask step = maximum(minimum(exponent, Mask{} + Bias), Mask{} + 1 - Bias);
    z = z.times((typename Z::Reals)((step + Bias) << (Limits::digits - 1)));
    exponent -= step;
  } while (any(exponent != 0));
  return z;
}

// A vector holds an entry of each of Group matrices: either one in each lane, or with a Group of 1,
// neighbours in a row. The row must then fill a vector, and its last vector overlaps the one
// before.
template <class Z, int Group>
class Equilibration {
  using Real = typename Z::Real;
  using Mask = typename Z::Mask;
  using Exponent = Integer<Real>;
  static constexpr int W = Z::Lanes;
  static constexpr bool InLanes = Group == W;

 public:
  Equilibration(int n, Real ridge, Index capacity)
      : n_(n),
        ridge_(ridge),
        lanes_(InLanes ? n : 0, n),
        matrices_(capacity * n * n * Z::Parts),
        inverses_(capacity * n * n * Z::Parts),
        rows_(capacity * n),
        columns_(capacity * n) {}

  // Adds the ridge, and returns the scaled matrices.
  const Real* scale(const Real* in, Index count) {
    in = with_ridge<Z>(in, n_, count, ridge_, inverses_);  // that buffer is still free
    Mask top_row{}, top_column{};
    for_each_group(in, matrices_, count, [&](auto rows, auto columns, auto get, auto put) {
      const int n = n_;
      const Mask is_symmetric = find_roots(columns, get);
      for (int i = 0; i < n; i++) {
        Mask size{};
        for_each_vector([&](int j) { size = maximum(size, largest_part(get(i, j))); });
        const Mask own = or_zero(ilogb_of<Real>(InLanes ? size : maximum_of_lanes(size)));
        const Mask exponent = is_symmetric ? down(columns, i) : own;
        std::memcpy(rows + i * Group, &exponent, Group * sizeof(Exponent));
        top_row = maximum(top_row, exponent);
      }
      for_each_vector([&](int j) {
        Mask exponent = Mask{} + NoExponent;
        for (int i = 0; i < n; i++) {
          exponent = maximum(exponent, ilogb_of<Real>(largest_part(get(i, j))) - down(rows, i));
        }
        store(columns + j * Group, exponent = or_zero(exponent));
        top_column = maximum(top_column, exponent);
        for (int i = 0; i < n; i++) {
          put(i, j, times_power_of_two(get(i, j), -down(rows, i) - exponent));
        }
      });
    });
    top_ = maximum_of_lanes(top_row)[0] + maximum_of_lanes(top_column)[0];
    return matrices_;
  }

  // The buffer in which the kernel must put the inverses of the scaled matrices.
  Real* inverses() const { return inverses_; }

  // Writes the inverses of the matrices as they were given. Returns whether all are finite.
  bool unscale(Real* out, Index count) {
    typename Z::Reals poison{};
    for_each_group(inverses_, out, count, [&](auto rows, auto columns, auto get, auto put) {
      for (int i = 0; i < n_; i++) {
        const Mask exponent = down(columns, i);
        for_each_vector([&](int j) {
          const Z x = times_power_of_two(get(i, j), -exponent - load<Exponent>(rows + j * Group));
          x.poison(poison);
          put(i, j, x);
        });
      }
    });
    return !any(poison != poison);
  }

  // `unscale` divides no entry of this chunk by more than two to this power.
  int top_exponent() const { return top_; }

 private:
  static constexpr int Bias = Product<Z>::Bias, NarrowSpread = 2;

  // Stores the exponents of the roots of the diagonal. Returns where they should scale the rows:
  // where they are widely spread, and bound all the entries.
  INLINE Mask find_roots(Exponent* roots, auto get) const {
    const auto field = [](Z z) {
      return Product<Z>::shift_right(largest_part(z), Product<Z>::FractionBits);
    };
    Mask least = Mask{} + Bias, greatest = -least;
    for (int i = 0; i < n_; i++) {
      const int j = InLanes ? i : smaller(i, n_ - W);
      const Mask own = InLanes ? field(get(i, j)) : broadcast(field(get(i, j))[i - j]);
      const Mask root =
          own == 0 ? Mask{} + NoExponent : Product<Z>::shift_right(own + 1, 1) - (Bias + 1) / 2;
      std::memcpy(roots + i * Group, &root, Group * sizeof(Exponent));
      least = minimum(least, root), greatest = maximum(greatest, root);
    }
    const Mask is_wide = greatest - least > NarrowSpread;
    if (!any(is_wide)) return is_wide;
    Mask exceeds{};
    for (int i = 0; i < n_; i++) {
      const Mask limit = down(roots, i) + (Bias + 1);
      for_each_vector(
          [&](int j) { exceeds |= field(get(i, j)) > limit + load<Exponent>(roots + j * Group); });
    }
    return InLanes || !any(exceeds) ? is_wide & ~exceeds : Mask{};
  }

  // A line of zeros is left as it is.
  static INLINE Mask or_zero(Mask exponent) { return exponent & (exponent > NoExponent / 2); }

  // Returns the exponents for a vector in row i.
  static INLINE Mask down(const Exponent* exponents, int i) {
    return InLanes ? load<Exponent>(exponents + i * Group) : broadcast(exponents[i]);
  }

  // Calls f with the first column of each vector of a row.
  INLINE void for_each_vector(auto f) const {
    constexpr int Step = W / Group;
    for (int j = 0, n = n_; j < n; j += Step) f(InLanes ? j : smaller(j, n - Step));
  }

  // Calls f(row exponents, column exponents, get, put), for f to copy the group's vectors.
  INLINE void for_each_group(const Real* from, Real* to, Index count, auto f) {
    const Index n = n_;
    for (Index item = 0; item < count; item += Group) {
      Exponent *rows = rows_ + item * n, *columns = columns_ + item * n;
      if constexpr (InLanes) {
        Z* const a = &lanes_[0];
        const auto get = [=](int i, int j) { return a[i * n + j]; };
        const auto put = [=](int i, int j, Z z) { a[i * n + j] = z; };
        lanes_.read(from + item * n_ * n_ * Z::Parts);
        f(rows, columns, get, put);
        lanes_.write(to + item * n_ * n_ * Z::Parts);
      } else {
        const auto at = [=](int i, int j) { return ((item * n + i) * n + j) * Z::Parts; };
        const auto get = [=](int i, int j) { return load_numbers<Z>(from + at(i, j)); };
        const auto put = [=](int i, int j, Z z) { store_numbers(to + at(i, j), z); };
        f(rows, columns, get, put);
      }
    }
  }

  const int n_;
  const Real ridge_;
  Lanes<Z, int, int> lanes_;
  Buffer<Real> matrices_, inverses_;
  Buffer<Exponent> rows_, columns_;
  int top_ = 0;
};

}  // namespace cuinv::CUINV_ISA
