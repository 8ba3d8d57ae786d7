// This is the second try for a matrix whose elimination left the range of its type, as that of 3e38
// [[1, 1], [-1, 1]] does. Scaling by powers of two is exact, and brings it back.
//
// This is rare, so it is small rather than fast: the whole warp works on one matrix in shared
// memory, and lane i looks after row i, column i and step i.
#pragma once

#include "core/equilibration.cuh"
#include "core/formats.cuh"
#include "core/layout.cuh"
#include "core/pivoting.cuh"
#include "core/warp.cuh"
#include "ops/condition.cuh"

namespace cuinv {

// Returns a reader for one matrix of the input. A Source would be quicker, but takes more code.
template <class In>
DEVICE auto entries_of(long long item, const char* input, const Layout& layout) {
  return [matrix = input + layout.matrix_offset(item), &layout](int i, int j) {
    return Format<In>::widen(load_unaligned<In>(matrix + layout.element_offset(i, j)));
  };
}

template <class In, class Out, int N>
class EquilibratedRetry {
  using T = Working<In>;
  static constexpr int NoExponent = -(1 << 20);

 public:
  static constexpr int Bytes = N * N * sizeof(T);

  DEVICE explicit EquilibratedRetry(void* shared) : a_(static_cast<T*>(shared)) {}

  // Reads each entry(i, j), calls put(i, j, x) for each of the result, and returns its info.
  template <class Entry, class Put, class Condition>
  DEVICE int run(Entry entry, Put put, Condition& condition) {
    if constexpr (Condition::IsOn) condition.inverse_norm = not_a_number<RealOf<T>>();
    int info = 0;
    if (read(entry, condition)) {
      equilibrate<Condition>();
      if constexpr (Condition::Equilibrates) measure(condition);
      info = eliminate();
      if (info == 0) {
        if (write(put, condition) || !MustFit<Out, Condition>) return 0;
        info = N + 1;
      }
    }
    __syncwarp();
    ROLLED
    for (int e = lane_; e < N * N; e += WarpSize) put(e / N, e % N, a_[e] = not_a_number<T>());
    return info;
  }

  // Afterwards the result is here too, with its rows and its columns in some other order.
  DEVICE T& at(int i, int j) const { return a_[i * N + j]; }

 private:
  // Returns whether the matrix is finite.
  template <class Entry, class Condition>
  DEVICE bool read(Entry entry, const Condition& condition) const {
    bool finite = true;
    ROLLED
    for (int e = lane_; e < N * N; e += WarpSize) {
      a_[e] = entry(e / N, e % N);
      if constexpr (Condition::IsOn) a_[e] = condition.add_ridge(a_[e], e % (N + 1) == 0);
      finite &= fits<T>(a_[e]);
    }
    __syncwarp();
    return __all_sync(AllLanes, finite);
  }

  // Brings the largest entry of every row and of every column close to 1. Unlike
  // equilibration.cuh, it gives each line one lane, and so needs no memory for the exponents.
  template <class Condition>
  DEVICE void equilibrate() {
    const auto raise = [](int& exponent, T x, int offset) {
      if (!is_zero(x)) exponent = max(exponent, ilogb(largest_part(x)) - offset);
    };
    int of_row = NoExponent, of_column = NoExponent;
    ROLLED
    for (int k = 0; k < N && active_; k++) {
      raise(of_row, at(lane_, k), 0), raise(of_column, at(k, lane_), 0);
    }
    const int imbalance = sum_of_lanes<WarpSize - 1>(of_row - of_column);
    const int earlier = imbalance >= 0 ? of_column : 0;
    ROLLED
    for (int j = 0; j < N; j++) {
      const int column_exponent = shuffle(earlier, j);
      if (active_) raise(row_exponent_, at(lane_, j), column_exponent);
    }
    if constexpr (Condition::Equilibrates) prefer_roots(imbalance);
    ROLLED
    for (int i = 0; i < N; i++) {
      const int row_exponent = shuffle(row_exponent_, i);
      if (active_) raise(column_exponent_, at(i, lane_), row_exponent);
    }
    __syncwarp();
    ROLLED
    for (int i = 0; i < N; i++) {
      const int exponent = -shuffle(row_exponent_, i) - column_exponent_;
      if (active_) at(i, lane_) = times_power_of_two(at(i, lane_), exponent);
    }
    __syncwarp();
  }

