// This kernel finds the Cholesky factors of matrices too large for a warp's tile. Block b takes
// matrix b.
#include "core/options.cuh"
#include "ops/block_cyclic.cuh"
#include "ops/pivot_records.cuh"

namespace cuinv {

// An object of this class lives in shared memory. The warp that holds column k publishes it,
// divided by the pivot's root.
template <class T, class Block>
class BlockCholesky {
  static constexpr int N = Block::N, Rows = Block::Rows, Columns = Block::Columns;
  using Registers = typename Block::template Registers<T>;
  // The steps of a panel share one rolled loop, since they work on the same registers.
  static constexpr int PanelSteps = 8;

 public:
  // Reads the lower triangle, and leaves junk in the upper.
  template <int First = 0>
  DEVICE void factor(Registers& a) {
    static_assert(Block::Across % PanelSteps == 0);
    ROLLED
    for (unsigned k = First; k < min(First + PanelSteps, N); k++) {
      if (Block::warp_holds(k)) publish<First>(a, k);
      Block::sync();
      update<First>(a, k);
    }
    if constexpr (First + PanelSteps < N) factor<First + PanelSteps>(a);
  }

  // Returns the first step, counting from 1, whose pivot is not positive; or 0.
  DEVICE int status() const {
    return first_failure(N, [&](int k) { return !(roots_[k] > 0); });
  }

 private:
  template <int First>
  DEVICE void publish(const Registers& a, unsigned k) {
    constexpr int C = First / Block::Across;
    if (Block::column(C) == k) {
      column_.template put<First / Block::RowLanes>(Block::top(), [&](int i) { return a[i][C]; });
    }
    __syncwarp();
    const auto root = sqrt(real_part(column_[k]));
    if (lane_id() == 0) roots_[k] = root;
    UNROLL
    for (int start = First; start < N; start += WarpSize) {
      const unsigned row = start + lane_id();
      if (row < k || row >= N) continue;
      const T below = map_parts(column_[row], [=](auto x) { return x / root; });
      left_[k % 2][row] = select(row > k, below, T{root});
      right_[k % 2][row] = conjugate(below);
    }
  }

  // Products are rounded before they are subtracted, as in LU.
  template <int First>
  DEVICE void update(Registers& a, unsigned k) const {
    constexpr int Top = First / Block::RowLanes, C = First / Block::Across;
    T left[Rows], right[Columns];
    left_[k % 2].template take<Top>(Block::top(), left);
    right_[k % 2].template take<C>(Block::left(), right);
    UNROLL
    for (int i = Top; i < Rows; i++) {
      if (Block::column(C) > k) a[i][C] = a[i][C] + -(left[i] * right[C]);
      if (Block::column(C) == k) a[i][C] = left[i];
      UNROLL
      for (int c = C + 1; c < Columns; c++) {
        if (Block::meets_lower(i, c)) a[i][c] = a[i][c] + -(left[i] * right[c]);
      }
    }
  }

  ColumnOfBlock<T, Block> column_;
  ColumnOfBlock<T, Block> left_[2];  // slow warps read one while the next step's is written
  RowOfBlock<T, Block> right_[2];
  RealOf<T> roots_[N];
};

template <class In, class Out, class Block, class T = Working<In>>
__global__ void __launch_bounds__(Block::Threads)
    cholesky_block(const Layout layout, long long /*batch*/, long long options, const char* input,
                   Out* output, int* info, int* any_failed) {
  __shared__ BlockCholesky<T, Block> cholesky;
  const long long item = blockIdx.x;
  typename Block::template Registers<T> a;
  Block::load_lower(a, Source<In>{input + layout.matrix_offset(item), layout}, options & Upper);
  cholesky.factor(a);
  const int status = cholesky.status();
  const T blank = select(status != 0, not_a_number<T>(), T{});
  Block::store(
      output,
      [&](int i, int c) { return select(Block::is_lower(i, c) && status == 0, a[i][c], blank); },
      options & Upper);
  report_for_block(item, status, info, any_failed);
}

}  // namespace cuinv
