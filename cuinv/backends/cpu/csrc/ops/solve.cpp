// Solves op(A) X = B by substitution. A is general, triangular, or given by its factors.
#include "core/column_blocks.hpp"
#include "core/streamed.hpp"
#include "ops/factors/determinant.hpp"

namespace cuinv::CUINV_ISA {
namespace {

enum class System { General, Factored, Triangular, Cholesky };

// Describes a batch of systems. Every way of solving them below gives the same bits.
struct Systems {
  const Job& job;
  const System kind;
  const bool with_slogdet = false;
  const Matrices& sides = job.operands[kind == System::Factored ? 2 : 1];
  // Factors that lie by columns are read where they are, as their transposes.
  const bool is_flipped = kind != System::General && lies_by_columns(job.operands[0]);
  const Matrices matrices = is_flipped ? transposed(job.operands[0]) : job.operands[0];
  const int op = (job.options & (Transposed | Conjugated)) ^ (is_flipped ? Transposed : 0);

  bool is_lu() const { return kind < System::Triangular; }

  // Substitutes with the one triangle of op(A), or with its two in turn.
  INLINE void substitute_in(auto a, auto& x) const {
    const int options = job.options, steps = kind == System::Triangular ? 1 : 2;
    const bool transposed = options & Transposed, upper = bool(options & Upper) != transposed;
    UNROLL_BY(1)
    for (int step = 0; step < steps; step++) {
      const bool is_upper = kind == System::Triangular ? upper : step;
      const int unit = is_lu() ? (step == transposed) * UnitDiagonal : options & UnitDiagonal;
      const bool is_adjoint = kind == System::Cholesky && is_upper != upper;
      substitute(a.op(is_adjoint ? Transposed | Conjugated : 0), is_upper * Upper | unit, x);
    }
  }
};

// Sets `info` to the first zero on a triangle's diagonal, and `invalid` where that is not finite.
template <class Z, bool InLanes>
INLINE void judge_diagonal(Entries<Z, InLanes> a, int n, auto& info, auto& invalid) {
  if (!has_odd_diagonal(a, n)) [[likely]]
    return;
  info = first_zero_on_diagonal(a, n);
  invalid = has_infinite_diagonal(a, n);
}

template <class Matrix, class Z = typename Matrix::Z>
INLINE void invalidate(Matrix& x, typename Z::Mask invalid) {
  if (!any(invalid)) [[likely]]
    return;
  x.fill(
      [=, all = x.view()](int i, int v) { return select(invalid, Z::not_a_number(), all(i, v)); });
}

template <class Z, class Real = typename Z::Real>
Index solve_streamed(const Systems& systems, Index first, Index last) {
  const int n = systems.matrices.rows;
  const Input<Real> b{systems.sides};
  Lanes<Z, int, int> x(n, systems.sides.columns);
  SmallBuffer<Z> room(Streamed<Z>::lines(n) * n), diagonal(n);
  const Entries<Z, true> pivots{&lane_of(diagonal[0], 0, 0), Streamed<Z>::Step, 0, 0};
  const auto solve = [&](Chunk group, const Real* in, Real* out, int* info) {
    const auto* const dense = reinterpret_cast<const Real*>(locate(systems.matrices, group.first));
    const Streamed<Z> a{dense, n, int(group.count), room, diagonal, systems.op};
    x.read(in);
    systems.substitute_in(a, x);
    typename Z::Mask found{}, invalid{};
    if (!(systems.job.options & UnitDiagonal)) judge_diagonal(pivots, n, found, invalid);
    invalidate(x, invalid);
    x.write(out);
    return store_info<Z::Lanes>(found, info, group.count);
  };
  const Result* const results = systems.job.results;
  return for_each_group(first, last, Z::Lanes, solve, b, Output<Real>{results[0], b.length},
                        Output<int>{results[1], 1});
}

template <class Z, class Real = typename Z::Real>
Index solve_one_side(const Systems& systems, Index first, Index last) {
  const int n = systems.matrices.rows;
  const Input<Real> b{systems.sides};
  SmallBuffer<Z> room(divide_up(n, Z::Lanes));
  const auto solve = [&](Chunk, const Real* matrix, const Real* in, Real* out, int* info) {
    const Entries<Z, false> a{matrix, b.length, Z::Parts, 1};
    const OneSide<Z> x{out, n, room};
    std::memcpy(out, in, b.length * sizeof(Real));
    systems.substitute_in(a.op(systems.op), x);
    // The diagonal needs a look only if an unknown is zero or not finite. A zero on the diagonal
    // leaves an unknown that is not finite, and an infinity there can also leave a zero.
    typename Z::Mask found{}, invalid{}, is_odd{};
    for (int i = 0; i < n; i += Z::Lanes) {
      const auto size = (typename Z::Reals)room[i / Z::Lanes].magnitude();
      is_odd |= (lane_numbers<Real>() < n - i) & ~((size > 0) & (size < Real(__builtin_inf())));
    }
    if (any(is_odd) && !(systems.job.options & UnitDiagonal)) judge_diagonal(a, n, found, invalid);
    fill_nan_where<1>(invalid, out, b.length);
    return store_info<1>(found, info, 1);
  };
  const Result* const results = systems.job.results;
  return for_each_group(first, last, 1, solve, Input<Real>{systems.matrices}, b,
                        Output<Real>{results[0], b.length}, Output<int>{results[1], 1});
}

template <class Matrix>
class Solver {
  using Z = typename Matrix::Z;
  using Real = typename Z::Real;
  using Mask = typename Z::Mask;
  using Size = typename LU<Matrix>::Size;
  static constexpr int Group = Matrix::Group;
  // With more right-hand sides than this, vectors run along the rows of B, whatever A's form.
  static constexpr Index MostSidesInLanes = 32;

