// The safe inverse's equilibration. It works on a chunk in the cache, before and after a kernel.
//
// With r and c the exponents of the rows and columns, entry (i, j) is divided by 2^(r[i] + c[j]),
// and so entry (i, j) of the scaled matrix's inverse by 2^(c[i] + r[j]). They bring the largest
// part in each row and in each column into [1, 2), as on every other route.
// cuinv/ops/equilibration.py explains which side is scaled first, and why a covariance differs.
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
  constexpr int Bias = Product<Z>::Bias;
  do {
    const Mask step = maximum(minimum(exponent, Mask{} + Bias), Mask{} + 1 - Bias);
    z = z.times(Product<Z>::power_of_two(step));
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
        columns_(capacity * n),
        entries_(Index{n} * n * Group),
        later_rows_(n) {}

  // Adds the ridge, and returns the scaled matrices.
  const Real* scale(const Real* in, Index count) {
    in = with_ridge<Z>(in, n_, count, ridge_, inverses_);  // that buffer is still free
    Mask top_row{}, top_column{}, bottom{};
    for_each_group(in, matrices_, count, [&](auto rows, auto columns, auto get, auto put) {
      const int n = n_;
      const Mask imbalance = measure(rows, columns, get);
      const Mask is_symmetric = find_roots(columns, get) & (imbalance <= n);
      for (int i = 0; i < n; i++) {
        const Mask own = imbalance >= 0 ? later_rows_[i] : down(rows, i);
        const Mask exponent = is_symmetric ? down(columns, i) : own;
        set(rows, i, exponent);
        top_row = maximum(top_row, exponent), bottom = minimum(bottom, exponent);
      }
      for_each_vector([&](int j) {
        Mask exponent = Mask{} + NoExponent;
        for (int i = 0; i < n; i++) exponent = maximum(exponent, of_entry(i, j) - down(rows, i));
        store(columns + j * Group, exponent = or_zero(exponent));
        top_column = maximum(top_column, exponent), bottom = minimum(bottom, exponent);
      });
      is_moderate_ = !any(maximum(maximum(top_row, top_column), -bottom) >= Bias / 2);
      divide(rows, columns, get, put);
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
      divide(columns, rows, get, [&](int i, int j, Z x) { x.poison(poison), put(i, j, x); });
    });
    return !any(poison != poison);
  }

  // `unscale` divides no entry of this chunk by more than two to this power.
  int top_exponent() const { return top_; }

 private:
  static constexpr int Bias = Product<Z>::Bias, NarrowSpread = 2;

  // Stores the exponents of the entries, the rows and the columns, and the later rows. Returns the
  // sum of the rows' exponents minus that of the columns'.
  INLINE Mask measure(Exponent* rows, Exponent* columns, auto get) {
    const int n = n_;
    for_each_vector([&](int j) {
      Mask largest = Mask{} + NoExponent;
      for (int i = 0; i < n; i++) {
        const Mask exponent = ilogb_of<Real>(largest_part(get(i, j)));
        store(entries_ + (i * n + j) * Group, exponent);
        largest = maximum(largest, exponent);
      }
      store(columns + j * Group, or_zero(largest));
    });
    const auto of_row = [](Mask largest) {
      return or_zero(InLanes ? largest : maximum_of_lanes(largest));
    };
    Mask imbalance{};
    for (int i = 0; i < n; i++) {
      Mask first = Mask{} + NoExponent, later = first;
      for_each_vector([&](int j) {
        first = maximum(first, of_entry(i, j));
        later = maximum(later, of_entry(i, j) - load<Exponent>(columns + j * Group));
      });
      set(rows, i, first = of_row(first));
      later_rows_[i] = of_row(later);
      imbalance += first - down(columns, i);
    }
    return imbalance;
  }

  INLINE Mask of_entry(int i, int j) const {
    return load<Exponent>(entries_ + (i * n_ + j) * Group);
  }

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
      set(roots, i, root);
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

  // Copies a group, dividing entry (i, j) by 2^(of_rows[i] + of_columns[j]).
  INLINE void divide(const Exponent* of_rows, const Exponent* of_columns, auto get, auto put) {
    const auto copy = [&](auto scale) INLINE_LAMBDA {
      for (int i = 0, n = n_; i < n; i++) {
        const Mask exponent = -down(of_rows, i);
        for_each_vector([&](int j) {
          put(i, j, scale(get(i, j), exponent - load<Exponent>(of_columns + j * Group)));
        });
      }
    };
    if (is_moderate_) [[likely]] {
      copy([](Z z, Mask exponent) { return z.times(Product<Z>::power_of_two(exponent)); });
    } else {
      copy([](Z z, Mask exponent) { return times_power_of_two(z, exponent); });
    }
  }

  // A line of zeros is left as it is.
  static INLINE Mask or_zero(Mask exponent) { return exponent & (exponent > NoExponent / 2); }

  // Returns the exponents for a vector in row i.
  static INLINE Mask down(const Exponent* exponents, int i) {
    return InLanes ? load<Exponent>(exponents + i * Group) : broadcast(exponents[i]);
  }

  static INLINE void set(Exponent* exponents, int i, Mask exponent) {
    std::memcpy(exponents + i * Group, &exponent, Group * sizeof(Exponent));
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
  SmallBuffer<Exponent> entries_;  // the exponent of each entry of a group
  SmallBuffer<Mask> later_rows_;   // the rows' exponents if the columns are scaled first
  int top_ = 0;
  bool is_moderate_ = true;  // whether every scale factor of the chunk so far is a normal number
};

}  // namespace cuinv::CUINV_ISA
