// The Python face of the CPU kernels. Its one caller, simd.py, has checked the arguments.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "job.hpp"
#include "threads.hpp"

namespace nb = nanobind;

namespace cuinv {
namespace {

struct InstructionSet {
  std::string_view name;
  InverseFunction* invert;
};

// Those that this processor runs, the fastest first.
const std::vector<InstructionSet> supported = [] {
  std::vector<InstructionSet> sets;
#ifdef CUINV_X86
  __builtin_cpu_init();
  // Every processor with these two has F16C, which older compilers cannot ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    sets.push_back({"avx2", avx2::invert});
  }
#endif
  sets.push_back({"baseline", baseline::invert});
  return sets;
}();

std::vector<std::string_view> instruction_sets() {
  std::vector<std::string_view> names;
  for (const auto& set : supported) names.push_back(set.name);
  return names;
}

const InstructionSet& find_instruction_set(std::string_view name) {
  for (const auto& set : supported) {
    if (set.name == name) return set;
  }
  throw std::invalid_argument("this processor lacks the instruction set");
}

Format find_format(std::string_view name) {
  if (name == "float32") return Format::float32;
  if (name == "float64") return Format::float64;
  if (name == "float16") return Format::float16;
  if (name == "bfloat16") return Format::bfloat16;
  throw std::invalid_argument("unknown number format");
}

// Matrices per slice of parallel work. A multiple of 32 keeps every SIMD lane busy at small n.
Index slice_length(Index n) {
  const Index matrices = std::max<Index>(1, (1 << 20) / (n * n * (n + 8)));
  return matrices < 32 ? matrices : matrices / 32 * 32;
}

Index inverse(std::string_view instruction_set, std::uintptr_t input, std::string_view input_format,
              bool is_complex, const std::vector<Index>& shape, const std::vector<Index>& strides,
              std::uintptr_t output, std::string_view output_format, std::uintptr_t info,
              int threads) {
  const int batch_rank = static_cast<int>(shape.size()) - 2;
  if (batch_rank < 1 || strides.size() != shape.size() || shape.back() < 1) {
    throw std::invalid_argument("expected a batch of matrices");
  }
  const InverseJob job = {.input = {.data = reinterpret_cast<const std::byte*>(input),
                                    .format = find_format(input_format),
                                    .is_complex = is_complex,
                                    .n = static_cast<int>(shape.back()),
                                    .row_stride = strides[batch_rank],
                                    .column_stride = strides[batch_rank + 1],
                                    .batch_rank = batch_rank,
                                    .batch_shape = shape.data(),
                                    .batch_strides = strides.data()},
                          .output = reinterpret_cast<void*>(output),
                          .output_format = find_format(output_format),
                          .info = reinterpret_cast<std::int32_t*>(info)};
  Index count = 1;
  for (int axis = 0; axis < batch_rank; axis++) count *= shape[axis];

  InverseFunction* invert = find_instruction_set(instruction_set).invert;
  nb::gil_scoped_release unlocked;
  return parallel_sum(count, slice_length(job.input.n), threads,
                      [&](Index first, Index last) { return invert(job, first, last); });
}

}  // namespace
}  // namespace cuinv

NB_MODULE(_kernels, module) {
  module.def("instruction_sets", cuinv::instruction_sets);
  module.def("inverse", cuinv::inverse);
}
