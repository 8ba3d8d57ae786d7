// Small matrices in shared memory, each with a team of lanes, and their factorisations.
//
// Lanes [t Lanes, (t + 1) Lanes) are the team of the warp's matrix t. In step k its lane r takes
// entries k + r, k + r + Lanes and so on of column k, and then likewise of row k.
// A lane finishes an entry in one dot product, so the bits do not depend on the number of lanes.
// Products are rounded before they are subtracted: an FMA would miss that 2 - (1/3) 6 is zero.
#pragma once

#include "gather.cuh"
#include "options.cuh"
#include "scaling.cuh"
#include "team.cuh"

namespace cuinv {

template <int Size, int TeamLanes, int BlockWarps>
struct Teams {
  static constexpr int N = Size, Lanes = TeamLanes, Warps = BlockWarps, Count = WarpSize / Lanes;
  // An odd pitch, and an odd multiple of Lanes rows for each matrix, give each lane its own bank.
  static constexpr int Pitch = N | 1, Rows = (ceil_div(N, Lanes) | 1) * Lanes;
};

template <int N, class F>
DEVICE void for_each_step(F f) {
  constexpr int Unrolling = N <= 4 ? N : 1;
#pragma unroll Unrolling
  for (int k = 0; k < N; k++) f(k);
}

template <class T, class Design>
struct Factors {
  static constexpr int N = Design::N, Count = Design::Count;
  using Team = Group<Design::Lanes>;

  struct Shared {
    T entries[Count][Design::Rows * Design::Pitch];
    int pivot_rows[Count][N | 1];
    short shifts[Count][N];
  };

  Shared& shared;
  const Share items;
  const int slot = lane_id() / Design::Lanes;
  const bool exists = slot < items.count;  // the teams past the end work on whatever they find
  const long long item = items.first + slot;
  const Matrix<T> a = {shared.entries[slot], Design::Pitch};
  int* const pivot_rows = shared.pivot_rows[slot];
  short* const shifts = shared.shifts[slot];

  DEVICE bool speaks() const { return exists && Team::rank() == 0; }

  template <class In>
  DEVICE void load(const char* data, const Layout& layout) const {
    gather<In, N>(data, layout, items.first, items.count, [&](int m, int i, int j, In x) {
      shared.entries[m][i * Design::Pitch + j] = Format<In>::widen(x);
    });
    Team::sync();
  }

  template <class Out>
  DEVICE void store(Out* output) const {
    Team::sync();
    Out* const run = output + items.first * N * N;
    for (unsigned e = lane_id(); e < items.count * N * N; e += WarpSize) {
      const unsigned m = e / (N * N), i = e / N % N, j = e % N;
      run[e] = Format<Out>::narrow(shared.entries[m][i * Design::Pitch + j]);
    }
  }

  DEVICE void report(int status, int* info, int* any_failed) const {
    if (!speaks()) return;
    info[item] = status;
    if (status != 0 && any_failed) *any_failed = 1;
  }

  // Calls f(i, j) for each entry, with its row's lane.
  template <class F>
  DEVICE void for_each_entry(F f) const {
    Team::sync();
    share<Team>(0, N, [&](int i) {
      for (int j = 0; j < N; j++) f(i, j);
    });
    Team::sync();
  }

  DEVICE void transpose() const {
    for_each_entry([&](int i, int j) {
      if (j < i) exchange(a(i, j), a(j, i));
    });
  }

  // Counting from 1, the first diagonal entry that is `bad`; or 0.
  template <class Bad>
  DEVICE int first_on_diagonal(Bad bad) const {
    int found = 0;
    for (int k = N; k > 0; k--) found = bad(a(k - 1, k - 1)) ? k : found;
    return found;
  }

  DEVICE int first_zero_on_diagonal() const {
    return first_on_diagonal([](T x) { return is_zero(x); });
  }

