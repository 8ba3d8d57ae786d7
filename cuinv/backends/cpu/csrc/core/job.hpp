// What module.cpp asks of the kernels. Plain data only: this header is compiled for every
// instruction set, and the linker would keep just one copy of any function in it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cuinv {

using Index = std::ptrdiff_t;

// How each real number is stored. A complex number is two of them, the real part first.
enum class Format { float16, bfloat16, float32, float64, int32, boolean };

// A batch in any layout. Strides are in bytes, and nothing need be aligned. A vector is a matrix of
// one column, and a number a vector of one row.
struct Matrices {
  const std::byte* data;
  Format format;
  bool is_complex;
  Index rows, columns;
  Index row_stride, column_stride;
  int batch_rank;  // at least 1
  const Index* batch_shape;
  const Index* batch_strides;
};

// Dense, and aligned to its elements.
struct Result {
  void* data;
  Format format;
};

constexpr int MostArrays = 4, MostScalars = 5;

// As in options.py.
enum Option {
  Transposed = 1,
  Conjugated = 2,
  Upper = 4,
  UnitDiagonal = 8,
  Unpivoted = 16,
  Equilibrated = 64
};

// In the order of the primitive's entry in primitives.py.
struct Job {
  Matrices operands[MostArrays];
  Result results[MostArrays];
  int options;
  double scalars[MostScalars];
  // Unless null, a kernel whose one item can take long calls it now and then. It may throw.
  void (*checkpoint)(void* argument);
  void* checkpoint_argument;
};

// Does the items numbered [first, last) in row-major order. Returns how many failed.
using Kernel = Index(const Job& job, Index first, Index last);

// The kernel of a primitive, or null.
namespace baseline {
Kernel* find_kernel(const char* primitive);
}
namespace avx2 {
Kernel* find_kernel(const char* primitive);
}

// Only the inverses: all the kernels would make the build half as long again.
namespace avx512 {
Kernel inverse, safe_inverse;
}

}  // namespace cuinv