  // Gives the rows the roots of the diagonal for their exponents, if those suit the matrix.
  DEVICE void prefer_roots(int imbalance) {
    using Roots = DiagonalRoots<T>;
    const int i = min(lane_, N - 1), root = Roots::of(at(i, i));
    Roots all;
    all.include(root);
    bool suit = all.template may_suit<WarpSize - 1>(N, imbalance);
    ROLLED
    for (int j = 0; j < N; j++) suit &= Roots::bound(at(i, j), root, shuffle(root, j));
    if (__all_sync(AllLanes, suit)) row_exponent_ = root;
  }

  template <class Condition>
  DEVICE void measure(Condition& condition) const {
    RealOf<T> sum = 0;
    ROLLED
    for (int i = 0; i < N && active_; i++) sum = Condition::add_modulus(at(i, lane_), sum);
    condition.matrix_norm = largest_of_lanes<WarpSize - 1>(sum);
    __syncwarp();
  }

  // Returns the first step with a zero pivot, or 0.
  DEVICE int eliminate() {
    unsigned tag = active_ ? candidate_tag(lane_) : 0;
    ROLLED
    for (int k = 0; k < N; k++) {
      const T entry = active_ ? at(lane_, k) : T{};
      const int p = row_of(group_max(pivot_key(entry, tag)));
      const Pivot<T> pivot(shuffle(entry, p));
      if (is_zero(pivot.value)) return k + 1;
      if (lane_ == k) pivot_row_ = p;
      if (lane_ == p) {
        tag = step_ = k;
        scale_ = pivot.inverse;
        at(p, k) = T{1};
      } else if (active_) {
        const T m = pivot.multiplier(entry);
        ROLLED
        for (int j = 0; j < N; j++)
          at(lane_, j) = j == k ? m : multiply_add(m, at(p, j), at(lane_, j));
      }
      __syncwarp();
    }
    return 0;
  }

  // Undoes the scaling and both permutations. Returns whether the result is finite as stored.
  template <class Put, class Condition>
  DEVICE bool write(Put put, Condition& condition) const {
    const int column_exponent = shuffle(column_exponent_, step_);
    bool all_fit = true;
    Underflow<Out> underflow;
    ROLLED
    for (int j = 0; j < N; j++) {
      const int p = shuffle(pivot_row_, j), exponent = -column_exponent - shuffle(row_exponent_, p);
      T x{}, y{};
      if (active_) {
        y = at(lane_, j) * scale_;
        x = times_power_of_two(y, exponent);
        all_fit &= fits<Out>(x);
        put(step_, p, at(lane_, j) = x);
      }
      if constexpr (Condition::IsOn) {
        const T normed = Condition::Equilibrates ? y : x;
        const auto sum =
            condition.template norm<1, 1, WarpSize - 1>([&](int, int) { return normed; });
        condition.inverse_norm = j ? larger(condition.inverse_norm, sum) : sum;
        if constexpr (IsHalf<Out>) {
          underflow.include(x, [=](float part) {
            return Condition::Equilibrates ? scalbn(part, -exponent) : part;
          });
        }
      }
    }
    if constexpr (Condition::IsOn && IsHalf<Out>) {
      condition.underflows =
          underflow.found([](float x) { return largest_of_lanes<WarpSize - 1>(x); });
    }
    return __all_sync(AllLanes, all_fit);
  }

  T* const a_;
  const int lane_ = lane_id();
  const bool active_ = lane_ < N;
  int row_exponent_ = NoExponent, column_exponent_ = NoExponent;
  int pivot_row_ = 0;  // this row was the pivot of this lane's step
  int step_ = 0;       // this lane's row was the pivot at this step
  T scale_ = {};       // this is the reciprocal of that pivot
};

}  // namespace cuinv
