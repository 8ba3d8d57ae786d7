// The singular value decomposition, and what follows from the values alone.
#include "ops/spectral/svd.hpp"

namespace cuinv::CUINV_ISA {
namespace {

Index with_vectors(const Job& job, bool is_full, Index first, Index last) {
  const Matrices& given = job.operands[0];
  const int m = maximum(given.rows, given.columns), k = smaller(given.rows, given.columns);
  const int width = is_full ? m : k;
  const bool is_wide = given.rows < given.columns;
  return with_form_to_decompose(given, m, width, last - first, [&]<class Z, bool InLanes>() {
    using Real = typename Z::Real;
    Svd<Z, InLanes> svd(job, width);
    // A wide matrix is W S U^T, so its two sides change places.
    const bool is_lifted = svd.a.is_long && !is_wide && !is_full;
    Form<Z, InLanes> u(is_lifted ? k : m, width), w(k, k), room(is_lifted * k, m);
    auto &left = is_wide ? w : u, &right = is_wide ? u : w;
    Form<Z, InLanes> vh(right.columns, right.rows);
    const auto run = [&](Chunk, const Real* in, Real* to_left, Real* values, Real* to_right) {
      const auto scaling = svd.factor(in);
      write_unscaled(svd.square.values(), values, -scaling.exponent, svd.invalid);
      svd.square.take_vectors(u, w);
      if (!is_lifted) svd.q.multiply(u, width);
      apply_sign_rule(right, &left);
      take_transpose(vh, right);
      is_lifted ? svd.write_lifted(u, room, to_left) : write_valid(left, to_left, svd.invalid);
      write_valid(vh, to_right, svd.invalid);
      return 0;
    };
    return for_each_group(first, last, u.Group, run, Input<Real>{given},
                          Output<Real>{job.results[0], given.rows * left.columns * Z::Parts},
                          Output<Real>{job.results[1], k},
                          Output<Real>{job.results[2], length_of(vh)});
  });
}

// Infinite for a singular matrix. The norm is 2, -2, or 0 for the nuclear one.
template <class Z>
INLINE auto condition(auto& values, double norm, Scaling<Z> scaling, typename Z::Mask invalid) {
  using Reals = typename Z::Reals;
  const Reals largest = values(0, 0).part[0], least = values(0, values.columns - 1).part[0];
  Reals sum{}, of_inverse{};
  for (int i = 0; norm == 0 && i < values.columns; i++)
    sum += values(0, i).part[0], of_inverse += 1 / values(0, i).part[0];
  const Reals ratio = norm == 0 ? sum * of_inverse : norm > 0 ? largest / least : least / largest;
  const Reals found = largest > 0 ? ratio : typename Z::Real(__builtin_inf());
  return scaling.has_nan | (invalid & ~scaling.not_finite) ? Z::not_a_number().part[0] : found;
}

enum class Wanted { Values, Rank, Condition };

Index from_values(const Job& job, Wanted wanted, Index first, Index last) {
  const Matrices& given = job.operands[0];
  return with_form_to_decompose(
      given, given.rows, given.columns, last - first, [&]<class Z, bool InLanes>() {
        using Real = typename Z::Real;
        constexpr int Group = Form<Z, InLanes>::Group;
        Svd<Z, InLanes> svd(job, 0);
        auto& values = svd.square.values();
        const auto run = [&](Chunk, const Real* in, Real* numbers, std::int64_t* ranks) {
          const auto scaling = svd.factor(in);
          if (wanted == Wanted::Values) {
            write_unscaled(values, numbers, -scaling.exponent, svd.invalid);
          } else if (wanted == Wanted::Condition) {
            store_first(numbers, condition(values, job.scalars[0], scaling, svd.invalid), Group);
          } else {
            const Cutoff<Z> cutoff{Scale<Z>(scaling.exponent)(broadcast<Real>(job.scalars[0])),
                                   broadcast<Real>(job.scalars[1])};
            store_ranks<Group>(cutoff.rank(values), svd.invalid | cutoff.is_nan(), ranks);
          }
          return 0;
        };
        return for_each_group(
            first, last, Group, run, Input<Real>{given},
            result_if<Real>(wanted != Wanted::Rank, job, 0, wanted == Wanted::Values ? svd.k : 1),
            result_if<std::int64_t>(wanted == Wanted::Rank, job, 0, 1));
      });
}

}  // namespace

KERNEL Index svd(const Job& job, Index first, Index last) {
  return with_vectors(job, false, first, last);
}

KERNEL Index svd_full(const Job& job, Index first, Index last) {
  return with_vectors(job, true, first, last);
}

KERNEL Index svdvals(const Job& job, Index first, Index last) {
  return from_values(job, Wanted::Values, first, last);
}

KERNEL Index matrix_rank(const Job& job, Index first, Index last) {
  return from_values(job, Wanted::Rank, first, last);
}

KERNEL Index spectral_cond(const Job& job, Index first, Index last) {
  return from_values(job, Wanted::Condition, first, last);
}

}  // namespace cuinv::CUINV_ISA
