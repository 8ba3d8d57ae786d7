// Solves op(A) X = B by substitution, where A is general, already factored, or triangular.
#include "ops/factors/determinant.hpp"

namespace cuinv::CUINV_ISA {
namespace {

enum class System { General, Factored, Triangular };

// With more right-hand sides than this, lanes hold those of one matrix. The bits are the same.
constexpr Index MostSidesInLanes = 32;

template <class Matrix>
class Solver {
  using Z = typename Matrix::Z;
  using Real = typename Z::Real;
  using Mask = typename Z::Mask;
  using Size = typename LU<Matrix>::Size;
  static constexpr int Group = Matrix::Group, W = Z::Lanes;

 public:
  Solver(const Job& job, System system, Size n)
      : job_(job),
        sides_(job.operands[system == System::Factored ? 2 : 1]),
        system_(system),
        options_(job.options),
        a_(n),
        lu_(n),
        x_(n, {}) {}

  Index run(bool with_slogdet, Index first, Index last) {
    const Index n = a_.n, k = sides_.columns;
    const bool in_lanes = Group > 1 && k <= MostSidesInLanes;
    const Index capacity =
        in_lanes ? chunk_capacity<Real>(n * (n + k) * Z::Parts, last - first, Group) : Group;
    Reader<Real> matrices(job_.operands[0], capacity), sides(sides_, in_lanes ? capacity : 0);
    Reader<std::int32_t> pivots(job_.operands[1], system_ == System::Factored ? capacity : 0);
    Writer<Real> results(job_.results[0], n * k * Z::Parts, in_lanes ? capacity : 0);
    Writer<std::int32_t> infos(job_.results[with_slogdet ? 3 : 1], 1, capacity);
    Writer<Real> signs(with_slogdet ? job_.results[1] : Result{}, Z::Parts, capacity);
    Writer<Real> logarithms(with_slogdet ? job_.results[2] : Result{}, 1, capacity);
    Lanes<Z, int, int> block(n, in_lanes && k > 1 ? k : 0);  // one column needs only x_

    Index failures = 0;
    for_each_chunk(first, last, in_lanes ? capacity : 1, Group, [&](Chunk chunk) INLINE_LAMBDA {
      const Real *a = matrices.read(chunk), *b = in_lanes && k ? sides.read(chunk) : nullptr;
      const std::int32_t* rows = system_ == System::Factored ? pivots.read(chunk) : nullptr;
      for (Index item = 0; item < chunk.padded; item += Group) {
        const Mask info = prepare(a, rows, item);
        failures += store_info<Group>(info, infos.place(chunk) + item, chunk.count - item);
        if (with_slogdet) {
          store_slogdet(signs.place(chunk) + item * Z::Parts, logarithms.place(chunk) + item);
        }
        if (b) solve_in_lanes(block, b, results.place(chunk), item);
      }
      if (b) results.commit(chunk);
      if (!in_lanes) solve_across_lanes(chunk.first);
      infos.commit(chunk);
      signs.commit(chunk);
      logarithms.commit(chunk);
    });
    return failures;
  }

 private:
  // Leaves the triangles of op(A) ready, and returns the group's info.
  INLINE Mask prepare(const Real* matrices, const std::int32_t* pivots, Index item) {
    Mask info{};
    if (system_ == System::General) {
      not_finite_ = lu_.factor(a_, matrices, item);
      info = first_zero_on_diagonal(a_);
      invalidate_where((info != 0) | not_finite_);
    } else {
      a_.read(matrices, item);
      const bool divides = !(options_ & UnitDiagonal);
      if (pivots) info = read_pivots(pivots + item * a_.n);
      // Division by infinity would give zero, and so a finite answer.
      invalidate_where((info != 0) | (divides ? diagonal_not_finite() : Mask{}));
      if (!pivots && divides) info = first_zero_on_diagonal(a_);
    }
    if (options_ & Transposed) a_.transpose();
    return info;
  }

  INLINE Mask diagonal_not_finite() {
    typename Z::Reals poison{};
    for (int k = 0; k < a_.n; k++) a_(k, k).poison(poison);
    return poison != poison;
  }

  __attribute__((noinline)) void store_slogdet(Real* signs, Real* logarithms) {
    store_determinants<Group>(determinant(lu_, a_, not_finite_), signs, logarithms);
  }

  INLINE void invalidate_where(Mask mask) {
    nan_if_invalid_ = select(mask, Z::not_a_number(), Z::one()).part[0];
  }

  // Returns the first that is out of range, counting from 1.
  Mask read_pivots(const std::int32_t* pivots) {
    Mask info{};
    for (int k = a_.n - 1; k >= 0; k--) {
      Mask row;
      for (int lane = 0; lane < W; lane++) row[lane] = pivots[lane % Group * a_.n + k];
      const Mask valid = (row >= 1) & (row <= int{a_.n});
      a_.pivot_rows[k] = (valid & row) + valid;
      info = valid ? info : Mask{} + k + 1;
    }
    return info;
  }