  DEVICE void factor_lu(bool pivoted) const {
    for_each_step<N>([&](int k) {
      Candidate<RealOf<T>> best;
      share<Team>(
          k, N, [&](int i) { best.consider(finish(i, k, k, [&](int t) { return a(t, k); }), i); });
      const int p = pivoted ? Team::elect(best).position : k;
      Team::sync();
      if (Team::rank() == 0) pivot_rows[k] = p;
      if (p != k) share<Team>(0, N, [&](int j) { exchange(a(k, j), a(p, j)); });
      Team::sync();
      share<Team>(k + 1, N, [&](int e) {
        finish(k, e, k, [&](int t) { return a(t, e); });
        a(e, k) = multiplier(a(e, k), a(k, k));
      });
      Team::sync();
    });
  }

  // Reads the lower triangle. From a pivot that is not positive on, the result means nothing.
  DEVICE void factor_cholesky() const {
    for_each_step<N>([&](int k) {
      share<Team>(k, N, [&](int i) { finish(i, k, k, [&](int t) { return conjugate(a(k, t)); }); });
      Team::sync();
      const auto root = sqrt(real_part(a(k, k)));
      Team::sync();
      share<Team>(k, N, [&](int i) {
        const T below = map_parts(a(i, k), [=](auto x) { return x / root; });
        a(k, i) = T{};
        a(i, k) = select(i == k, T{root}, below);
      });
      Team::sync();
    });
  }

  struct Outcome {
    bool is_scaled;  // whether the factors are those of each row i times 2^shifts[i]
    bool finite;     // whether there is an answer
  };

  // Loads and factors, with a second try for a matrix that left the range of its type. A value that
  // overflows reaches a pivot. A multiplier that underflows does harm only between rows so far
  // apart in size that their pivots are too.
  template <class In>
  DEVICE Outcome factor_in_range(const char* data, const Layout& layout) const {
    const auto far_apart = power_of_two(RealOf<T>{}, RowRange<T>::Spread);
    int top = 0;
    bool suspect = false;
    ROLLED
    for (bool again = false;; again = true) {
      load<In>(data, layout);
      if (suspect) share<Team>(0, N, [&](int i) { scale_row(i, top); });
      Team::sync();
      factor_lu(true);
      const bool finite = !first_on_diagonal([](T x) { return !is_below(x, infinity()); });
      if (again) return {suspect, finite};
      auto least = sum_of_parts(a(0, 0)), greatest = least;
      for (int k = 1; k < N; k++) {
        least = fmin(least, sum_of_parts(a(k, k)));
        greatest = fmax(greatest, sum_of_parts(a(k, k)));
      }
      suspect = exists && (!finite || least * far_apart < greatest);
      if (!__any_sync(AllLanes, suspect)) return {false, finite};
      top = finite && is_below(greatest, infinity()) ? ilogb(greatest) : RowRange<T>::None;
      Team::sync();
    }
  }

  DEVICE Product<T> determinant(Outcome outcome) const {
    Product<T> product{select(outcome.finite, T{1}, not_a_number<T>())};
    for (int k = 0; k < N; k++) {
      product.multiply(a(k, k));
      product.negate_if(pivot_rows[k] != k);
      if (outcome.is_scaled) product.exponent -= shifts[k];
    }
    return product;
  }

 private:
  DEVICE void scale_row(int i, int top) const {
    RowRange<T> range;
    ROLLED
    for (int j = 0; j < N; j++) range.include(a(i, j));
    shifts[i] = range.shift(top);
    ROLLED
    for (int j = 0; j < N; j++) a(i, j) = times_power_of_two(a(i, j), shifts[i]);
  }

  // Subtracts from entry (i, j) the products of a(i, t) and right(t), for t < depth.
  template <class Right>
  DEVICE T finish(int i, int j, int depth, Right right) const {
    T sum = a(i, j);
    for (int t = 0; t < depth; t++) sum = sum + -(a(i, t) * right(t));
    return a(i, j) = sum;
  }
};

// The warp's memory. Its share of the batch is of Count items, or fewer at the end.
template <class T, class Design>
DEVICE Factors<T, Design> factors_for(Share items) {
  __shared__ typename Factors<T, Design>::Shared shared[Design::Warps];
  return {shared[warp_id()], items};
}

}  // namespace cuinv
