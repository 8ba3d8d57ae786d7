// What python/ asks of the kernels. Plain data only: this header is compiled for every
// instruction set, and the linker would keep just one copy of any function in it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cuinv {

using Index = std::ptrdiff_t;

// How each real number is stored. A complex number is two of them, the real part first.
enum class Format { float16, bfloat16, float32, float64, int32, int64, boolean };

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

// Where a kernel writes one of its results. The memory is aligned to the size of an element.
struct Result {
  void* data;  // may be null for an info that the caller does not want
  Format format;
  const Matrices* layout = nullptr;  // null for a dense result. Its `data` is not used
};

// These flags must match those in options.py.
enum Option {
  Transposed = 1,
  Conjugated = 2,
  Upper = 4,
  UnitDiagonal = 8,
  Unpivoted = 16,
  Hermitian = 32,
  Equilibrated = 64,
  Negated = 128,
  Triangle = 256,
  HalfDiagonal = 512,
  Doubled = 1024
};

// The caller owns the arrays, which have the lengths and order of the operation's declaration.
struct Job {
  const Matrices* operands;
  const Result* results;
  const double* scalars;
  int options;
  // A kernel that can spend long on one item calls this now and then, so that Ctrl-C can end it. It
  // may be null, and it may throw.
  void (*checkpoint)(void* argument);
  void* checkpoint_argument;
  // A wide system's right-hand sides may be divided into shares, for threads or for the cache. The
  // first share also stores the other results.
  int share = 0, shares = 1;
};

// Does the items numbered [first, last) in row-major order. Returns how many failed.
using Kernel = Index(const Job& job, Index first, Index last);

// In ops/, marks a Kernel that has its operation's name. CMake lists the marked kernels, since a
// constructor that registered one could use instructions that the processor lacks.
#define KERNEL

// Each gives null if that instruction set has no such kernel.
namespace baseline {
Kernel* find_kernel(const char* name);
}
namespace avx2 {
Kernel* find_kernel(const char* name);
}
namespace avx512 {
Kernel* find_kernel(const char* name);
}

}  // namespace cuinv
