// Reflections of a tall thin matrix, whose rows would leave most of a vector empty. A few columns
// at a time are transposed, so that vectors run down them.
#pragma once

#include "ops/spectral/reflector.hpp"

namespace cuinv::CUINV_ISA {

template <class Z>
class LongColumns {
  using Matrix = RowMajor<Z>;
  using Reals = typename Z::Reals;
  static constexpr int W = Z::Lanes;

 public:
  // Row c of `vectors` is the v of a reflection that starts at row c.
  LongColumns(Matrix& vectors, Z* taus)
      : vectors_(vectors), taus_(taus), strip_(W, vectors.columns) {}

  // Replaces the first columns of X by H_0 H_1 ... X, or by the product with the adjoint of that.
  NOINLINE void multiply(Matrix& x, int columns, bool is_adjoint, bool is_unit) {
    for (int left = 0, count = vectors_.rows; left < columns; left += W) {
      const int width = take(x, left, columns);
      for (int j = 0; j < width; j++) {
        const int steps = is_unit ? smaller(count, left + j + 1) : count;
        for (int c = 0; c < steps; c++) reflect(is_adjoint ? c : steps - 1 - c, is_adjoint, j);
      }
      // The rest of a vector may hold more columns, which `take` has taken too.
      transpose_rows(strip_.view(), smaller(W, x.columns - left), x.rows,
                     x.view().from(0, left / W));
    }
  }

  NOINLINE void triangularize(Matrix& a, Matrix& r) {
    r.fill([](int, int) { return Z{}; });
    for (int left = 0; left < a.columns; left += W) {
      for (int j = 0, width = take(a, left, a.columns); j < width; j++) {
        for (int c = 0; c < left + j; c++)
          reflect(c, true, j), put(r.view(), c, left + j, strip_(j, c));
        put(r.view(), left + j, left + j, Z(make(left + j, j)));
      }
    }
  }

 private:
  // Returns how many of the strip's columns are before the end.
  INLINE int take(Matrix& x, int left, int end) {
    transpose_rows(x.view().from(0, left / W), x.rows, smaller(W, x.columns - left), strip_.view());
    return smaller(W, end - left);
  }

  NOINLINE void reflect(int c, bool is_adjoint, int j) {
    const auto own = vectors_.view().from(c, 0), x = strip_.view().from(j, 0);
    const int first = c / W, last = strip_.vectors;
    const Z sums = sum_over<Z>(first, last, [&](int v, Z& sum) INLINE_LAMBDA {
      sum.template subtract_product<true>(own(0, v), x(0, v));
    });
    const Z found = Z::from_parts([&](int p) { return sum_of_lanes(sums.part[p]); }) *
                    (is_adjoint ? taus_[c].conjugate() : taus_[c]);
    for (int v = first; v < last; v++) add_product(x, 0, v, own(0, v), found);
  }

  NOINLINE Reals make(int c, int j) {
    const auto own = vectors_.view().from(c, 0), x = strip_.view().from(j, 0);
    const int first = c / W, last = strip_.vectors, length = strip_.columns;
    const Z head = strip_(j, c);
    typename Z::Mask largest{};
    for (int v = first; v < last; v++) {
      const auto i = Matrix::columns_of(v);
      own.set(0, v, select((i > c) & (i < length), x(0, v), Z{}));
      largest = maximum(largest, largest_part(own(0, v)));
    }
    const Reflector<Z> h(head, maximum_of_lanes(largest), [&](Reals scale) INLINE_LAMBDA {
      const Z sums = sum_over<Z>(first, last, [&](int v, Z& sum) INLINE_LAMBDA {
        sum.part[0] += squared_size(own(0, v).times(scale));
      });
      return sum_of_lanes(sums.part[0]) + squared_size(head.times(scale));
    });
    for (int v = first; v < last; v++) own.set(0, v, h.entry_of_v(own(0, v)));
    put(own, 0, c, Z::one());
    return taus_[c] = h.tau, h.beta;
  }

  Matrix& vectors_;
  Z* const taus_;
  Matrix strip_;
};

}  // namespace cuinv::CUINV_ISA
