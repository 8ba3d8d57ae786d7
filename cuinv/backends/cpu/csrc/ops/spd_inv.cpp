// The inverse of a positive-definite matrix, given the matrix or its Cholesky factor.
#include "ops/factors/factors.hpp"

namespace cuinv::CUINV_ISA {
namespace {

// Only lanes hold matrices this small.
constexpr int LargestInvertedInPlace = 8;

// Replaces L by (L L^H)^-1, with one division for each row.
template <class Z, class Size>
NOINLINE void invert_in_place(Lanes<Z, Size, Size>& matrix) {
  const Size n = matrix.columns;
  const auto a = entries_of(matrix);
  for_each_step(n, [&](int i) INLINE_LAMBDA {  // L^-1
    const Z reciprocal = a(i, i) = a(i, i).reciprocal();
    for (int j = 0; j < i; j++) {
      Z sum{};
      for (int t = j; t < i; t++) sum.subtract_product(a(i, t), a(t, j));
      a(i, j) = sum * reciprocal;
    }
  });
  for_each_step(n, [&](int i) INLINE_LAMBDA {  // its adjoint times itself
    for (int j = 0; j <= i; j++) {
      Z sum{};
      for (int t = i; t < n; t++) sum.template subtract_product<true>(a(t, i), a(t, j));
      a(i, j) = Z{} - sum;
      a(j, i) = j < i ? a(i, j).conjugate() : Z(a(i, j).part[0]);
    }
  });
}

// Given the entries of L, which may be x's own, sets x to (L L^H)^-1.
template <class Matrix, class Z = typename Matrix::Z>
NOINLINE void invert_by_tiles(auto lower, Matrix& x, Matrix& room) {
  invert_lower(lower, room);
  multiply_triangles(x, room.entries().op(Transposed | Conjugated), room);
  if constexpr (Matrix::Group == 1) {
    room.take_transpose(x);
    x.fill([below = x.view(), above = room.view()](int i, int v) {
      const auto j = Matrix::columns_of(v);
      return select(j > i, above(i, v).conjugate(),
                    select(j == i, Z(below(i, v).part[0]), below(i, v)));
    });
  } else {
    const auto a = entries_of(x);
    for (int i = 0, n = x.rows; i < n; i++) {
      for (int j = 0; j < i; j++) a(j, i) = a(i, j).conjugate();
      a(i, i) = Z(a(i, i).part[0]);
    }
  }
}

Index invert_positive(const Job& job, bool is_factored, Index first, Index last) {
  // A factor that lies by columns is read as its transpose.
  const bool is_flipped = is_factored && lies_by_columns(job.operands[0]);
  const Matrices given = is_flipped ? transposed(job.operands[0]) : job.operands[0];
  const int to_lower =
      (job.options & Upper ? Transposed | Conjugated : 0) ^ (is_flipped ? Transposed : 0);
  return with_form_to_factor(given, last - first, [&]<class Matrix, class Size>(Size n, auto) {
    using Real = typename Matrix::Real;
    constexpr int Group = Matrix::Group;
    const Input<Real> matrices{given};
    Matrix a(n, n), room(n, n);
    const auto invert = [&](Chunk group, const Real* in, Real* out, int* info) INLINE_LAMBDA {
      const bool in_place = Group > 1 && n <= LargestInvertedInPlace;
      auto lower = a.entries().op(FactorsTranspose<Matrix> ? Transposed : 0);
      if (!is_factored) {
        a.read(in, FactorsTranspose<Matrix>);
        factor_cholesky(a);
      } else if (in_place) {
        a.read(in, to_lower & Transposed);
        if (to_lower & Conjugated)
          a.fill([all = a.view()](int i, int v) { return all(i, v).conjugate(); });
      } else {
        lower = a.borrow(in).op(to_lower);
      }
      const auto found = is_factored ? first_zero_on_diagonal(lower, n) : first_not_positive(a);
      const auto invalid = (found != 0) | has_infinite_diagonal(lower, n);
      if constexpr (Group > 1) {
        if (in_place) invert_in_place(a);
      }
      if constexpr (!Known<Size>) {
        if (!in_place) invert_by_tiles(lower, a, room);
      }
      a.write(out);
      fill_nan_where<Group>(invalid, out, matrices.length);
      return store_info<Group>(found, info, group.count);
    };
    return for_each_group(first, last, Group, invert, matrices,
                          Output<Real>{job.results[0], matrices.length},
                          Output<int>{job.results[1], 1});
  });
}

}  // namespace

KERNEL Index spd_inv(const Job& job, Index first, Index last) {
  return invert_positive(job, false, first, last);
}

KERNEL Index cholesky_inverse(const Job& job, Index first, Index last) {
  return invert_positive(job, true, first, last);
}

}  // namespace cuinv::CUINV_ISA
