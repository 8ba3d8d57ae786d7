// The work around a vendor's factorisations and solves, which holds them to our kernels' rules.
//
// Vendors get matrices that are finite, and scaled as a whole if they are extreme.
#include "layout.cuh"
#include "scaling.cuh"
#include "warp.cuh"

namespace cuinv {

// What is known of a matrix. It starts as zeros, and grows by atomic maxima.
struct Gauge {
  static constexpr unsigned Bias = 1 << 16, Spoiled = ~0u;
  unsigned largest;   // Bias + the largest exponent, or Spoiled once it is known to have no answer
  unsigned smallest;  // Bias - the smallest, zeros apart

  DEVICE bool is_spoiled() const { return largest == Spoiled; }

  // The power of two by which the matrix is multiplied. That lifts it out of the subnormals, or
  // gives it as much room to grow as leaves its smallest entry normal.
  template <class T>
  DEVICE int shift() const {
    constexpr bool Single = sizeof(RealOf<T>) == 4;
    constexpr int Highest = Single ? 100 : 980, Lowest = Single ? -32 : -256,
                  Normal = Single ? -126 : -1022;
    if (largest == 0 || is_spoiled()) return 0;
    const int high = largest - Bias, low = Bias - smallest;
    return high < Lowest ? Lowest - high : min(0, max(Highest - high, Normal - low));
  }
};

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

template <class In>
__global__ void measure(const Part a, long long count, long long rows, long long columns,
                        Gauge* gauges) {
  Gauge found = {};
  long long own = 0;
  for_each_entry(count, rows, columns, [&](long long item, long long i, long long j) {
    const auto x = a.read<In>(own = item, rows, i, j);
    if (!is_below(x, infinity())) {
      found.largest = Gauge::Spoiled;
    } else if (!is_zero(x)) {
      const int exponent = ilogb(largest_part(x));
      found = {max(found.largest, Gauge::Bias + exponent),
               max(found.smallest, Gauge::Bias - exponent)};
    }
  });
  if (found.largest == 0) return;
  atomicMax(&gauges[own].largest, found.largest);
  atomicMax(&gauges[own].smallest, found.smallest);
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
    if (treatment & Scale) x = times_power_of_two(x, gauges[item].shift<T>());
    if (gauges && gauges[item].is_spoiled())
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
// info, and spoils its gauge, as a pivot that has overflowed does. Either of those arrays may be
// null.
template <class T>
__global__ void judge(const Part factors, long long count, long long steps, long long verdict,
                      const int* reported, Gauge* gauges, int* info, int* any_failed) {
  const long long item = thread_in_grid();
  if (item >= count) return;
  int status = reported ? reported[item] : 0;
  bool overflowed = false;
  for (int k = verdict == AsReported ? 0 : status > 0 ? status : steps; k > 0; k--) {
    const T pivot = factors.read<T>(item, steps, k - 1, k - 1);
    if (verdict == FirstZero ? is_zero(pivot) : !(real_part(pivot) > 0)) status = k;
    overflowed |= verdict == FirstZero && !is_below(pivot, infinity());
  }
  info[item] = status;
  if ((status != 0 || overflowed) && gauges) gauges[item].largest = Gauge::Spoiled;
  if (status != 0 && any_failed) *any_failed = 1;
}

// A thread for each matrix.
template <class Out, class T = Working<Out>>
__global__ void multiply_pivots(const Part factors, long long count, long long n, const int* pivots,
                                const Gauge* gauges, Out* values, RealOf<Out>* logarithms) {
  const long long item = thread_in_grid();
  if (item >= count) return;
  Product<T> product{select(gauges[item].is_spoiled(), not_a_number<T>(), T{1}),
                     -gauges[item].shift<T>() * static_cast<int>(n)};
  for (int k = 0; k < n && !is_zero(product.mantissa); k++) {  // some vendors divide by a zero
    const T pivot = factors.read<T>(item, n, k, k);
    product.multiply(select(is_below(pivot, infinity()), pivot, not_a_number<T>()));
    product.negate_if(pivots[item * n + k] != k + 1);
  }
  product.store(values, logarithms, item);
}

}  // namespace cuinv
