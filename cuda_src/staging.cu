// The work around a vendor's routines, which holds them to the same rules as our own kernels.
//
// They get dense column-major matrices in working precision, always finite, and scaled if they
// are extreme. What they report is ignored: the verdict comes from the pivots themselves.
#include "equilibration.cuh"
#include "pivoting.cuh"

namespace cuinv {

// Matrices [first, first + count) of a batch, and their workspace. Packed by staging.py.
template <class T>
struct Chunk {
  long long first, count, n;
  T *factors, *inverses;
  int *row_shifts, *column_shifts;
  Status* statuses;  // OutOfRange: the result is NaN, though that is not a failure

  DEVICE T& at(T* matrices, unsigned item, int slow, int fast) const {
    return matrices[(item * n + slow) * n + fast];
  }
  DEVICE int shift(unsigned item, int row, int column) const {
    return row_shifts[item * n + row] + column_shifts[item * n + column];
  }
  DEVICE bool is_finite(unsigned item) const { return column_shifts[item * n] != NotFinite; }

  // Entry (i, j) of the inverse of the matrix as it was before scaling.
  DEVICE T inverse(unsigned item, int i, int j, bool by_rows) const {
    return times_power_of_two(at(inverses, item, by_rows ? i : j, by_rows ? j : i),
                              -shift(item, j, i));
  }
};

DEVICE unsigned warp_in_grid() { return blockIdx.x * (blockDim.x / WarpSize) + warp_id(); }

// Calls f(item, slow, fast) for every entry. A warp takes eight values of `fast`, four of `slow` at
// a time, so a transposition uses whole sectors on both sides without shared memory.
constexpr int Band = 8;

template <class T, class F>
DEVICE void for_each_entry(const Chunk<T>& chunk, F f) {
  const int n = chunk.n, bands = ceil_div(n, Band);
  const unsigned item = warp_in_grid() / bands;
  const int fast = warp_in_grid() % bands * Band + lane_id() % Band;
  if (item >= chunk.count || fast >= n) return;
  ROLLED
  for (int slow = lane_id() / Band; slow < n; slow += WarpSize / Band) f(item, slow, fast);
}

// A warp for each row or column. Those of ordinary size get no shift, so that the vendor sees an
// ordinary matrix exactly as it is, and chooses the pivots that it would for anyone else.
template <class In>
__global__ void measure(const Chunk<Working<In>> chunk, const char* input, const Layout layout,
                        long long columns) {
  constexpr int Ordinary = sizeof(largest_part(Working<In>{})) == 4 ? 32 : 256;
  const int n = chunk.n, line = warp_in_grid() % n;
  const unsigned item = warp_in_grid() / n;
  if (item >= chunk.count) return;
  const Source<In> a{input + layout.matrix_offset(chunk.first + item), layout};
  const int shift = columns ? column_shift(a, n, line, Ordinary, chunk.row_shifts + item * n)
                            : row_shift(a, n, line, Ordinary);
  if (lane_id() == 0) (columns ? chunk.column_shifts : chunk.row_shifts)[warp_in_grid()] = shift;
}

// The identity stands in for a matrix that is not finite: vendors' pivot searches can lose a NaN.
template <class In, class T = Working<In>>
__global__ void stage(const Chunk<T> chunk, const char* input, const Layout layout) {
  for_each_entry(chunk, [&](unsigned item, int j, int i) {
    const Source<In> a{input + layout.matrix_offset(chunk.first + item), layout};
    chunk.at(chunk.factors, item, j, i) =
        chunk.is_finite(item) ? times_power_of_two(a(i, j), -chunk.shift(item, i, j))
                              : select(i == j, T{1}, T{});
  });
}

template <class T>
__global__ void set_identities(const Chunk<T> chunk) {
  for_each_entry(chunk, [&](unsigned item, int j, int i) {
    chunk.at(chunk.inverses, item, j, i) = select(i == j, T{1}, T{});
  });
}

// A thread for each pointer.
__global__ void point_to(char** pointers, char* first, long long stride, long long count) {
  const unsigned item = blockIdx.x * blockDim.x + threadIdx.x;
  if (item < count) pointers[item] = first + item * stride;
}

// A warp for each matrix.
template <class T>
__global__ void judge(const Chunk<T> chunk) {
  const unsigned item = warp_in_grid();
  if (item >= chunk.count) return;
  const Status status = judge_pivots(
      chunk.n, [&](int k) { return chunk.at(chunk.factors, item, k, k); },
      [](T pivot) { return is_usable(pivot); });
  if (lane_id() == 0) chunk.statuses[item] = chunk.is_finite(item) ? status : OutOfRange;
}

// Fails the inverses that overflow a half-precision result.
template <class Out>
__global__ void judge_range(const Chunk<Working<Out>> chunk, long long by_rows) {
  for_each_entry(chunk, [&](unsigned item, int i, int j) {
    if (!fits<Out>(chunk.inverse(item, i, j, by_rows))) {
      atomicCAS(chunk.statuses + item, Inverted, chunk.n + 1);
    }
  });
}

// `output` and `info` are those of the whole batch.
template <class Out, class T = Working<Out>>
__global__ void unstage(const Chunk<T> chunk, long long by_rows, Out* output, int* info,
                        int* any_failed) {
  for_each_entry(chunk, [&](unsigned item, int i, int j) {
    const Status status = chunk.statuses[item];
    const T x = status == Inverted ? chunk.inverse(item, i, j, by_rows) : not_a_number<T>();
    output[((chunk.first + item) * chunk.n + i) * chunk.n + j] = Format<Out>::narrow(x);
    if (i == 0 && j == 0) {
      info[chunk.first + item] = max(status, 0);
      if (status > 0 && any_failed) *any_failed = 1;
    }
  });
}

}  // namespace cuinv
