// The singular values of a real upper bidiagonal matrix, by implicit QR sweeps. Where a shift would
// swamp the small values, a sweep has none, and then subtracts nothing (Demmel and Kahan).
#pragma once

#include "ops/spectral/rotations.hpp"

namespace cuinv::CUINV_ISA {

template <class Real, bool InLanes>
class Bidiagonal : public Iteration<Real, InLanes> {
  using Base = Iteration<Real, InLanes>;
  using Base::Epsilon, Base::Floor, Base::number;
  using typename Base::Matrix, typename Base::R, typename Base::Rotation, typename Base::T;
  static constexpr int Patience = std::numeric_limits<Real>::digits;  // unshifted sweeps are slow

 public:
  using Base::Base;

  typename R::Mask is_negative;  // the determinant, as the signs of the vectors have it

  // Unless they are null, their rows become the vectors. Returns the lanes that did not converge.
  NOINLINE typename R::Mask diagonalize(Matrix* left, Matrix* right) {
    const int n = this->n;
    const FlushToZero flush(n);
    T* const d = this->d;
    const auto unit = [](int i, int v) {
      return select(Matrix::columns_of(v) == i, R::one(), R{});
    };
    if (left) left->fill(unit), right->fill(unit);
    const T norm = this->prepare();
    T failed{};
    for (int last = n - 1; last > 0; last--) {
      T floor = Floor - T{}, least_ratio = Real{1} / (64 * n) - T{};
      for (int sweeps = 0;; sweeps++) {
        if (sweeps == Patience)
          floor = maximum(floor, norm * (Epsilon / 2)), least_ratio = Epsilon - T{};
        const Block block = find_block(last, floor);
        if (block.first == last) break;
        if (sweeps == Patience + Base::LastSweeps) {
          failed += number(last) - block.own_first;
          break;
        }
        const auto can_shift = block.least > block.greatest * least_ratio;
        // The two kinds of sweep may order the values oppositely, so they must not alternate.
        least_ratio = can_shift ? Epsilon : least_ratio;
        const T shifted = can_shift ? block.own_first : number(last);
        const T unshifted = can_shift ? number(last) : block.own_first;
        if (any(shifted < number(last))) sweep(block, shifted, last, left, right);
        if (any(unshifted < number(last)))
          sweep_unshifted(block.first, unshifted, last, left, right);
      }
    }
    if (right) {
      right->fill([=, all = right->view()](int i, int v) {
        return select(Base::widen(d[i]) < 0, -all(i, v), all(i, v));
      });
    }
    is_negative = typename R::Mask{};
    for (int i = 0; i < n; i++) is_negative ^= Base::widen(d[i]) < 0, d[i] = absolute(d[i]);
    this->sort(true, left, right);
    return Base::widen(failed) != 0;
  }

 private:
  struct Block {
    int first;          // of any lane
    T own_first, d, e;  // and the entries in that row
    T least, greatest;  // of the diagonal, and of all
  };

  // An entry is negligible beside its neighbours on the diagonal, so small blocks keep their
  // digits.
  INLINE Block find_block(int last, T floor) {
    T *const d = this->d, *const e = this->e;
    Block b{last, number(last), d[last], T{}, absolute(d[last]), absolute(d[last])};
    for (int i = last - 1; i >= 0; i--) {
      const T size = absolute(e[i]), own = absolute(d[i]);
      const auto is_reached = b.own_first == number(i + 1);
      const auto goes_on = is_reached & (size > minimum(own, absolute(d[i + 1])) * Epsilon + floor);
      e[i] = is_reached ^ goes_on ? 0 : e[i];
      if (!any(goes_on)) break;
      b = {i,
           goes_on ? number(i) : b.own_first,
           goes_on ? d[i] : b.d,
           goes_on ? e[i] : b.e,
           goes_on ? minimum(b.least, own) : b.least,
           goes_on ? maximum(b.greatest, maximum(own, size)) : b.greatest};
    }
    return b;
  }

  INLINE void sweep(const Block& block, T own_first, int last, Matrix* left, Matrix* right) {
    T *const d = this->d, *const e = this->e;
    // The shift is of B^T B, and takes fourth powers. Its differences are exact in a cluster.
    const T scale =
        own_first < number(last) ? Base::narrow(R(Base::widen(block.greatest)).normalizer()) : 0;
    const T x = d[last - 1] * scale, y = d[last] * scale, z = e[last - 1] * scale;
    const T above = last > 1 ? e[last - 2] * scale : T{}, top = block.d * scale;
    const T h = ((x - y) * (x + y) + (above - z) * (above + z)) / 2;
    T f = (top - y) * (top + y) - z * z + Base::drop(h, x * z);
    T g = top * (block.e * scale);
    for (int i = block.first; i < last; i++) {
      const auto is_active = number(i) >= own_first;
      const Rotation across(f, g, is_active);
      if (i > block.first) e[i - 1] = number(i) > own_first ? across.r : e[i - 1];
      const T beside = multiply_subtract(across.s, d[i], across.c * e[i]),
              next = across.c * d[i + 1];
      const Rotation down(multiply_add(across.s, e[i], across.c * d[i]), across.s * d[i + 1],
                          is_active);
      d[i] = down.r;
      d[i + 1] = multiply_subtract(down.s, beside, down.c * next);
      f = is_active ? multiply_add(down.s, next, down.c * beside) : f;
      g = is_active ? down.s * e[i + 1] : g;
      if (i + 1 < last) e[i + 1] *= down.c;
      across.apply(right, i, i + 1), down.apply(left, i, i + 1);
    }
    e[last - 1] = own_first < number(last) ? f : e[last - 1];
  }

  NOINLINE void sweep_unshifted(int first, T own_first, int last, Matrix* left, Matrix* right) {
    T *const d = this->d, *const e = this->e;
    T across_c = number(1), down_c = number(1), down_s{};
    for (int i = first; i < last; i++) {
      const auto is_active = number(i) >= own_first;
      const Rotation across(d[i] * across_c, e[i], is_active);
      if (i > first) e[i - 1] = number(i) > own_first ? down_s * across.r : e[i - 1];
      const Rotation down(down_c * across.r, d[i + 1] * across.s, is_active);
      d[i] = down.r, across_c = across.c, down_c = down.c, down_s = down.s;
      across.apply(right, i, i + 1), down.apply(left, i, i + 1);
    }
    const T corner = d[last] * across_c;
    d[last] = corner * down_c;
    e[last - 1] = own_first < number(last) ? corner * down_s : e[last - 1];
  }
};

}  // namespace cuinv::CUINV_ISA
