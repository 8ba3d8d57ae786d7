// A = V diag(w) V^H for a Hermitian matrix, by way of a real tridiagonal one.
#pragma once

#include "ops/spectral/iteration.hpp"
#include "ops/spectral/reflections.hpp"
#include "ops/spectral/symmetric_pivots.hpp"
#include "ops/spectral/tridiagonal.hpp"

namespace cuinv::CUINV_ISA {

// Replaces the rows and columns beyond c by those of H^H A H, which is A + v w^H + w v^H.
template <class Z, bool InLanes, class Matrix = Form<Z, InLanes>>
NOINLINE void reflect_both_sides(Reflections<Z, InLanes>& h, int c, Matrix& a,
                                 Matrix& conjugate_w) {
  const int n = a.rows, first = (c + 1) / Matrix::Span, last = a.vectors;
  const auto x = a.view(), row = h.vectors.view().from(c, 0), w = conjugate_w.view();
  const Z tau = h.taus[c].conjugate();
  h.project(c, a, first, last);
  for (int v = first; v < last; v++) w.set(0, v, h.sums[v] * tau);
  Z inner{};
  for (int j = c + 1; j < n; j++) inner.subtract_product(conjugate_w(0, j), h.vectors(c, j));
  const auto half = (inner * tau.conjugate()).part[0] / 2;
  for (int v = first; v < last; v++) w.set(0, v, w(0, v) + row(0, v).conjugate().times(half));
  for_each_few_rows(c + 1, n, [&](int i, auto height) INLINE_LAMBDA {
    Z of_v[height.value], of_w[height.value];
    UNROLL
    for (int r = 0; r < height.value; r++)
      of_v[r] = h.vectors(c, i + r), of_w[r] = conjugate_w(0, i + r).conjugate();
    for (int v = first; v < last; v++) {
      const Z along_v = row(0, v).conjugate(), along_w = w(0, v);
      UNROLL
      for (int r = 0; r < height.value; r++) {
        Z sum = x(i + r, v);
        sum.add_product(of_v[r], along_w), sum.add_product(of_w[r], along_v);
        x.set(i + r, v, sum);
      }
    }
  });
}

template <class Z, bool InLanes>
class Eigh {
  using Core = Iteration<Tridiagonal, RealForm<Z, InLanes>>;

 public:
  using Matrix = Form<Z, InLanes>;
  const int n;
  Matrix vectors, spare;
  Scaling<Z> scaling;  // the values are those of A times 2^exponent
  typename Z::Mask invalid;

  // `width` is the number of eigenvectors wanted, which is n or 0.
  NOINLINE Eigh(const Job& job, int width)
      : n(job.operands[0].rows),
        vectors(n, n),
        spare(n, n),
        from_upper_(job.options & Upper),
        row_(1, n),
        h_(n - 1, n, 1, n),
        pivots_(n),
        core_(n, width) {}

  auto& values() { return core_.values; }
  auto& iteration() { return core_; }

  NOINLINE void reduce(const typename Z::Real* dense) {
    Matrix& a = vectors;
    a.read(dense);
    make_hermitian(a, from_upper_, spare);
    scaling = normalize(a);
    pivots_.begin(a);
    for (int c = 0; c < n; c++) {
      if (pivots_.is_on && c + 2 < n) pivots_.choose(a, c + 1);
      core_.d[c] = Core::narrow(a(c, c).part[0]);
      if (c + 1 < n) core_.e[c] = Core::narrow(h_.make(c, a.entries()));
      if (c + 2 < n) reflect_both_sides(h_, c, a, row_);  // the last only turns a phase
    }
  }

  INLINE void conclude() {
    invalid = scaling.not_finite | core_.failed;
    if (!core_.has_vectors) return;
    core_.expand(vectors, core_.left);
    if (!pivots_.is_on) return h_.multiply(vectors, n);
    for (int c = n - 2; c >= 0; c--) {
      h_.reflect(c, false, vectors, 0, n);
      if (c + 2 < n) pivots_.undo(vectors, c + 1);
    }
    pivots_.undo(vectors, 0);
  }

 private:
  const bool from_upper_;
  Matrix row_;
  Reflections<Z, InLanes> h_;
  SymmetricPivots<Matrix> pivots_;
  Core core_;
};

}  // namespace cuinv::CUINV_ISA
