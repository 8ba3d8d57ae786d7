// Householder reflections H = I - tau v v^H, as LAPACK makes them.
#pragma once

#include "ops/spectral/matrices.hpp"

namespace cuinv::CUINV_ISA {

// Covers [first, last) by calls of f(i, Constant<height>), four rows at a time while it can.
INLINE void for_each_few_rows(int first, int last, auto f) {
  for (; first + 4 <= last; first += 4) f(first, Constant<4>{});
  if (first + 2 <= last) f(first, Constant<2>{}), first += 2;
  if (first < last) f(first, Constant<1>{});
}

template <class Z, bool InLanes>
INLINE void add_product(Rows<Z, InLanes> x, int i, int v, Z a, Z b) {
  Z sum = x(i, v);
  sum.add_product(a, b);
  x.set(i, v, sum);
}

// Reflection c acts on rows [c + offset, length), and its v is 1 in the first of them.
template <class Z, bool InLanes>
class Reflections {
  using Matrix = Form<Z, InLanes>;
  using Reals = typename Z::Reals;

 public:
  const int count, length, offset;
  Matrix vectors;  // a row for each
  SmallBuffer<Z> taus;
  SmallBuffer<Z> sums;  // for each vector of a row, what `project` found

  // They will act on matrices of up to `width` columns.
  NOINLINE Reflections(int count, int length, int offset, int width)
      : count(count),
        length(length),
        offset(offset),
        vectors(count, length),
        taus(count),
        sums(divide_up(width, Matrix::Span)) {
    vectors.fill(
        [=](int c, int v) { return select(Matrix::columns_of(v) == c + offset, Z::one(), Z{}); });
  }

  // Makes H^H take column c of x to a real multiple of a unit vector, and returns that multiple.
  NOINLINE Reals make(int c, const Entries<Z, InLanes>& x) {
    const int head = c + offset, end = length;
    const auto entry = [data = x.from(0, c)](int i) { return data.stored(i, 0); };
    const Z first = entry(head);
    auto largest = Z::IsComplex ? largest_part(Z(first.part[Z::Parts - 1])) : typename Z::Mask{};
    if (!Z::IsComplex && head + 1 == end) return taus[c] = Z{}, first.part[0];
    for (int i = head + 1; i < end; i++) largest = maximum(largest, largest_part(entry(i)));
    const auto is_done = largest == 0;
    // Its own scale keeps the digits of a column that is far smaller than the matrix.
    const Reals scale = Z((Reals)maximum(largest, largest_part(first))).normalizer();
    Reals sum{};
    for_each_few_rows(head, end, [&](int i, auto height) INLINE_LAMBDA {
      Reals part = squared_size(entry(i).times(scale));
      UNROLL
      for (int r = 1; r < height.value; r++) part += squared_size(entry(i + r).times(scale));
      sum += part;
    });
    const Z alpha = first.times(scale);
    const Reals norm = square_root(sum), beta = alpha.part[0] < 0 ? norm : -norm;
    const Z gap = alpha - Z(beta);
    const Z factor =
        (Z::IsComplex ? gap.conjugate().times(1 / squared_size(gap)) : gap.reciprocal())
            .zero_where(is_done);
    taus[c] = Z::from_parts([&](int p) { return -gap.part[p] / beta; }).zero_where(is_done);
    const auto to = vectors.view();
    for (int i = head + 1; i < end; i++) put(to, c, i, entry(i).times(scale) * factor);
    return is_done ? first.part[0] : beta / scale;
  }

  // Sets `sums` to -v^H X, for the vectors of X's rows in [first, last).
  NOINLINE void project(int c, Matrix& matrix, int first, int last) {
    const auto x = matrix.view();
    Z* const found = sums;
    for (int v = first; v < last; v++) found[v] = Z{};
    for_each_few_rows(c + offset, length, [&](int i, auto height) INLINE_LAMBDA {
      Z own[height.value];
      UNROLL
      for (int r = 0; r < height.value; r++) own[r] = vectors(c, i + r);
      for (int v = first; v < last; v++) {
        Z sum{};
        UNROLL
        for (int r = 0; r < height.value; r++)
          sum.template subtract_product<true>(own[r], x(i + r, v));
        found[v] = found[v] + sum;
      }
    });
  }

  // Replaces X by H X, or by H^H X, in the columns from `column` on, and perhaps a few before.
  NOINLINE void reflect(int c, bool is_adjoint, Matrix& matrix, int column, int end) {
    const int head = c + offset, first = column / Matrix::Span, last = divide_up(end, Matrix::Span);
    const Z tau = is_adjoint ? taus[c].conjugate() : taus[c];
    const auto x = matrix.view();
    if (length - head <= 4) {  // in one pass
      return for_each_constant<4>([&](auto below) INLINE_LAMBDA {
        if (below != length - head - 1) return;
        Z own[below + 1];
        UNROLL
        for (int r = 1; r <= below.value; r++) own[r] = vectors(c, head + r);
        for (int v = first; v < last; v++) {
          Z sum = -x(head, v);
          UNROLL
          for (int r = 1; r <= below.value; r++)
            sum.template subtract_product<true>(own[r], x(head + r, v));
          sum = sum * tau;
          x.set(head, v, x(head, v) + sum);
          UNROLL
          for (int r = 1; r <= below.value; r++) add_product(x, head + r, v, own[r], sum);
        }
      });
    }
    project(c, matrix, first, last);
    Z* const found = sums;
    for (int v = first; v < last; v++) found[v] = found[v] * tau;
    for_each_few_rows(head, length, [&](int i, auto height) INLINE_LAMBDA {
      Z own[height.value];
      UNROLL
      for (int r = 0; r < height.value; r++) own[r] = vectors(c, i + r);
      for (int v = first; v < last; v++) {
        const Z sum = found[v];
        UNROLL
        for (int r = 0; r < height.value; r++) add_product(x, i + r, v, own[r], sum);
      }
    });
  }

  // Replaces the first columns of X by H_0 H_1 ... X.
  INLINE void multiply(Matrix& x, int columns) {
    for (int c = count - 1; c >= 0; c--) reflect(c, false, x, 0, columns);
  }

  // Sets Q to the first columns of that product.
  NOINLINE void expand(Matrix& q) {
    q.fill([](int i, int v) { return select(Matrix::columns_of(v) == i, Z::one(), Z{}); });
    for (int c = count - 1; c >= 0; c--) reflect(c, false, q, c, q.columns);
  }

  // Factors A, which it destroys, as Q R. Q is the product.
  NOINLINE void triangularize(Matrix& a, Matrix& r) {
    const auto all = a.view();
    for (int c = 0; c < count; c++) {
      const Z diagonal(make(c, a.entries()));
      if (c + 1 < a.columns) reflect(c, true, a, c + 1, a.columns);
      put(all, c, c, diagonal);
    }
    r.fill([=](int i, int v) { return select(Matrix::columns_of(v) < i, Z{}, all(i, v)); });
  }
};

}  // namespace cuinv::CUINV_ISA