  INLINE void solve_in_lanes(Lanes<Z, int, int>& block, const Real* b, Real* out, Index item) {
    if (block.columns == 0) {
      x_.read(b, item);
      substitute();
      x_.write(out, item);
      return;
    }
    block.read(b, item);
    for (int j = 0; j < block.columns; j++) {
      for (int i = 0; i < a_.n; i++) x_[i] = block(i, j);
      substitute();
      for (int i = 0; i < a_.n; i++) block(i, j) = x_[i];
    }
    block.write(out, item);
  }

  // The columns of one item's B are read as a batch of vectors: every lane holds the same A, and
  // lane l column j + l of B.
  void solve_across_lanes(Index item) {
    const Index n = a_.n, k = sides_.columns, capacity = chunk_capacity<Real>(n * Z::Parts, k, W);
    Matrices vectors = sides_;
    vectors.data = locate(sides_, item);
    vectors.columns = vectors.batch_rank = 1;
    vectors.column_stride = element_bytes(sides_);
    vectors.batch_strides = &sides_.column_stride;
    Reader<Real> sides(vectors, capacity);
    Writer<Real> results(job_.results[0], Z::Parts, W);

    for_each_chunk(0, k, capacity, W, [&](Chunk chunk) {
      if (job_.checkpoint) job_.checkpoint(job_.checkpoint_argument);
      const Real* b = sides.read(chunk);
      for (Index j = 0; j < chunk.count; j += W) {
        x_.read(b, j);
        substitute();
        for (int i = 0; i < n; i++) {
          const Chunk run{(item * n + i) * k + chunk.first + j, smaller(W, chunk.count - j), W};
          lanes_to_runs<Z::Parts>(vectors_of(&x_[i]), strided(results.place(run), Z::Parts));
          results.commit(run);
        }
      }
    });
  }

  // A = P L U, so the transpose has its unit diagonal above, and its exchanges last.
  __attribute__((noinline)) void substitute() {
    const bool transposed = options_ & Transposed, upper = options_ & Upper;
    const bool both = system_ != System::Triangular, unit = options_ & UnitDiagonal;
    const Size n = a_.n;
    for (int i = 0; i < n; i++) x_[i] = conjugate_if_asked(x_[i]).times(nan_if_invalid_);
    if (lu_.is_scaled && !transposed) scale_rows();
    const auto exchange = [&](int k) INLINE_LAMBDA { x_.exchange_rows(k, a_.pivot_rows[k], 0); };
    if (both && !transposed) for_each_step(n, exchange);
    if (both || upper == transposed) {
      for_each_step(
          n, [&](int k) INLINE_LAMBDA { eliminate(k, k + 1, n, both ? !transposed : unit); });
    }
    if (both || upper != transposed) {
      for_each_step(n, [&](int k) INLINE_LAMBDA {
        eliminate(n - 1 - k, 0, n - 1 - k, both ? transposed : unit);
      });
    }
    if (both && transposed) for_each_step(n, [&](int k) INLINE_LAMBDA { exchange(n - 1 - k); });
    if (lu_.is_scaled && transposed) scale_rows();
    for (int i = 0; i < n; i++) x_[i] = conjugate_if_asked(x_[i]);
  }

  void scale_rows() {
    for (int i = 0; i < a_.n; i++) x_[i] = x_[i].times(Product<Z>::power_of_two(lu_.exponent(i)));
  }

  // Finds unknown k, and takes it out of rows [first, last).
  INLINE void eliminate(int k, int first, int last, bool unit) {
    const auto column = a_.entries_of_column(k);
    Z* const x = &x_[0];
    const Z known = x[k] = unit ? x[k] : Divisor<Z>(column(k)).divide(x[k]);
    for (int i = first; i < last; i++) x[i].subtract_product(column(i), known);
  }

  INLINE Z conjugate_if_asked(Z z) const { return options_ & Conjugated ? z.conjugate() : z; }

  const Job& job_;
  const Matrices& sides_;
  const System system_;
  const int options_;
  LU<Matrix> a_;
  GuardedLU<Matrix> lu_;
  Lanes<Z, Size, Constant<1>> x_;
  Mask not_finite_{};
  typename Z::Reals nan_if_invalid_;  // and otherwise 1
};

Index run(const Job& job, System system, Index first, Index last, bool with_slogdet = false) {
  return with_form(job.operands[0], [&]<class Matrix>(auto n, auto) {
    return Solver<Matrix>(job, system, n).run(with_slogdet, first, last);
  });
}

}  // namespace

KERNEL Index solve(const Job& job, Index first, Index last) {
  return run(job, System::General, first, last);
}

KERNEL Index solve_slogdet(const Job& job, Index first, Index last) {
  return run(job, System::General, first, last, true);
}

KERNEL Index lu_solve(const Job& job, Index first, Index last) {
  return run(job, System::Factored, first, last);
}

KERNEL Index solve_triangular(const Job& job, Index first, Index last) {
  return run(job, System::Triangular, first, last);
}

}  // namespace cuinv::CUINV_ISA