 public:
  Solver(const Systems& systems, Size n)
      : systems_(systems), a_(n), lu_(systems.kind == System::General ? n : 0) {}

  Index run(Index first, Index last) {
    const Job& job = systems_.job;
    const Matrices none{};
    const Size n = a_.n;
    const bool in_lanes = Group > 1 && systems_.sides.columns <= MostSidesInLanes,
               reports = job.share == 0, with_slogdet = reports && systems_.with_slogdet;
    const Input<Real> b{in_lanes ? systems_.sides : none};
    Lanes<Z, Size, int> x(n, b.matrices.columns);
    ColumnBlocks<Z> blocks(job, in_lanes ? none : systems_.sides);
    SmallBuffer<Real> dense(in_lanes || Group == 1 ? 0 : Group * n * n * Z::Parts);

    const auto solve_group = [&](Chunk group, const Real* a, const int* pivots, const Real* in,
                                 Real* out, Real* signs, Real* logarithms,
                                 int* info) INLINE_LAMBDA {
      const auto entries = prepare(a, pivots);
      if (with_slogdet) store_slogdet(signs, logarithms);
      if constexpr (Group == 1) {
        solve_blocks(blocks, entries, group.first, 0);
      } else if (!in_lanes) {
        a_.write(dense);
        for (Index lane = 0, row = n * Z::Parts; lane < group.count; lane++) {
          solve_blocks(blocks, {dense + lane * n * row, row, Z::Parts, 1}, group.first, lane);
        }
      } else if (b.length) {
        x.read(in);
        solve(entries, x, [](Mask own) { return own; });
        x.write(out);
      }
      return reports ? store_info<Group>(info_, info, group.count) : 0;
    };
    return for_each_group(first, last, Group, solve_group, Input<Real>{systems_.matrices},
                          Input<int>{systems_.kind == System::Factored ? job.operands[1] : none}, b,
                          result_if<Real>(b.length, job, 0, b.length),
                          result_if<Real>(with_slogdet, job, 1, Z::Parts),
                          result_if<Real>(with_slogdet, job, 2, 1),
                          result_if<int>(reports, job, with_slogdet ? 3 : 1, 1));
  }

 private:
  // Returns the triangles of A.
  INLINE auto prepare(const Real* matrices, const int* pivots) {
    if (systems_.kind == System::General) {
      not_finite_ = lu_.factor(a_, matrices);
      info_ = first_zero_on_diagonal(a_.entries(), a_.n);
      invalid_ = (info_ != 0) | not_finite_;
      return a_.entries();
    }
    const auto entries = a_.borrow(matrices);
    info_ = invalid_ = Mask{};
    if (!(systems_.job.options & UnitDiagonal)) judge_diagonal(entries, a_.n, info_, invalid_);
    if (pivots) invalid_ |= (info_ = a_.read_pivots(pivots)) != 0;
    return entries;
  }

