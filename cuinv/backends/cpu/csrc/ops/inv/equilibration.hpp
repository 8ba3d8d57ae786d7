// The safe inverse's equilibration. It works on a chunk in the cache, before and after a kernel.
//
// Entry (i, j) is divided by 2^(row shift i + column shift j), and so entry (i, j) of the scaled
// matrix's inverse by 2^(column shift i + row shift j). The shifts bring the largest part in each
// row, and then in each column, into [1, 2), as on every other route.
#pragma once

#include <cstring>

#include "core/interleaved.hpp"
#include "core/lanes.hpp"

namespace cuinv::CUINV_ISA {

constexpr int NoExponent = -(1 << 20);  // of zero: below any other, and safe to add

// The bits of each number's largest part, which order as the sizes do.
template <class Z>
INLINE typename Z::Mask largest_part(Z z) {
  using Part = Numbers<typename Z::Real, 1>;
  return maximum(Part(z.part[0]).magnitude(), Part(z.part[Z::Parts - 1]).magnitude());
}

// ilogb, given such bits.
template <class Real, class Mask = Integers<Real>>
INLINE Mask exponent_of(Mask size) {
  constexpr int Bias = std::numeric_limits<Real>::max_exponent - 1;
  constexpr int Shift = std::numeric_limits<Real>::digits - 1;
  constexpr Integer<Real> Unit = Integer<Real>{1} << Shift;
  const Mask is_subnormal = size < Unit;
  const Mask normal = is_subnormal ? (Mask)((Vector<Real>)size * Real{Unit}) : size;
  const Mask field = (Mask)((Vector<std::make_unsigned_t<Integer<Real>>>)normal >> Shift);
  return normal == 0 ? Mask{} + NoExponent : field - Bias - (is_subnormal & Shift);
}

// scalbn. Only a power beyond the range of the type takes a second step.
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
// neighbours in a row. The row must then fill a vector, and its last overlaps the one before.
template <class Z, int Group>
class Equilibration {
  using Real = typename Z::Real;
  using Mask = typename Z::Mask;
  using Shift = Integer<Real>;
  static constexpr int W = Z::Lanes;
  static constexpr bool InLanes = Group == W;

 public:
  static constexpr bool IsOn = true;

  Equilibration(int n, Real ridge, Index capacity)
      : n_(n),
        length_(Index{n} * n * Z::Parts),
        ridge_(ridge),
        lanes_(InLanes ? n : 0, n),
        matrices_(capacity * length_),
        inverses_(capacity * length_),
        rows_(capacity * n),
        columns_(capacity * n) {}

  // Adds the ridge, and returns the scaled matrices.
  const Real* scale(const Real* in, Index count) {
    if (ridge_ != 0) in = with_ridge(in, count);
    Mask top{};
    for_each_group(in, matrices_, count, [&](Shift* rows, Shift* columns, auto get, auto put) {
      const int n = n_;
      for (int i = 0; i < n; i++) {
        Mask size{};
        for_each_vector([&](int j) { size = maximum(size, largest_part(get(i, j))); });
        const Mask shift = or_zero(exponent_of<Real>(InLanes ? size : maximum_of_lanes(size)));
        std::memcpy(rows + i * Group, &shift, Group * sizeof(Shift));
        top = maximum(top, shift);
      }
      for_each_vector([&](int j) {
        Mask shift = Mask{} + NoExponent;
        for (int i = 0; i < n; i++) {
          shift = maximum(shift, exponent_of<Real>(largest_part(get(i, j))) - down(rows, i));
        }
        store(columns + j * Group, shift = or_zero(shift));
        for (int i = 0; i < n; i++) {
          put(i, j, times_power_of_two(get(i, j), -down(rows, i) - shift));
        }
      });
    });
    top_ = maximum_of_lanes(top)[0];
    return matrices_;
  }

  // Where their inverses are to go.
  Real* place(Real*) const { return inverses_; }

  // Writes the inverses of the matrices as they were given. Returns whether all are finite.
  bool unscale(Real* out, Index count) {
    typename Z::Reals poison{};
    for_each_group(inverses_, out, count, [&](Shift* rows, Shift* columns, auto get, auto put) {
      for (int i = 0; i < n_; i++) {
        const Mask shift = down(columns, i);
        for_each_vector([&](int j) {
          const Z x = times_power_of_two(get(i, j), -shift - load<Shift>(rows + j * Group));
          x.poison(poison);
          put(i, j, x);
        });
      }
    });
    return !any(poison != poison);
  }

  // `unscale` divides no entry of this chunk by more than two to this power.
  int top_shift() const { return top_; }

 private:
  // A line of zeros is left as it is.
  static INLINE Mask or_zero(Mask shift) { return shift & (shift > NoExponent / 2); }

  // The shifts for a vector in row i.
  static INLINE Mask down(const Shift* shifts, int i) {
    return InLanes ? load<Shift>(shifts + i * Group) : broadcast(shifts[i]);
  }

  // Calls f with the first column of each vector of a row.
  INLINE void for_each_vector(auto f) const {
    constexpr int Step = W / Group;
    for (int j = 0, n = n_; j < n; j += Step) f(InLanes ? j : smaller(j, n - Step));
  }

  // Calls f(row shifts, column shifts, get, put), for f to copy the group's vectors.
  INLINE void for_each_group(const Real* from, Real* to, Index count, auto f) {
    const Index n = n_;
    for (Index item = 0; item < count; item += Group) {
      Shift *rows = rows_ + item * n, *columns = columns_ + item * n;
      if constexpr (InLanes) {
        Z* const a = &lanes_[0];
        const auto get = [=](int i, int j) { return a[i * n + j]; };
        const auto put = [=](int i, int j, Z z) { a[i * n + j] = z; };
        lanes_.read(from, item);
        f(rows, columns, get, put);
        lanes_.write(to, item);
      } else {
        const auto at = [=](int i, int j) { return ((item * n + i) * n + j) * Z::Parts; };
        const auto get = [=](int i, int j) { return load_numbers<Z>(from + at(i, j)); };
        const auto put = [=](int i, int j, Z z) { store_numbers(to + at(i, j), z); };
        f(rows, columns, get, put);
      }
    }
  }

  // The room for the inverses is still free.
  const Real* with_ridge(const Real* in, Index count) const {
    std::memcpy(inverses_, in, count * length_ * sizeof(Real));
    for (Index item = 0; item < count; item++) {
      for (Index k = 0; k < n_; k++) inverses_[item * length_ + k * (n_ + 1) * Z::Parts] += ridge_;
    }
    return inverses_;
  }

  const int n_;
  const Index length_;
  const Real ridge_;
  Lanes<Z, int, int> lanes_;
  Buffer<Real> matrices_, inverses_;
  Buffer<Shift> rows_, columns_;
  int top_ = 0;
};

// Stands in for it, and does nothing.
template <class Real>
struct NoEquilibration {
  static constexpr bool IsOn = false;

  NoEquilibration(int, Real, Index) {}
  static const Real* scale(const Real* in, Index) { return in; }
  static Real* place(Real* out) { return out; }
  static bool unscale(Real*, Index) { return true; }
  static int top_shift() { return 0; }
};

}  // namespace cuinv::CUINV_ISA
