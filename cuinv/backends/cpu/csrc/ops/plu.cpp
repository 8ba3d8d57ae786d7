// LU as three matrices, A = P L U, or without pivoting as two.
#include "ops/factors/factors.hpp"

namespace cuinv::CUINV_ISA {
namespace {

// Column j of P has its one in the row of A that became row j.
template <class Matrix, class Real>
INLINE void store_permutations(LU<Matrix>& a, int* order, Real* to) {
  const Index m = a.rows, length = m * m * Matrix::Z::Parts;
  std::memset(to, 0, Matrix::Group * length * sizeof(Real));
  for (int lane = 0; lane < Matrix::Group; lane++, to += length) {
    for (int i = 0; i < m; i++) order[i] = i;
    for (int j = 0; j < m; j++) {
      const int p = j < a.n ? a.pivot_rows[j][lane] : j;
      to[(order[p] * m + j) * Matrix::Z::Parts] = 1;
      order[p] = order[j];
    }
  }
}

// The same for small matrices, where all lanes together follow each row through the exchanges.
template <class Matrix, class Real>
INLINE void store_small_permutations(LU<Matrix>& a, Real* to) {
  constexpr int Parts = Matrix::Z::Parts, Group = Matrix::Group;
  const int m = a.rows, length = m * m * Parts;
  for (int e = 0; e < Group * length; e += Group) {
    store(to + e, Vector<Real>{});
    prefetch_far(to + e, Group * length);
  }
  for (int i = 0; i < m; i++, to += m * Parts) {
    auto j = typename Matrix::Mask{} + i;
    for (int k = 0; k < a.n; k++) j = j == k ? a.pivot_rows[k] : j == a.pivot_rows[k] ? k : j;
    for (int lane = 0; lane < Group; lane++) to[lane * length + j[lane] * Parts] = 1;
  }
}

// If `pivots` are given, the matrices are already packed factors, and are only unpacked.
Index unpack_lu(const Job& job, const Matrices& pivots, Result permutations, const Result* factors,
                Index first, Index last) {
  return with_form_to_factor(
      job.operands[0], last - first,
      [&]<class Matrix, class Z = typename Matrix::Z>(auto m, auto n) {
        using Real = typename Z::Real;
        LU<Matrix> a(m, n);
        Matrix lower(m, a.n), upper(a.n, n);
        SmallBuffer<int> order(m);
        const auto factor = [&](Chunk, const Real* in, const int* rows, Real* p, Real* l,
                                Real* u) INLINE_LAMBDA {
          a.read(in);
          if (rows) {
            a.read_pivots(rows);
          } else {
            factor_lu(a, a.pivot_rows, permutations.data);
          }
          if (permutations.data) {
            Matrix::Group > 1 && m <= 16 ? store_small_permutations(a, p)
                                         : store_permutations(a, order, p);
          }
          const auto packed = a.view();
          lower.fill([=](int i, int v) {
            const auto j = Matrix::columns_of(v);
            return select(j < i, packed(i, v), Z{}) + select(j == i, Z::one(), Z{});
          });
          lower.write(l);
          upper.fill(
              [=](int i, int v) { return select(Matrix::columns_of(v) < i, Z{}, packed(i, v)); });
          upper.write(u);
          return 0;
        };
        const Index steps = a.n * Z::Parts;
        return for_each_group(
            first, last, Matrix::Group, factor, Input<Real>{job.operands[0]}, Input<int>{pivots},
            Output<Real>{permutations, permutations.data ? Index{m} * m * Z::Parts : 0},
            Output<Real>{factors[0], m * steps}, Output<Real>{factors[1], steps * n});
      });
}

}  // namespace

KERNEL Index plu(const Job& job, Index first, Index last) {
  return unpack_lu(job, {}, job.results[0], job.results + 1, first, last);
}

KERNEL Index lu_unpivoted(const Job& job, Index first, Index last) {
  return unpack_lu(job, {}, {}, job.results, first, last);
}

KERNEL Index lu_unpack(const Job& job, Index first, Index last) {
  return unpack_lu(job, job.operands[1], job.results[0], job.results + 1, first, last);
}

}  // namespace cuinv::CUINV_ISA
