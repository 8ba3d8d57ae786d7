// LU and Cholesky for small matrices, one per SIMD lane.
//
// Each entry is finished in one dot product, which gives the bits of plain elimination with fewer
// stores. Products are rounded before they are subtracted, for the reason in singularity.hpp.
#pragma once

#include "core/lanes.hpp"
#include "core/safe_arithmetic.hpp"

namespace cuinv::CUINV_ISA {

template <class Number, class SizeType>
class LaneFactors : public Lanes<Number, SizeType, SizeType> {
 public:
  using Z = Number;
  using Size = SizeType;
  using Real = typename Z::Real;
  using Mask = typename Z::Mask;
  static constexpr int Group = Z::Lanes;

  const Size n;

  INLINE explicit LaneFactors(Size n) : Lanes<Z, Size, Size>(n, n), n(n), pivot_rows_(n) {}

  INLINE void read(const Real* batch, Index item) {
    Lanes<Z, Size, Size>::read(batch, item);
    next_input_ = batch + (item + Group) * n * n * Z::Parts;
  }

  INLINE void write(Real* batch, Index item) {
    Lanes<Z, Size, Size>::write(batch, item);
    next_output_ = batch + (item + Group) * n * n * Z::Parts;
  }

  INLINE Mask& pivot_row(int k) { return pivot_rows_.items[k]; }

  INLINE auto entries_of_column(int j) {
    return [first = &(*this)(0, j), n = n](int i) { return first[i * n]; };
  }

  INLINE void factor_lu(bool pivoted) {
    auto& a = *this;
    for_each_step(n, [&](int k) INLINE_LAMBDA {
      prefetch_share(k);
      subtract_sums(
          k, k, [&](int i) -> Z& { return a(i, k); },
          [&](int i, int t) { return a(i, t) * a(t, k); });
      pivot_row(k) = Mask{} + k;
      if (pivoted && k + 1 < n) {
        Mask largest = a(k, k).magnitude();
        for (int i = k + 1; i < n; i++) {
          const Mask size = a(i, k).magnitude();
          pivot_row(k) = size > largest ? Mask{} + i : pivot_row(k);
          largest = maximum(largest, size);
        }
        a.exchange_rows(k, pivot_row(k), k);
      }
      subtract_sums(
          k + 1, k, [&](int j) -> Z& { return a(k, j); },
          [&](int j, int t) { return a(k, t) * a(t, j); });
      const Divisor<Z> pivot(a(k, k));
      for (int i = k + 1; i < n; i++) a(i, k) = pivot.multiplier(a(i, k));
    });
  }

  // Reads the lower triangle. From a pivot that is not positive on, the result means nothing.
  INLINE void factor_cholesky() {
    auto& a = *this;
    for_each_step(n, [&](int k) INLINE_LAMBDA {
      prefetch_share(k);
      subtract_sums(
          k, k, [&](int i) -> Z& { return a(i, k); },
          [&](int i, int t) { return a(i, t) * a(k, t).conjugate(); });
      const auto root = square_root(a(k, k).part[0]), scale = 1 / root;
      a(k, k) = Z(root);
      for (int i = k + 1; i < n; i++) {
        // Division is exact on textbook examples, but soon costs more than all the rest.
        a(i, k) = Z::from_parts(
            [&](int p) { return Known<Size> ? a(i, k).part[p] / root : a(i, k).part[p] * scale; });
        a(k, i) = Z{};
      }
    });
  }

 private:
  // Each step asks for a part of the next group's memory, which so arrives during the arithmetic.
  INLINE void prefetch_share(int step) const {
    const int length = Known<Size> ? 0 : Group * n * Z::Parts;
    prefetch_run(next_input_ + step * length, length);
    if (next_output_) prefetch_run(next_output_ + step * length, length);
  }

  // For each i from `first` on, subtracts term(i, t) from entry(i), for t < depth in order.
  template <int Tile = Known<Size> ? 1 : 4>
  INLINE void subtract_sums(int first, int depth, auto entry, auto term) {
    for (; first + Tile <= n; first += Tile) {
      Z sums[Tile];
      for (int i = 0; i < Tile; i++) sums[i] = entry(first + i);
      for (int t = 0; t < depth; t++) {
        for (int i = 0; i < Tile; i++) sums[i] = sums[i] - term(first + i, t);
      }
      for (int i = 0; i < Tile; i++) entry(first + i) = sums[i];
    }
    if constexpr (Tile > 1) subtract_sums<Tile / 2>(first, depth, entry, term);
  }

  Storage<Mask, Known<Size>> pivot_rows_;
  const Real *next_input_ = nullptr, *next_output_ = nullptr;
};

}  // namespace cuinv::CUINV_ISA
