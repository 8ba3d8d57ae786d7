// A = Q R, and Q from reflections that are given.
#include "ops/spectral/narrow_qr.hpp"
#include "ops/spectral/reflections.hpp"

namespace cuinv::CUINV_ISA {
namespace {

// R has `depth` rows. Q, if it is wanted, has `depth` columns.
Index factor_qr(const Job& job, int depth, bool with_q, Index first, Index last) {
  const int m = job.operands[0].rows, n = job.operands[0].columns, width = maximum(n, depth);
  if (depth == n && is_narrow(m, n)) {
    return with_numbers(job.operands[0],
                        [&]<class Z>() { return narrow_qr<Z>(job, with_q, first, last); });
  }
  return with_form_to_decompose(
      job.operands[0], m, width, last - first, [&]<class Z, bool InLanes>() {
        using Real = typename Z::Real;
        const bool is_long = !InLanes && has_long_columns<Z>(m, n);
        Form<Z, InLanes> a(is_long ? n : m, is_long ? m : n), r(depth, n);
        // Once it is factored, A's memory can hold Q.
        Form<Z, InLanes> room(with_q && depth != n ? (is_long ? depth : m) : 0,
                              is_long ? m : depth);
        auto& q = depth == n ? a : room;
        Reflections<Z, InLanes> h(smaller(m, n), m, 0, width, is_long);
        const auto run = [&](Chunk, const Real* in, Real* to_q, Real* to_r) {
          a.read(in, is_long);
          const auto scaling = normalize(a, Scale<Z>::Headroom);
          h.triangularize(a, r);
          if (with_q) h.expand(q);
          write_unscaled(r, to_r, -scaling.exponent, scaling.not_finite);
          if (with_q) write_valid(q, to_q, scaling.not_finite, is_long);
          return 0;
        };
        return for_each_group(first, last, a.Group, run, Input<Real>{job.operands[0]},
                              result_if<Real>(with_q, job, 0, length_of(q)),
                              Output<Real>{job.results[with_q], length_of(r)});
      });
}

}  // namespace

KERNEL Index qr(const Job& job, Index first, Index last) {
  return factor_qr(job, smaller(job.operands[0].rows, job.operands[0].columns), true, first, last);
}

KERNEL Index qr_complete(const Job& job, Index first, Index last) {
  return factor_qr(job, job.operands[0].rows, true, first, last);
}

KERNEL Index qr_triangle(const Job& job, Index first, Index last) {
  return factor_qr(job, smaller(job.operands[0].rows, job.operands[0].columns), false, first, last);
}

KERNEL Index householder_product(const Job& job, Index first, Index last) {
  const int m = job.operands[0].rows, n = job.operands[0].columns, count = job.operands[1].rows;
  return with_form_to_decompose(job.operands[0], m, n, last - first, [&]<class Z, bool InLanes>() {
    using Real = typename Z::Real;
    const bool is_long = !InLanes && has_long_columns<Z>(m, n);
    const bool in_place = is_long && count == n;
    Form<Z, InLanes> room(in_place ? 0 : is_long ? n : m, is_long ? m : n), taus(1, count);
    Reflections<Z, InLanes> h(count, m, 0, n, is_long);
    auto& a = in_place ? h.vectors : room;
    const auto run = [&](Chunk, const Real* vectors, const Real* factors, Real* out) {
      if (!is_long) {
        a.read(vectors), take_transpose(h.vectors, a);
      } else if constexpr (!InLanes) {
        h.vectors.read(vectors, true, n * Z::Parts);
      }
      taus.read(factors);
      for (int c = 0; c < count; c++) h.taus[c] = taus(0, c), h.complete(c);
      const auto invalid =
          Scaling<Z>(maximum(find_largest(h.vectors), find_largest(taus))).not_finite;
      h.expand(a);
      write_valid(a, out, invalid, is_long);
      return 0;
    };
    return for_each_group(first, last, a.Group, run, Input<Real>{job.operands[0]},
                          Input<Real>{job.operands[1]}, Output<Real>{job.results[0], length_of(a)});
  });
}

}  // namespace cuinv::CUINV_ISA
