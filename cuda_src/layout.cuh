// Where the elements of an input batch lie.
#pragma once

#include "numbers.cuh"

namespace cuinv {

constexpr int MaxBatchRank = 8;

// Packed by layout.py. Strides are in bytes, and batch axes run from the innermost outwards.
struct Layout {
  long long is_dense, strides_are_aligned, row_stride, column_stride, batch_rank;
  struct {
    long long size, stride;
  } batch[MaxBatchRank];

  DEVICE long long matrix_offset(unsigned long long item) const {
    long long offset = 0;
    int axis = 0;
    ROLLED
    for (; axis + 1 < batch_rank; axis++) {
      const unsigned long long outer = item / batch[axis].size;
      offset += (item - outer * batch[axis].size) * batch[axis].stride;
      item = outer;
    }
    return offset + item * batch[axis].stride;
  }

  DEVICE long long element_offset(int row, int column) const {
    return row * row_stride + column * column_stride;
  }
};

template <class T>
DEVICE T load_unaligned(const char* from) {
  T x;
  memcpy(&x, from, sizeof x);
  return x;
}

}  // namespace cuinv
