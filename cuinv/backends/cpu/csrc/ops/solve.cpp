// Solves op(A) X = B by substitution. A is general, triangular, or given by its factors.
#include "core/column_blocks.hpp"
#include "ops/factors/determinant.hpp"

namespace cuinv::CUINV_ISA {
namespace {

enum class System { General, Factored, Triangular, Cholesky };

// With more right-hand sides than this, vectors run along the rows of B, whatever the form of A.
constexpr Index MostSidesInLanes = 32;

template <class Matrix>
class Solver {
  using Z = typename Matrix::Z;
  using Real = typename Z::Real;
  using Mask = typename Z::Mask;
  using Size = typename LU<Matrix>::Size;
  static constexpr int Group = Matrix::Group;

 public:
  Solver(const Job& job, System system, Size n)
      : job_(job),
        system_(system),
        options_(job.options),
        a_(n),
        lu_(system == System::General ? n : 0) {}

  Index run(bool with_slogdet, Index first, Index last) {
    // Factors that lie by columns, as torch's do, are read where they are.
    const Matrices &given = job_.operands[0], none{};
    const bool is_flipped =
        system_ != System::General && !is_dense(given) && is_dense(transposed(given));
    const Matrices matrices = is_flipped ? transposed(given) : given;
    const Matrices& sides = job_.operands[system_ == System::Factored ? 2 : 1];
    const Size n = a_.n;
    const bool in_lanes = Group > 1 && sides.columns <= MostSidesInLanes;
    const Input<Real> b{in_lanes ? sides : none};
    Lanes<Z, Size, int> x(n, b.matrices.columns);
    ColumnBlocks<Z> blocks(job_, in_lanes ? none : sides);
    SmallBuffer<Real> dense(in_lanes || Group == 1 ? 0 : Group * n * n * Z::Parts);

    const auto solve_group = [&](Chunk group, const Real* a, const int* pivots, const Real* in,
                                 Real* out, Real* signs, Real* logarithms,
                                 int* info) INLINE_LAMBDA {
      const auto entries = prepare(a, pivots);
      const int op = (options_ & (Transposed | Conjugated)) ^ (is_flipped ? Transposed : 0);
      if (with_slogdet) store_slogdet(signs, logarithms);
      if constexpr (Group > 1) {
        if (b.length) {
          x.read(in);
          solve(entries.op(op), x, [](Mask own) { return own; });
          x.write(out);
        }
        if (!in_lanes) a_.write(dense);
      }
      for (int lane = 0; !in_lanes && lane < group.count; lane++) {
        if constexpr (Group > 1) {
          const Index row = n * Z::Parts;
          solve_blocks(blocks, Entries<Z, false>{dense + lane * n * row, row, Z::Parts, 1}.op(op),
                       group.first, lane);
        } else {
          solve_blocks(blocks, entries.op(op), group.first, lane);
        }
      }
      return store_info<Group>(info_, info, group.count);
    };
    const auto wanted = [&](bool is, int place) { return is ? job_.results[place] : Result{}; };
    return for_each_group(first, last, Group, solve_group, Input<Real>{matrices},
                          Input<int>{system_ == System::Factored ? job_.operands[1] : none}, b,
                          Output<Real>{wanted(b.length, 0), b.length},
                          Output<Real>{wanted(with_slogdet, 1), with_slogdet * Z::Parts},
                          Output<Real>{wanted(with_slogdet, 2), with_slogdet},
                          Output<int>{job_.results[with_slogdet ? 3 : 1], 1});
  }

 private:
  // Returns the triangles of A.
  INLINE auto prepare(const Real* matrices, const int* pivots) {
    if (system_ == System::General) {
      not_finite_ = lu_.factor(a_, matrices);
      info_ = first_zero_on_diagonal(a_.entries(), a_.n);
      invalid_ = (info_ != 0) | not_finite_;
      return a_.entries();
    }
    const auto entries = a_.borrow(matrices);
    const bool divides = !(options_ & UnitDiagonal);
    info_ = pivots ? read_pivots(pivots) : Mask{};
    invalid_ = (info_ != 0) | (divides ? has_infinite_diagonal(entries, a_.n) : Mask{});
    if (!pivots && divides) info_ = first_zero_on_diagonal(entries, a_.n);
    return entries;
  }

  NOINLINE void store_slogdet(Real* signs, Real* logarithms) {
    store_determinants<Group>(determinant(lu_, a_, not_finite_), signs, logarithms);
  }

