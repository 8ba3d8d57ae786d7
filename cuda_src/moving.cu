// The work around a vendor's factorisations and solves, which holds them to our kernels' rules.
//
// Each matrix has a gauge: the exponent of its largest entry, or Spoiled once it is known to have
// no answer. Vendors get matrices that are finite, and scaled as a whole if they are extreme.
#include "layout.cuh"
#include "scaling.cuh"
#include "warp.cuh"

namespace cuinv {

using Gauge = unsigned;
constexpr Gauge Bias = 1 << 16, Spoiled = ~0u;  // which leaves 0 for a matrix of zeros

// The power of two by which the matrix is multiplied: room to grow, and no subnormal pivots.
template <class T>
DEVICE int shift_for(Gauge gauge) {
  constexpr int Highest = sizeof(RealOf<T>) == 4 ? 100 : 980,
                Lowest = sizeof(RealOf<T>) == 4 ? -32 : -256;
  const int exponent = gauge == 0 || gauge == Spoiled ? 0 : gauge - Bias;
  return max(Lowest, min(exponent, Highest)) - exponent;
}

// Items of a batch from `first` on. Packed by workbench.py.
struct Part {
  char* data;
  long long first;
  const int* order;  // unless null, row i of each item is taken to be its row order[i]
  Layout layout;

  DEVICE char* at(long long item, long long rows, long long i, long long j) const {
    const long long row = order ? order[item * rows + i] : i;
    return data + layout.matrix_offset(first + item) + row * layout.row_stride +
           j * layout.column_stride;
  }
  template <class Stored>
  DEVICE Working<Stored> read(long long item, long long rows, long long i, long long j) const {
    return Source<Stored>{at(item, rows, i, j), layout}(0, 0);
  }
};

// Calls f(item, i, j) for this thread's entries. A warp takes four rows of eight columns at a time,
// so that a transposition uses whole sectors on both sides, and goes down 64 rows.
template <class F>
DEVICE void for_each_entry(long long count, long long rows, long long columns, F f) {
  constexpr int Across = 8, Down = 64;
  const long long across = (columns + Across - 1) / Across, down = (rows + Down - 1) / Down;
  const long long patch = thread_in_grid() / WarpSize, item = patch / (across * down);
  const long long top = patch / across % down * Down,
                  j = patch % across * Across + lane_id() % Across;
  if (item >= count || j >= columns) return;
  ROLLED
  for (long long i = top + lane_id() / Across; i < min(top + Down, rows); i += WarpSize / Across)
    f(item, i, j);
}

// The gauges must be zero beforehand.
template <class In>
__global__ void measure(const Part a, long long count, long long rows, long long columns,
                        Gauge* gauges) {
  Gauge largest = 0;
  long long own = 0;
  for_each_entry(count, rows, columns, [&](long long item, long long i, long long j) {
    const auto x = a.read<In>(own = item, rows, i, j);
    if (!is_zero(x))
      largest = max(largest, is_below(x, infinity()) ? Bias + ilogb(largest_part(x)) : Spoiled);
  });
  if (largest > 0) atomicMax(gauges + own, largest);
}

// What `move` does besides. A spoiled matrix becomes NaN, unless the identity StandsIn.
enum Treatment { Conjugate = 1, Scale = 2, StandsIn = 4, LowerOnly = 8 };

// `gauges` may be null.
template <class In, class Out, class T = Working<In>>
__global__ void move(const Part from, const Part to, long long count, long long rows,
                     long long columns, long long treatment, const Gauge* gauges) {
  for_each_entry(count, rows, columns, [&](long long item, long long i, long long j) {
    T x = from.read<In>(item, rows, i, j);
    if (treatment & Conjugate) x = conjugate(x);
    if (treatment & LowerOnly) x = select(i > j, x, select(i == j, T{real_part(x)}, T{}));
    if (treatment & Scale) x = times_power_of_two(x, shift_for<T>(gauges[item]));
    if (gauges && gauges[item] == Spoiled)
      x = select(treatment & StandsIn, select(i == j, T{1}, T{}), not_a_number<T>());
    *reinterpret_cast<Out*>(to.at(item, rows, i, j)) = Format<Out>::narrow(x);
  });
}

// Pivots of any library's integers, `width` bytes each and `pitch` bytes to an item, as dense ints.
// If there are none, no row has moved.
__global__ void take_pivots(long long count, long long steps, const char* from, long long width,
                            long long pitch, int* to) {
  const long long e = thread_in_grid();
  if (e >= count * steps) return;
  const long long item = e / steps, k = e % steps;
  to[e] = from ? *reinterpret_cast<const int*>(from + item * pitch + k * width) : k + 1;
}

enum Verdict { AsReported, FirstZero, FirstNotPositive };

// A thread for each matrix. The first failure, on its diagonal or else in `reported`, becomes its
// info, and spoils its gauge. Either of those arrays may be null.
template <class T>
__global__ void judge(const Part factors, long long count, long long steps, long long verdict,
                      const int* reported, Gauge* gauges, int* info, int* any_failed) {
  const long long item = thread_in_grid();
  if (item >= count) return;
  int status = reported ? reported[item] : 0;
  for (int k = verdict == AsReported ? 0 : status > 0 ? status : steps; k > 0; k--) {
    const T pivot = factors.read<T>(item, steps, k - 1, k - 1);
    if (verdict == FirstZero ? is_zero(pivot) : !(real_part(pivot) > 0)) status = k;
  }
  info[item] = status;
  if (status != 0 && gauges) gauges[item] = Spoiled;
  if (status != 0 && any_failed) *any_failed = 1;
}

// A thread for each matrix.
template <class Out, class T = Working<Out>>
__global__ void multiply_pivots(const Part factors, long long count, long long n, const int* pivots,
                                const Gauge* gauges, Out* values, RealOf<Out>* logarithms) {
  const long long item = thread_in_grid();
  if (item >= count) return;
  Product<T> product{select(gauges[item] == Spoiled, not_a_number<T>(), T{1}),
                     -shift_for<T>(gauges[item]) * static_cast<int>(n)};
  for (int k = 0; k < n; k++) {
    product.multiply(factors.read<T>(item, n, k, k));
    product.negate_if(pivots[item * n + k] != k + 1);
  }
  product.store(values, logarithms, item);
}

}  // namespace cuinv
