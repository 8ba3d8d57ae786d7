// The work around a vendor's factorisations and solves, which holds them to our kernels' rules.
//
// Vendors get matrices that are finite, with any extreme rows scaled. A matrix is `spoiled` once it
// is known to have no answer.
#include "layout.cuh"
#include "scaling.cuh"
#include "warp.cuh"

namespace cuinv {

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

// A warp for each row. With null `shifts` it finds each matrix's largest exponent, plus None, in
// `tops`; then it is run again. `tops` and `spoiled` must be zero beforehand.
template <class In>
__global__ void measure(const Part a, long long count, long long rows, long long columns,
                        unsigned* tops, int* shifts, int* spoiled) {
  const long long row = thread_in_grid() / WarpSize, item = row / rows;
  if (item >= count) return;
  RowRange<Working<In>> range;
  ROLLED
  for (long long j = lane_id(); j < columns; j += WarpSize)
    range.include(a.read<In>(item, rows, row % rows, j));
  range.high = group_max(range.None + range.high) - range.None;
  range.low = range.None - group_max(range.None - range.low);
  if (lane_id() != 0) return;
  if (shifts) {  // there is no second try, so a matrix with little room to grow counts as
                 // overflowing
    const int top = tops[item] - range.None;
    shifts[row] = range.shift(top > range.Ceiling + 22 ? range.None : top);
  } else {
    atomicMax(tops + item, range.None + range.high);
    if (range.high == range.None) spoiled[item] = 1;
  }
}

// What `move` does besides. A spoiled matrix becomes NaN, unless the identity StandsIn.
enum Treatment { Conjugate = 1, StandsIn = 2, LowerOnly = 4 };

// `shifts` and `spoiled` may be null. Shifts go by a row's number in the part that has an order.
template <class In, class Out, class T = Working<In>>
__global__ void move(const Part from, const Part to, long long count, long long rows,
                     long long columns, long long treatment, const int* shifts,
                     const int* spoiled) {
  for_each_entry(count, rows, columns, [&](long long item, long long i, long long j) {
    T x = from.read<In>(item, rows, i, j);
    if (treatment & Conjugate) x = conjugate(x);
    if (treatment & LowerOnly) x = select(i > j, x, select(i == j, T{real_part(x)}, T{}));
    const int* const order = from.order ? from.order : to.order;
    if (shifts)
      x = times_power_of_two(x, shifts[item * rows + (order ? order[item * rows + i] : i)]);
    if (spoiled && spoiled[item])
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
// info, and spoils it, as a pivot that has overflowed does. Either of those arrays may be
// null.
template <class T>
__global__ void judge(const Part factors, long long count, long long steps, long long verdict,
                      const int* reported, int* spoiled, int* info, int* any_failed) {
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
  if ((status != 0 || overflowed) && spoiled) spoiled[item] = 1;
  if (status != 0 && any_failed) *any_failed = 1;
}

// A thread for each matrix.
template <class Out, class T = Working<Out>>
__global__ void multiply_pivots(const Part factors, long long count, long long n, const int* pivots,
                                const int* shifts, const int* spoiled, Out* values,
                                RealOf<Out>* logarithms) {
  const long long item = thread_in_grid();
  if (item >= count) return;
  Product<T> product{select(spoiled[item], not_a_number<T>(), T{1})};
  for (int k = 0; k < n && !is_zero(product.mantissa); k++) {  // some vendors divide by a zero
    const T pivot = factors.read<T>(item, n, k, k);
    product.multiply(select(is_below(pivot, infinity()), pivot, not_a_number<T>()));
    product.negate_if(pivots[item * n + k] != k + 1);
    product.exponent -= shifts[item * n + k];
  }
  product.store(values, logarithms, item);
}

}  // namespace cuinv
