// The gradients that involve square factors P L U, which are given packed.
#include "ops/factors/factors.hpp"

namespace cuinv::CUINV_ISA {
namespace {

// The operands are the factors, their pivots, and a gradient G; then info, if `of_matrix`.
Index through_factors(const Job& job, bool of_matrix, Index first, Index last) {
  const auto run = [&]<class Matrix, class Z = typename Matrix::Z>(auto n, auto) {
    using Real = typename Z::Real;
    const Input<Real> factors{job.operands[0]};
    LU<Matrix> lh(n);
    Matrix uh(n, n), g(n, n), left(n, n), right(n, n);
    const auto step = [&](Chunk, const Real* packed, const int* pivots, const Real* gradient,
                          const int* info, Real* out) INLINE_LAMBDA {
      lh.read(packed, true);
      lh.read_pivots(pivots);
      uh.fill([all = lh.view()](int i, int v) {
        return select(Matrix::columns_of(v) > i, Z{}, all(i, v).conjugate());
      });
      lh.fill([all = lh.view()](int i, int v) {
        const auto j = Matrix::columns_of(v);
        return select(j > i, all(i, v).conjugate(), select(j == i, Z::one(), Z{}));
      });
      g.read(gradient);
      for (int k = 0; !of_matrix && k < n; k++) g.exchange_rows(k, lh.pivot_rows[k], 0);
      multiply(left, lh.entries(), g);
      multiply(right, g.entries(), uh);
      const auto below = (of_matrix ? left : right).view(),
                 above = (of_matrix ? right : left).view();
      g.fill([=](int i, int v) {
        return select(Matrix::columns_of(v) < i, below(i, v), above(i, v));
      });
      if (of_matrix) {
        substitute(lh.entries(), Upper | UnitDiagonal, g);
        right.take_transpose(g);
        substitute(uh.entries().op(Transposed), Upper, right);
        g.take_transpose(right);
        for (int k = n - 1; k >= 0; k--) g.exchange_rows(k, lh.pivot_rows[k], 0);
      }
      g.write(out);
      if (of_matrix) zero_failed<Matrix::Group>(info, out, factors.length);
      return 0;
    };
    const Matrices none{};
    return for_each_group(first, last, Matrix::Group, step, factors, Input<int>{job.operands[1]},
                          Input<Real>{job.operands[2]},
                          Input<int>{of_matrix ? job.operands[3] : none},
                          Output<Real>{job.results[0], factors.length});
  };
  return with_numbers(job.operands[0], [&]<class Z>() {
    const int n = job.operands[0].rows;
    return suits_lanes<Z>(n, n, last - first) ? run.template operator()<Lanes<Z, int, int>>(n, n)
                                              : run.template operator()<RowMajor<Z>>(n, n);
  });
}

}  // namespace

// P L^-H (below(L^H G) + rest(G U^H)) U^-H: a matrix's gradient, given that of its factors.
KERNEL Index lu_backward(const Job& job, Index first, Index last) {
  return through_factors(job, true, first, last);
}

// below(P^T G U^H) + rest(L^H P^T G): the factors' gradient, given that of their product.
KERNEL Index lu_product_backward(const Job& job, Index first, Index last) {
  return through_factors(job, false, first, last);
}

}  // namespace cuinv::CUINV_ISA
