// What module.cpp asks of the kernels. Plain data only: this header is compiled for every
// instruction set, and the linker would keep just one copy of any function in it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cuinv {

using Index = std::ptrdiff_t;

// How each real number is stored. A complex number is two of them, the real part first.
enum class Format { float16, bfloat16, float32, float64 };

// A batch of n x n matrices in any layout. Strides are in bytes, and nothing need be aligned.
struct Matrices {
  const std::byte* data;
  Format format;
  bool is_complex;
  int n;
  Index row_stride, column_stride;
  int batch_rank;  // at least 1
  const Index* batch_shape;
  const Index* batch_strides;
};

struct InverseJob {
  Matrices input;
  void* output;  // dense and aligned to its elements
  Format output_format;
  std::int32_t* info;
};

// Inverts the matrices numbered [first, last) in row-major order. Returns how many failed.
using InverseFunction = Index(const InverseJob& job, Index first, Index last);

namespace baseline {
InverseFunction invert;
}
namespace avx2 {
InverseFunction invert;
}

}  // namespace cuinv
