// A = V diag(w) V^H for a Hermitian matrix, by way of a real tridiagonal one.
#include "ops/spectral/reflections.hpp"
#include "ops/spectral/tridiagonal.hpp"

namespace cuinv::CUINV_ISA {
namespace {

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

Index diagonalize(const Job& job, bool with_vectors, Index first, Index last) {
  const int n = job.operands[0].rows;
  return with_form_to_decompose(job.operands[0], n, n, last - first, [&]<class Z, bool InLanes>() {
    using Real = typename Z::Real;
    using Core = Tridiagonal<Real, InLanes>;
    Form<Z, InLanes> a(n, n), mirror(n, n), row(1, n);
    RealForm<Z, InLanes> z(with_vectors * n, n), room(with_vectors * !InLanes * n, n);
    Reflections<Z, InLanes> h(n - 1, n, 1, n);
    Core core(n);
    const auto run = [&](Chunk, const Real* in, Real* values, Real* vectors) {
      a.read(in);
      make_hermitian(a, job.options & Upper, mirror);
      const auto scaling = normalize(a);
      for (int c = 0; c < n; c++) {
        core.d[c] = Core::narrow(a(c, c).part[0]);
        if (c + 1 < n) core.e[c] = Core::narrow(h.make(c, a.entries()));
        if (c + 2 < n) reflect_both_sides(h, c, a, row);  // the last only turns a phase
      }
      const auto invalid = scaling.not_finite | core.diagonalize(with_vectors ? &z : nullptr);
      write_unscaled(core.values, values, -scaling.exponent, invalid);
      if (!with_vectors) return 0;
      Core::expand(a, z, room);
      h.multiply(a, n);
      apply_sign_rule<Form<Z, InLanes>>(a, nullptr);
      write_valid(a, vectors, invalid);
      return 0;
    };
    const Input<Real> matrices{job.operands[0]};
    return for_each_group(first, last, a.Group, run, matrices, Output<Real>{job.results[0], n},
                          result_if<Real>(with_vectors, job, 1, matrices.length));
  });
}

}  // namespace

KERNEL Index eigh(const Job& job, Index first, Index last) {
  return diagonalize(job, true, first, last);
}

KERNEL Index eigvalsh(const Job& job, Index first, Index last) {
  return diagonalize(job, false, first, last);
}

}  // namespace cuinv::CUINV_ISA
