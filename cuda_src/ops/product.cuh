// A product of small matrices, straight from global memory.
#pragma once

#include "core/layout.cuh"
#include "core/warp.cuh"

namespace cuinv {

// A thread computes Height x Width entries of A B, or of A conj(B), and shares the operands with
// its neighbours through the cache. Its columns are `across` apart, so that theirs lie in between.
// Each goes to put(item, i, j, entry).
template <class In, int Height, int Width, bool Conjugates, class Put>
DEVICE void multiply(const Layout& a_layout, const Layout& b_layout, long long batch, int m,
                     long long depth, int n, const char* lefts, const char* rights, Put put) {
  using T = Working<In>;
  const unsigned across = ceil_div(n, Width), threads = ceil_div(m, Height) * across;
  const unsigned long long item = static_cast<unsigned long long>(thread_in_grid()) / threads;
  if (item >= batch) return;
  const unsigned rank = thread_in_grid() - item * threads;
  const int top = rank / across * Height, left = rank % across;
  const char *a = lefts + a_layout.matrix_offset(item), *b = rights + b_layout.matrix_offset(item);

  T sums[Height][Width] = {};
  const auto accumulate = [&](auto load) {
    for (int k = 0; k < depth; k++) {
      T right[Width];
      UNROLL
      for (int j = 0; j < Width; j++) {
        right[j] = load(b + b_layout.element_offset(k, min(left + j * across, n - 1)));
        if (Conjugates) right[j] = conjugate(right[j]);
      }
      UNROLL
      for (int i = 0; i < Height; i++) {
        const T x = load(a + a_layout.element_offset(min(top + i, m - 1), k));
        UNROLL
        for (int j = 0; j < Width; j++) sums[i][j] = multiply_add(x, right[j], sums[i][j]);
      }
    }
  };
  if (a_layout.is_aligned<In>(a) && b_layout.is_aligned<In>(b)) {
    accumulate(
        [](const char* from) { return Format<In>::widen(*reinterpret_cast<const In*>(from)); });
  } else {
    accumulate([](const char* from) { return Format<In>::widen(load_unaligned<In>(from)); });
  }
  UNROLL
  for (int i = 0; i < Height; i++) {
    UNROLL
    for (int j = 0; j < Width; j++) {
      const int column = left + j * across;
      if (top + i < m && column < n) put(item, top + i, column, sums[i][j]);
    }
  }
}

}  // namespace cuinv
