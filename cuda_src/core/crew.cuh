// A block that keeps a few whole matrices in shared memory, for work that needs two operands at
// once. Its warps share them, so that even the largest leave room for many warps.
#pragma once

#include "core/window.cuh"

namespace cuinv {

constexpr int BankBytes = 128;  // of one pass through all the banks

template <int Items, int BlockThreads>
struct Crew {
  static constexpr int Count = Items, Threads = BlockThreads;

  static DEVICE Share share_of_block(long long batch) {
    const long long first = static_cast<long long>(blockIdx.x) * Count;
    return {first, static_cast<int>(min(batch - first, static_cast<long long>(Count)))};
  }

  // Calls f(trip, e) for this thread's share of the elements of dense matrices.
  template <int Elements, class F>
  static DEVICE void for_each_element(Share items, F f) {
    UNROLL
    for (int trip = 0; trip < ceil_div(Count * Elements, Threads); trip++) {
      const int e = trip * Threads + threadIdx.x;
      if (e < items.count * Elements) f(trip, unsigned(e));
    }
  }

  // Calls f(matrix, i) for this thread's share of i in [first, last), and waits for the block.
  template <class F>
  static DEVICE void for_each_line(int first, int last, F f) {
    ROLLED
    for (unsigned e = first * Count + threadIdx.x; e < last * Count; e += Threads) {
      f(e % Count, e / Count);
    }
    __syncthreads();
  }

  // Sets each entry of the M x N results to f(matrix, i, j).
  template <int M, int N, class Out, class F>
  static DEVICE void store(Out* output, Share items, F f) {
    Out* const run = output + items.first * M * N;
    _Pragma("unroll 4") for (unsigned e = threadIdx.x; e < items.count * M * N; e += Threads) {
      run[e] = f(e / (M * N), e / N % M, e % N);
    }
  }
};

// The M x N matrices of a crew. Odd strides spread rows, columns and matrices over the banks.
// Span is the number of lines that the lanes of one access take from each matrix.
// Matrices past the end of the batch hold junk. The caller waits for the block.
template <class T, int M, int N, class Workers, int Span = 1>
struct Stack {
  static constexpr int Pitch = N | 1, Stride = (ceil_div(M * Pitch, Span) | 1) * Span;
  static constexpr int Elements = M * N;

  T entries[Workers::Count * Stride];

  DEVICE T& operator()(int matrix, int i, int j = 0) {
    return entries[matrix * Stride + i * Pitch + j];
  }

  // From a batch in any layout.
  template <class In = T>
  DEVICE void load(const char* data, const Layout& layout, Share items) {
    if (layout.is_dense && layout.is_aligned<In>(data)) {
      const In* const run = reinterpret_cast<const In*>(data) + items.first * Elements;
      // Every load is in flight before the first is needed.
      In held[ceil_div(Workers::Count * Elements, Workers::Threads)];
      for_each_element(items, [&](int trip, unsigned e) { held[trip] = run[e]; });
      for_each_element(items, [&](int trip, unsigned e) { at(e) = Format<In>::widen(held[trip]); });
      return;
    }
    const bool by_columns = layout.by_columns();
    const unsigned end = items.count * Elements;
    _Pragma("unroll 2") for (unsigned e = threadIdx.x; e < end; e += Workers::Threads) {
      const unsigned matrix = e / Elements, place = e % Elements;
      const int i = by_columns ? place % M : place / N, j = by_columns ? place / M : place % N;
      const Source<In> from{data + layout.matrix_offset(items.first + matrix), layout};
      (*this)(matrix, i, j) = from(i, j);
    }
  }

  template <class Out>
  DEVICE void store(Out* output, Share items) {
    Out* const run = output + items.first * Elements;
    for_each_element(items, [&](int, unsigned e) { run[e] = Format<Out>::narrow(at(e)); });
  }

 private:
  template <class F>
  static DEVICE void for_each_element(Share items, F f) {
    Workers::template for_each_element<Elements>(items, f);
  }

  DEVICE T& at(unsigned e) {
    return entries[e + e / N * (Pitch - N) + e / Elements * (Stride - M * Pitch)];
  }
};

}  // namespace cuinv
