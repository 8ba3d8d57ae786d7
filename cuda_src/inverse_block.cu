// The batched inverse for matrices too large for a warp's tile: a block inverts each.
#include "block_elimination.cuh"
#include "block_strip.cuh"
#include "equilibration.cuh"

namespace cuinv {

// Lives in shared memory.
template <class In, class Out, class Block>
class BlockInverse {
  using T = Working<In>;
  using Registers = typename Block::template Registers<T>;
  static constexpr int N = Block::N;

 public:
  // Writes the result, and returns its info.
  DEVICE int run(Source<In> source, Out* result) {
    Status status = invert(source, result);
    if (status == Inverted) return 0;
    if (status == OutOfRange) {
      if (!measure(source)) return fail(result, 0);
      status = invert_equilibrated(source, result);
      if (status == Inverted) return 0;
    }
    return fail(result, status != OutOfRange ? status : IsHalf<Out> ? N + 1 : 0);
  }

 private:
  DEVICE Status invert(Source<In> source, Out* result) {
    Registers a;
    if (source.is_dense(N)) {
      strip_.load(reinterpret_cast<const In*>(source.data), a);
    } else {
      strip_.gather(source, source.layout.by_columns(), a);
    }
    const Status status = eliminate(a, [](T pivot) { return is_moderate(pivot); });
    if (status != Inverted) return status;
    return store(a, result, [](int, int, T x) { return x; }) ? Inverted : OutOfRange;
  }

  // The second try, for a matrix whose elimination left the range of its type.
  DEVICE Status invert_equilibrated(Source<In> source, Out* result) {
    const auto scale = [&](int i, int j, T x) {
      return times_power_of_two(x, -row_shifts_[i] - column_shifts_[j]);
    };
    Registers a;
    strip_.gather([&](int i, int j) { return scale(i, j, source(i, j)); }, false, a);
    const Status status = eliminate(a, [](T pivot) { return is_usable(pivot); });
    if (status != Inverted) return status;
    const bool all_fit = store(a, result, [&](int i, int j, T x) { return scale(j, i, x); });
    return all_fit || !IsHalf<Out> ? Inverted : OutOfRange;
  }

  template <class Trusted>
  DEVICE Status eliminate(Registers& a, Trusted trusted) {
    steps_.run(a);
    return judge_pivots(N, [&](int k) { return steps_.pivot(k); }, trusted);
  }

  // Returns whether the result is finite as stored.
  template <class Adjust>
  DEVICE bool store(const Registers& a, Out* result, Adjust adjust) {
    if (threadIdx.x == 0) all_fit_ = true;
    bool mine_fit = true;
    strip_.scatter(a, steps_, [&](int i, int j, T entry) {
      const T x = adjust(i, j, entry);
      mine_fit &= fits<Out>(x);
      result[i * N + j] = Format<Out>::narrow(x);
    });
    if (!mine_fit) all_fit_ = false;
    Block::sync();
    return all_fit_;
  }

  static DEVICE int fail(Out* result, int info) {
    ROLLED
    for (int e = threadIdx.x; e < N * N; e += Block::Threads) {
      result[e] = Format<Out>::narrow(not_a_number<T>());
    }
    return info;
  }

  // Finds the shifts, and returns whether the matrix is finite.
  DEVICE bool measure(Source<In> source) {
    ROLLED
    for (int i = Block::warp(); i < N; i += Block::Warps) {
      const int shift = row_shift(source, N, i, 0);
      if (lane_id() == 0) row_shifts_[i] = shift;
    }
    Block::sync();
    ROLLED
    for (int j = Block::warp(); j < N; j += Block::Warps) {
      const int shift = column_shift(source, N, j, 0, row_shifts_);
      if (lane_id() == 0) column_shifts_[j] = shift;
    }
    Block::sync();
    return column_shifts_[0] != NotFinite;
  }

  BlockElimination<T, Block> steps_;
  Strip<T, Block> strip_;
  int row_shifts_[N], column_shifts_[N];
  bool all_fit_;
};

// The arguments are those of `inverse`.
template <class In, class Out, class Block>
__global__ void __launch_bounds__(Block::Threads)
    inverse_block(const Layout layout, long long, const char* input, Out* output, int* info,
                  int* any_failed) {
  __shared__ BlockInverse<In, Out, Block> shared;
  const long long item = blockIdx.x;
  const int outcome =
      shared.run({input + layout.matrix_offset(item), layout}, output + item * Block::N * Block::N);
  if (threadIdx.x == 0) {
    info[item] = outcome;
    if (outcome != 0 && any_failed) *any_failed = 1;
  }
}

}  // namespace cuinv