  NOINLINE void store_slogdet(Real* signs, Real* logarithms) {
    store_determinants<Group>(determinant(lu_, a_, not_finite_), signs, logarithms);
  }

  NOINLINE void solve_blocks(ColumnBlocks<Z>& blocks, Entries<Z, false> a, Index first, int lane) {
    blocks.change(first + lane, [&](RowMajor<Z>& x) INLINE_LAMBDA {
      solve(a, x, [lane](Mask all) { return Mask{} + all[lane]; });
    });
  }

  // Given a mask for the whole group, `own` picks the lanes that belong to the matrices in x.
  INLINE void solve(auto a, auto& x, auto own) {
    const bool transposed = systems_.job.options & Transposed, is_lu = systems_.is_lu();
    const Size n = a_.n;
    const auto exchange = [&](int k) INLINE_LAMBDA {
      x.exchange_rows(k, own(a_.pivot_rows[k]), systems_.kind == System::General ? k : 0);
    };
    const auto scale_rows = [&] {
      x.fill([&](int i, int v) {
        return x.view()(i, v).times(Product<Z>::power_of_two(own(lu_.exponent(i))));
      });
    };
    // A = P L U, so the transpose has its exchanges last.
    if (lu_.is_scaled && !transposed) scale_rows();
    for (int k = 0; is_lu && !transposed && k < n; k++) exchange(k);
    systems_.substitute_in(a.op(systems_.op), x);
    for (int k = n - 1; is_lu && transposed && k >= 0; k--) exchange(k);
    if (lu_.is_scaled && transposed) scale_rows();
    invalidate(x, own(invalid_));
  }

  const Systems& systems_;
  LU<Matrix> a_;
  GuardedLU<Matrix> lu_;
  Mask info_{}, invalid_{}, not_finite_{};
};

Index solve_systems(const Systems& systems, Index first, Index last) {
  const Index n = systems.matrices.rows, sides = systems.sides.columns, count = last - first;
  return with_numbers(systems.matrices, [&]<class Z>() {
    const bool is_plain = SubstitutesFromMemory && systems.kind == System::Triangular &&
                          !systems.op && is_usable<typename Z::Real>(systems.matrices);
    if (is_plain && sides == 1 && count >= Z::Lanes && n >= 16 && n <= 128) {
      const Index rest = last - count % Z::Lanes;  // these would leave lanes empty
      return solve_streamed<Z>(systems, first, rest) +
             (rest < last ? solve_systems(systems, rest, last) : 0);
    }
    // Along a row, this few sides would leave a vector half empty, or worse.
    const bool is_narrow = 2 * sides <= Z::Lanes && 2 * count >= Z::Lanes && n <= 96;
    // From this size on, one matrix alone hides the latency of its divisions as well as lanes do.
    constexpr Index Large = Z::IsComplex ? 80 : 64;
    if (sides == 1 && !systems.is_lu() && n > 16 && (!is_narrow || n >= Large))
      return solve_one_side<Z>(systems, first, last);
    if (is_narrow && n > 16 && sides && !systems.is_lu() &&
        is_usable<typename Z::Real>(systems.matrices)) {
      return solve_streamed<Z>(systems, first, last);
    }
    const bool in_lanes = systems.kind == System::General || is_narrow
                              ? factors_in_lanes<Z>(n, n, count)
                              : suits_lanes<Z>(n, sides, count);
    return with_form<Z>(n, n, in_lanes, [&]<class Matrix>(auto size, auto) {
      return Solver<Matrix>(systems, size).run(first, last);
    });
  });
}

}  // namespace

KERNEL Index solve(const Job& job, Index first, Index last) {
  return solve_systems({job, System::General}, first, last);
}

KERNEL Index solve_slogdet(const Job& job, Index first, Index last) {
  return solve_systems({job, System::General, true}, first, last);
}

KERNEL Index lu_solve(const Job& job, Index first, Index last) {
  return solve_systems({job, System::Factored}, first, last);
}

KERNEL Index solve_triangular(const Job& job, Index first, Index last) {
  return solve_systems({job, System::Triangular}, first, last);
}

KERNEL Index cholesky_solve(const Job& job, Index first, Index last) {
  return solve_systems({job, System::Cholesky}, first, last);
}

}  // namespace cuinv::CUINV_ISA
