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
  static constexpr auto LeastNormal = Integer<typename Z::Real>{1}
                                      << Product<Z>::FractionBits;  // as bits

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
    const auto size =
        maximum(maximum(largest, largest_part(first)), LeastNormal + typename Z::Mask{});
    const Reals scale = Z((Reals)size).normalizer(), inverse_scale = (Reals)(size & -LeastNormal);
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
    return is_done ? first.part[0] : beta * inverse_scale;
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
  NOINLINE void reflect(int c, bool is_adjoint, Matrix& x, int column, int end) {
    const int first = column / Matrix::Span, last = divide_up(end, Matrix::Span);
    const Z tau = is_adjoint ? taus[c].conjugate() : taus[c];
    // In lanes, a long column's entries would share too few of the cache's sets.
    if (InLanes && length - c > 16) return reflect_by_rows(c, tau, x, first, last);
    int v = first;
    for (; v + Strip <= last; v += Strip) reflect_strip<Strip>(c, tau, x.view().from(0, v));
    for (; v < last; v++) reflect_strip<1>(c, tau, x.view().from(0, v));
  }

  // Replaces the first columns of X by H_0 H_1 ... X. The columns of a unit matrix that lie before
  // a reflection are left alone by it.
  NOINLINE void multiply(Matrix& x, int columns, bool is_unit = false) {
    const int width = InLanes ? columns : Strip * Matrix::Span;  // which stays in the cache
    for (int left = 0; left < columns; left += width) {
      const int right = smaller(left + width, columns);
      for (int c = (is_unit ? smaller(count, right) : count) - 1; c >= 0; c--)
        reflect(c, false, x, is_unit ? maximum(c, left) : left, right);
    }
  }

  // Sets Q to the first columns of that product.
  NOINLINE void expand(Matrix& q) {
    q.fill([](int i, int v) { return select(Matrix::columns_of(v) == i, Z::one(), Z{}); });
    multiply(q, q.columns, true);
  }

  // Factors A, which it destroys, as Q R. Q is the product.
  NOINLINE void triangularize(Matrix& a, Matrix& r) {
    const auto all = a.view();
    const int width = InLanes ? a.columns : Strip * Matrix::Span;
    for (int left = 0; left < a.columns; left += width) {
      const int right = smaller(left + width, a.columns);
      for (int c = 0; c < smaller(count, right); c++) {
        if (c < left) {
          reflect(c, true, a, left, right);
          continue;
        }
        const Z diagonal(make(c, a.entries()));
        if (c + 1 < right) reflect(c, true, a, c + 1, right);
        put(all, c, c, diagonal);
      }
    }
    r.fill([=](int i, int v) { return select(Matrix::columns_of(v) < i, Z{}, all(i, v)); });
  }

 private:
  static constexpr int Strip = Z::IsComplex ? 1 : 2;  // vectors

  // These two give the same bits.
  template <int Width>
  INLINE void reflect_strip(int c, Z tau, Rows<Z, InLanes> x) {
    const auto own = vectors.entries().from(c, 0);
    const int head = c + offset, end = length;
    Z found[Width];
    for_each_constant<Width>([&](int v) INLINE_LAMBDA { found[v] = Z{}; });
    for_each_few_rows(head, end, [&](int i, auto height) INLINE_LAMBDA {
      for_each_constant<Width>([&](int v) INLINE_LAMBDA {
        Z sum{};
        UNROLL
        for (int r = 0; r < height.value; r++)
          sum.template subtract_product<true>(own.stored(0, i + r), x(i + r, v));
        found[v] = found[v] + sum;
      });
    });
    for_each_constant<Width>([&](int v) INLINE_LAMBDA { found[v] = found[v] * tau; });
    UNROLL_BY(2)
    for (int i = head; i < end; i++) {
      const Z entry = own.stored(0, i);
      for_each_constant<Width>([&](int v) INLINE_LAMBDA { add_product(x, i, v, entry, found[v]); });
    }
  }

  NOINLINE void reflect_by_rows(int c, Z tau, Matrix& matrix, int first, int last) {
    project(c, matrix, first, last);
    const auto x = matrix.view();
    Z* const found = sums;
    for (int v = first; v < last; v++) found[v] = found[v] * tau;
    for_each_few_rows(c + offset, length, [&](int i, auto height) INLINE_LAMBDA {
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
};

}  // namespace cuinv::CUINV_ISA
