// These kernels find the LU factors and determinants of matrices too large for a warp's tile. Block
// b takes matrix b. Without their bound of one block, ptxas would spill to fit more blocks.
#include "core/options.cuh"
#include "ops/block_lu.cuh"

namespace cuinv {

template <class In, class Out, class Block>
__global__ void __launch_bounds__(Block::Threads, 1)
    lu_factor_block(const Layout layout, long long /*batch*/, long long options, const char* input,
                    Out* output, int* pivots, int* info, int* any_failed) {
  __shared__ BlockLU<Out, Block> lu;
  const long long item = blockIdx.x;
  typename Block::template Registers<Out> a;
  Block::load(a, Source<In>{input + layout.matrix_offset(item), layout});
  lu.factor(a, !(options & Unpivoted));
  Block::store(output, [&](int i, int c) { return a[i][c]; });
  ROLLED
  for (int k = threadIdx.x; k < lu.Steps; k += Block::Threads) {
    pivots[item * lu.Steps + k] = lu.partners[k] + 1;
  }
  report_for_block(item, lu.first_zero_pivot(), info, any_failed);
}

// Without `permutations` it does not pivot.
template <class In, class Out, class Block, class T = Working<In>>
__global__ void __launch_bounds__(Block::Threads, 1)
    plu_block(const Layout layout, long long /*batch*/, long long /*options*/, const char* input,
              Out* permutations, Out* lowers, Out* uppers) {
  constexpr int M = Block::M, N = Block::N, Steps = BlockLU<T, Block>::Steps;
  __shared__ BlockLU<T, Block> lu;
  __shared__ int origins[M];
  const long long item = blockIdx.x;
  typename Block::template Registers<T> a;
  Block::load(a, Source<In>{input + layout.matrix_offset(item), layout});
  lu.factor(a, permutations != nullptr);

  const auto one_if = [](bool condition) { return select(condition, T{1}, T{}); };
  Block::template Reshaped<M, Steps>::store(lowers, [&](int i, int c) {
    // Adding 0 turns -0 into 0, as `unit_lower` does.
    return select(Block::is_upper(i, c), one_if(Block::is_lower(i, c)), a[i][c] + T{});
  });
  Block::template Reshaped<Steps, N>::store(
      uppers, [&](int i, int c) { return select(Block::is_upper(i, c), a[i][c], T{}); });
  if (!permutations) return;
  lu.trace(origins);
  Block::sync();
  ROLLED
  for (unsigned e = threadIdx.x; e < M * M; e += Block::Threads) {
    permutations[item * M * M + e] = Format<Out>::narrow(one_if(origins[e % M] == e / M));
  }
}

// This kernel serves `det`, whose `logarithms` is null, and `slogdet`.
template <class In, class Out, class Block, class T = Working<In>>
__global__ void __launch_bounds__(Block::Threads, 1)
    determinant_block(const Layout layout, long long /*batch*/, long long /*options*/,
                      const char* input, Out* values, RealOf<Out>* logarithms) {
  __shared__ BlockLU<T, Block, false> lu;
  const long long item = blockIdx.x;
  typename Block::template Registers<T> a;
  lu.factor_in_range(a, Source<In>{input + layout.matrix_offset(item), layout});
  if (Block::warp() != 0) return;
  Product<T> product = lu.determinant();
  if (threadIdx.x == 0) product.store(values, logarithms, item);
}

}  // namespace cuinv
