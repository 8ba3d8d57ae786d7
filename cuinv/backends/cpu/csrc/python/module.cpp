// The Python face of the CPU kernels. Its one caller, simd.py, has checked the arguments; the
// checks here only guard the fixed arrays of a Job.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>
#include <string_view>
#include <tuple>
#include <vector>

#include "core/job.hpp"
#include "core/threads.hpp"
#include "python/gil.hpp"
#include "python/interruption.hpp"

namespace nb = nanobind;

namespace cuinv {
namespace {

struct InstructionSet {
  std::string_view name;
  Kernel* (*find_kernel)(const char*);
};

#ifdef CUINV_X86
Kernel* find_avx512_kernel(const char* primitive) {
  if (std::string_view(primitive) == "inv") return avx512::inverse;
  if (std::string_view(primitive) == "safe_inv") return avx512::safe_inverse;
  return avx2::find_kernel(primitive);
}
#endif

// Those that this processor runs, the fastest first.
const std::vector<InstructionSet> supported = [] {
  std::vector<InstructionSet> sets;
#ifdef CUINV_X86
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    sets.push_back({"avx512", find_avx512_kernel});
  }
  // Every processor with these two has F16C, which older compilers cannot ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    sets.push_back({"avx2", avx2::find_kernel});
  }
#endif
  sets.push_back({"baseline", baseline::find_kernel});
  return sets;
}();

std::vector<std::string_view> instruction_sets() {
  std::vector<std::string_view> names;
  for (const auto& set : supported) names.push_back(set.name);
  return names;
}

Kernel* find_kernel(std::string_view instruction_set, const char* primitive) {
  for (const auto& set : supported) {
    if (set.name != instruction_set) continue;
    if (Kernel* kernel = set.find_kernel(primitive)) return kernel;
  }
  throw std::invalid_argument("there is no such kernel for this processor");
}

Format find_format(std::string_view name) {
  if (name == "float32") return Format::float32;
  if (name == "float64") return Format::float64;
  if (name == "float16") return Format::float16;
  if (name == "bfloat16") return Format::bfloat16;
  if (name == "int32") return Format::int32;
  if (name == "bool") return Format::boolean;
  throw std::invalid_argument("unknown number format");
}

// A job that lacks only its addresses.
class Plan {
 public:
  // The format, whether it is complex, the shape and the strides.
  using Operand = std::tuple<std::string_view, bool, std::vector<Index>, std::vector<Index>>;
  // The items that a thread takes at a time: if it is alone, and otherwise.
  using Slices = std::tuple<Index, Index>;

  Plan(std::string_view instruction_set, const char* primitive, std::vector<Operand> operands,
       const std::vector<std::string_view>& results, int options, Index count, Slices slices)
      : kernel_(find_kernel(instruction_set, primitive)),
        operands_(std::move(operands)),
        result_count_(results.size()),
        count_(count),
        slices_(slices) {
    if (operands_.size() > MostArrays || results.size() > MostArrays) {
      throw std::invalid_argument("too many arrays");
    }
    job_.options = options;
    for (size_t i = 0; i < operands_.size(); i++) job_.operands[i] = describe(operands_[i]);
    for (size_t i = 0; i < results.size(); i++) job_.results[i].format = find_format(results[i]);
  }
  Plan(const Plan&) = delete;  // the job points into the operands

  // Takes the addresses of the operands, then of the results. Returns whether any item failed.
  // With no threads it runs on the caller's, and keeps the GIL.
  bool run(const nb::list& addresses, const nb::tuple& scalars, int threads,
           uintptr_t openmp) const {
    if (addresses.size() != operands_.size() + result_count_) {
      throw std::invalid_argument("expected an address for each array");
    }
    if (scalars.size() > MostScalars) throw std::invalid_argument("too many scalars");
    Job job = job_;
    for (size_t i = 0; i < scalars.size(); i++) job.scalars[i] = nb::cast<double>(scalars[i]);
    auto address = addresses.begin();
    const auto next = [&] { return reinterpret_cast<std::byte*>(nb::cast<uintptr_t>(*address++)); };
    for (size_t i = 0; i < operands_.size(); i++) job.operands[i].data = next();
    for (size_t i = 0; i < result_count_; i++) job.results[i].data = next();

    if (threads == 0) return kernel_(job, 0, count_);

    Gil gil;
    Interruption interruption(gil);
    job.checkpoint = [](void* argument) { static_cast<Interruption*>(argument)->check(); };
    job.checkpoint_argument = &interruption;
    try {
      return gil.without([&] {
        const auto [alone, shared] = slices_;
        return parallel_sum(count_, threads == 1 ? alone : shared, threads,
                            reinterpret_cast<OpenMP*>(openmp), [&](Index first, Index last) {
                              interruption.check();
                              return kernel_(job, first, last);
                            });
      });
    } catch (Interrupted) {
      throw nb::python_error();
    }
  }

 private:
  static Matrices describe(const Operand& operand) {
    const auto& [format, is_complex, shape, strides] = operand;
    const int batch_rank = static_cast<int>(shape.size()) - 2;
    if (batch_rank < 1 || strides.size() != shape.size()) {
      throw std::invalid_argument("expected a batch of matrices");
    }
    return {.data = nullptr,
            .format = find_format(format),
            .is_complex = is_complex,
            .rows = shape[batch_rank],
            .columns = shape[batch_rank + 1],
            .row_stride = strides[batch_rank],
            .column_stride = strides[batch_rank + 1],
            .batch_rank = batch_rank,
            .batch_shape = shape.data(),
            .batch_strides = strides.data()};
  }

  Kernel* const kernel_;
  const std::vector<Operand> operands_;
  const size_t result_count_;
  const Index count_;
  const Slices slices_;
  Job job_ = {};
};

// Several times as fast as `array.ctypes.data`. Asking for no format lets bfloat16 through.
std::uintptr_t address(nb::handle array) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_STRIDES)) throw nb::python_error();
  const auto first = reinterpret_cast<std::uintptr_t>(buffer.buf);
  PyBuffer_Release(&buffer);
  return first;
}

}  // namespace
}  // namespace cuinv

NB_MODULE(_kernels, module) {
  using namespace cuinv;
  nb::set_leak_warnings(false);  // cached plans may outlive the module
  module.def("address", address);
  module.def("instruction_sets", instruction_sets);
  nb::class_<Plan>(module, "Plan")
      .def(nb::init<std::string_view, const char*, std::vector<Plan::Operand>,
                    const std::vector<std::string_view>&, int, Index, Plan::Slices>())
      .def("run", &Plan::run);
}