  // Returns the first that is out of range, counting from 1.
  NOINLINE Mask read_pivots(const int* pivots) {
    Mask info{};
    for (int k = a_.n - 1; k >= 0; k--) {
      Mask row = Mask{} + pivots[k];
      for (int lane = 1; lane < Group; lane++) row[lane] = pivots[lane * a_.n + k];
      const Mask valid = (row >= 1) & (row <= int{a_.n});
      a_.pivot_rows[k] = (valid & row) + valid;
      info = valid ? info : Mask{} + k + 1;
    }
    return info;
  }

  NOINLINE void solve_blocks(ColumnBlocks<Z>& blocks, Entries<Z, false> a, Index first, int lane) {
    blocks.change(first + lane, [&](RowMajor<Z>& x) INLINE_LAMBDA {
      solve(a, x, [lane](Mask all) { return Mask{} + all[lane]; });
    });
  }

  // `own` picks, of a mask for the group, what belongs to the matrices in x.
  INLINE void solve(auto a, auto& x, auto own) {
    const bool transposed = options_ & Transposed, upper = bool(options_ & Upper) != transposed;
    const bool is_lu = system_ < System::Triangular;
    const Size n = a_.n;
    const auto exchange = [&](int k) INLINE_LAMBDA {
      x.exchange_rows(k, own(a_.pivot_rows[k]), system_ == System::General ? k : 0);
    };
    const auto scale_rows = [&] {
      x.fill([&](int i, int v) {
        return x.view()(i, v).times(Product<Z>::power_of_two(own(lu_.exponent(i))));
      });
    };
    // A = P L U, so the transpose has its unit diagonal above, and its exchanges last.
    if (lu_.is_scaled && !transposed) scale_rows();
    if (is_lu && !transposed)
      for (int k = 0; k < n; k++) exchange(k);
    const int steps = system_ == System::Triangular ? 1 : 2;
    UNROLL_BY(1)
    for (int step = 0; step < steps; step++) {
      const bool is_upper = system_ == System::Triangular ? upper : step;
      const int unit = is_lu ? (step == transposed) * UnitDiagonal : options_ & UnitDiagonal;
      const bool is_adjoint = system_ == System::Cholesky && is_upper != upper;
      substitute(a.op(is_adjoint ? Transposed | Conjugated : 0), is_upper * Upper | unit, x);
    }
    if (is_lu && transposed)
      for (int k = n - 1; k >= 0; k--) exchange(k);
    if (lu_.is_scaled && transposed) scale_rows();
    if (const Mask invalid = own(invalid_); any(invalid)) [[unlikely]] {
      x.fill([&](int i, int v) { return select(invalid, Z::not_a_number(), x.view()(i, v)); });
    }
  }

  const Job& job_;
  const System system_;
  const int options_;
  LU<Matrix> a_;
  GuardedLU<Matrix> lu_;
  Mask info_{}, invalid_{}, not_finite_{};
};

Index solve_systems(const Job& job, System system, Index first, Index last,
                    bool with_slogdet = false) {
  const Index n = job.operands[0].rows,
              sides = job.operands[system == System::Factored ? 2 : 1].columns;
  return with_numbers(job.operands[0], [&]<class Z>() {
    const bool is_narrow =
        n <= LargestFactoredInLanes && 4 * sides <= Z::Lanes && last - first >= Z::Lanes;
    const bool in_lanes = system == System::General
                              ? n <= LargestFactoredInLanes
                              : is_narrow || suits_lanes<Z>(n, sides, last - first);
    return with_form<Z>(n, n, in_lanes, [&]<class Matrix>(auto size, auto) {
      return Solver<Matrix>(job, system, size).run(with_slogdet, first, last);
    });
  });
}

}  // namespace

KERNEL Index solve(const Job& job, Index first, Index last) {
  return solve_systems(job, System::General, first, last);
}

KERNEL Index solve_slogdet(const Job& job, Index first, Index last) {
  return solve_systems(job, System::General, first, last, true);
}

KERNEL Index lu_solve(const Job& job, Index first, Index last) {
  return solve_systems(job, System::Factored, first, last);
}

KERNEL Index solve_triangular(const Job& job, Index first, Index last) {
  return solve_systems(job, System::Triangular, first, last);
}

KERNEL Index cholesky_solve(const Job& job, Index first, Index last) {
  return solve_systems(job, System::Cholesky, first, last);
}

}  // namespace cuinv::CUINV_ISA
