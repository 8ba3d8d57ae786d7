// Substitution for a few right-hand sides, with vectors down their columns. It gives the tiles'
// bits.
#pragma once

#include "core/buffer.hpp"
#include "core/safe_arithmetic.hpp"
#include "core/transpose.hpp"
#include "core/views.hpp"

namespace cuinv::CUINV_ISA {

// A is lower, and one of its strides is one entry, forwards or backwards. It is taken by square
// blocks, whose side is that of a vector.
template <class Z>
class FewSides {
  using Real = typename Z::Real;
  static constexpr int W = Z::Lanes;

 public:
  FewSides(Entries<Z, false> a, bool is_unit, Rows<Z, false> x, int n, int sides)
      : a_(a),
        x_(x),
        is_unit_(is_unit),
        n_(n),
        sides_(sides),
        blocks_(divide_up(n, W)),
        is_planar_(Z::IsComplex && a.part != 1),
        by_rows_(a.row * a.row > a.column * a.column),
        sums_(sides * blocks_) {}

  NOINLINE void substitute() {
    for (int side = 0; side < sides_; side++) {
      Z* const sums = sums_ + side * blocks_;
      sums[blocks_ - 1] = Z{};
      const auto x = x_;
      for (unsigned i = 0, n = n_; i < n; i++) {
        for (int p = 0; p < Z::Parts; p++)
          lane_of(sums[i / W], p, i % W) = x.address(i, 0, p)[side];
      }
    }
    // Any order of the blocks will do, so this follows the memory.
    const int together = by_rows_ ? 1 : blocks_;
    for (int first = 0; first < blocks_; first += together) {
      const int last = smaller(first + together, blocks_);
      for (int j = 0; j < last; j++) {
        for (int i = maximum(first, j); i < last; i++) {
          with_block(i, j, [&](auto column) INLINE_LAMBDA {
            i == j ? solve(j, column) : update(i, j, column);
          });
        }
      }
    }
  }

 private:
  // Calls f with a function that gives the block's columns. The usual blocks stay in registers.
  INLINE void with_block(int i, int j, auto f) const {
    const auto corner = a_.from(i * W, j * W);
    if (!by_rows_ || is_planar_ || (Z::IsComplex && a_.is_conjugated) || (i + 1) * W > n_) {
      Z columns[W];
      read_block(i, j, columns);
      f([&](int k) { return columns[k]; });
    } else if (Z columns[W]; a_.column > 0) {
      runs_to_lanes<W * Z::Parts>(strided(corner.data, a_.row), vectors_of(columns));
      f([&](int k) { return columns[k]; });
    } else {
      runs_to_lanes<W * Z::Parts>(strided(corner.from(0, W - 1).data, a_.row), vectors_of(columns));
      f([&](int k) { return columns[W - 1 - k]; });
    }
  }

  // Takes the unknowns of block j out of block i.
  INLINE void update(int i, int j, auto column) {
    for (int side = 0; side < sides_; side++) {
      const Entries<Z, false> known{x_.address(j * W, 0) + side, x_.row, 1, x_.part};
      Z sum = sums_[side * blocks_ + i];
      UNROLL
      for (int k = 0; k < W; k++) sum.subtract_product(column(k), known.stored(k, 0));
      sums_[side * blocks_ + i] = sum;
    }
  }

  INLINE void solve(int j, auto column) {
    Z columns[W];
    UNROLL
    for (int k = 0; k < W; k++) columns[k] = column(k);
    solve_diagonal(j, columns);
  }

  NOINLINE void solve_diagonal(int j, const Z* columns) {
    const auto a = a_;
    const auto x = x_;
    Z diagonal = Z::one();  // a complex division needs preparing, which is done for a whole block
    for (int k = 0; Z::IsComplex && !is_unit_ && k < smaller(W, n_ - j * W); k++) {
      diagonal = select(lane_numbers<Real>() == k, columns[k], diagonal);
    }
    const Divisor<Z> pivots(diagonal);
    for (int side = 0; side < sides_; side++) {
      Z sum = sums_[side * blocks_ + j];
      for (int k = 0, i = j * W, end = smaller(n_, i + W); i < end; k++, i++) {
        Z known =
            (Z::IsComplex && !is_unit_ ? pivots.divide(sum) : sum).permuted(typename Z::Mask{} + k);
        if (!Z::IsComplex && !is_unit_) known = Z(broadcast(known.part[0][0] / *a.from(i, i).data));
        for (int p = 0; p < Z::Parts; p++) x.address(i, 0, p)[side] = known.part[p][0];
        sum.subtract_product(columns[k], known);
      }
    }
  }

  NOINLINE void read_block(int i, int j, Z* columns) const {
    const auto a = a_.from(i * W, j * W);
    const int height = smaller(W, n_ - i * W), width = smaller(W, n_ - j * W);
    const bool is_reversed = a.row < 0;
    if (by_rows_) {
      const Index step = is_reversed ? -1 : 1, left = is_reversed ? width - 1 : 0;
      const int planes = is_planar_ ? 2 : 1, parts = Z::Parts / planes;
      for (int plane = 0; plane < planes; plane++) {
        const auto vector = [=](unsigned e) -> auto& {
          return columns[left + (e >> (parts - 1)) * step].part[plane + (e & (parts - 1))];
        };
        runs_to_lanes<0>(clamped(a.from(0, left).data + plane * a.part, a.row, height), vector,
                         width * parts);
      }
    } else {
      const auto order = is_reversed ? height - 1 - lane_numbers<Real>() : lane_numbers<Real>();
      for (int k = 0; k < width; k++) {
        const Real* const top = a.from(is_reversed ? height - 1 : 0, k).data;
        const auto plane = [&](int p) { return load_first(top + p * a.part, height); };
        columns[k] =
            (is_planar_ ? Z::from_parts(plane) : load_numbers<Z>(top, height)).permuted(order);
      }
    }
    for (int k = 0; Z::IsComplex && a.is_conjugated && k < width; k++)
      columns[k] = columns[k].conjugate();
  }

  const Entries<Z, false> a_;
  const Rows<Z, false> x_;
  const bool is_unit_;
  const int n_, sides_, blocks_;
  const bool is_planar_, by_rows_;
  SmallBuffer<Z> sums_;  // for each side, its blocks
};

}  // namespace cuinv::CUINV_ISA
