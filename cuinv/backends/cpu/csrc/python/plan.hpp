// Launches a kernel. simd.py makes every Plan, and has checked the arguments.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <span>
#include <stdexcept>
#include <string_view>
#include <tuple>
#include <vector>

#include "core/job.hpp"
#include "core/threads.hpp"
#include "python/interruption.hpp"
#include "python/pages.hpp"

namespace cuinv {

struct InstructionSet {
  std::string_view name;
  Kernel* (*find_kernel)(const char*);
};

// The instruction sets that this processor runs, the fastest first.
inline const std::vector<InstructionSet> supported = [] {
  std::vector<InstructionSet> sets;
#ifdef CUINV_X86
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    sets.push_back({"avx512", avx512::find_kernel});
  }
  // Every processor with these two has F16C, which older compilers cannot ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    sets.push_back({"avx2", avx2::find_kernel});
  }
#endif
  sets.push_back({"baseline", baseline::find_kernel});
  return sets;
}();

inline std::vector<std::string_view> instruction_sets() {
  std::vector<std::string_view> names;
  for (const auto& set : supported) names.push_back(set.name);
  return names;
}

// An instruction set that lacks the kernel leaves it to the next.
inline Kernel* find_kernel(std::string_view instruction_set, const char* name) {
  bool is_allowed = false;
  for (const auto& set : supported) {
    is_allowed |= set.name == instruction_set;
    if (Kernel* kernel = is_allowed ? set.find_kernel(name) : nullptr) return kernel;
  }
  throw std::invalid_argument("there is no such kernel for this processor");
}

inline Format find_format(std::string_view name) {
  if (name == "float32") return Format::float32;
  if (name == "float64") return Format::float64;
  if (name == "float16") return Format::float16;
  if (name == "bfloat16") return Format::bfloat16;
  if (name == "int32") return Format::int32;
  if (name == "int64") return Format::int64;
  if (name == "bool") return Format::boolean;
  throw std::invalid_argument("unknown number format");
}

// A job that lacks only its addresses.
class Plan {
 public:
  // The format, whether it is complex, the shape and the strides.
  using Operand = std::tuple<std::string_view, bool, std::vector<Index>, std::vector<Index>>;
  // A dense result needs no shape or strides, and has the bytes of an item instead.
  using Output = std::pair<Operand, Index>;
  // The items that a thread takes at a time: when it works alone, and when it shares the batch.
  using Slices = std::tuple<Index, Index>;

  Plan(std::string_view instruction_set, const char* name, std::vector<Operand> operands,
       std::vector<Output> results, int options, Index count, Slices slices, bool keeps_gil)
      : kernel_(find_kernel(instruction_set, name)),
        operands_(std::move(operands)),
        outputs_(std::move(results)),
        options_(options),
        count_(count),
        slices_(slices),
        keeps_gil_(keeps_gil) {
    for (const auto& operand : operands_) matrices_.push_back(describe(operand));
    layouts_.reserve(outputs_.size());
    for (const auto& [output, item_bytes] : outputs_) {
      results_.push_back(
          {nullptr, find_format(std::get<0>(output)),
           std::get<2>(output).empty() ? nullptr : &layouts_.emplace_back(describe(output))});
    }
  }
  Plan(const Plan&) = delete;  // the job points into the operands

  // Takes the addresses of the operands, then of the results. Returns whether any item failed.
  bool run(std::span<const std::uintptr_t> addresses, const double* scalars, int threads = 1,
           std::uintptr_t openmp = 0, int shares = 1) const {
    return launch(addresses, scalars, keeps_gil_, threads, openmp, shares);
  }

  // The caller need not hold the GIL. Ctrl-C takes effect only after the kernel ends.
  bool run_on_this_thread(std::span<const std::uintptr_t> addresses, const double* scalars) const {
    return launch(addresses, scalars, true, 1, 0, 1);
  }

 private:
  // These sizes are in bytes. Asking about a page takes a microsecond or two, which would slow any
  // smaller work.
  static constexpr size_t LeastResultToMap = 500 << 10, LeastSliceToMap = 32 << 10;

  bool launch(std::span<const std::uintptr_t> addresses, const double* scalars, bool ignores_gil,
              int threads, std::uintptr_t openmp, int shares) const {
    if (addresses.size() != operands_.size() + results_.size()) {
      throw std::invalid_argument("expected an address for each array");
    }
    auto* operands = static_cast<Matrices*>(__builtin_alloca(matrices_.size() * sizeof(Matrices)));
    auto* results = static_cast<Result*>(__builtin_alloca(results_.size() * sizeof(Result)));
    auto address = addresses.begin();
    const auto next = [&] { return reinterpret_cast<std::byte*>(*address++); };
    for (size_t i = 0; i < matrices_.size(); i++) (operands[i] = matrices_[i]).data = next();
    for (size_t i = 0; i < results_.size(); i++) (results[i] = results_[i]).data = next();
    Job job{.operands = operands, .results = results, .scalars = scalars, .options = options_};

    if (ignores_gil) return kernel_(job, 0, count_);

    const auto pages = [&](size_t i, Index first, Index last) {
      const Index bytes = results[i].data ? outputs_[i].second : 0;
      return Pages(addresses[operands_.size() + i] + first * bytes, (last - first) * bytes);
    };
    // The thread that begins an item maps its pages, unless others write them at the same time.
    bool is_fresh = false;
    for (size_t i = 0; (shares == 1 || count_ >= threads) && i < outputs_.size(); i++) {
      if (const Pages all = pages(i, 0, count_); all.are_fresh(LeastResultToMap)) {
        all.prefer_huge();
        is_fresh = true;
      }
    }

    Interruption interruption;
    job.checkpoint = [](void* argument) { static_cast<Interruption*>(argument)->check(); };
    job.checkpoint_argument = &interruption;
    return interruption.without_gil([&] {
      const auto [alone, shared] = slices_;
      const Index slice = shares > 1 ? 1 : threads == 1 ? alone : shared;
      // Threads take every item's first share before any item's second.
      const auto work = [&](Index begin, Index end) {
        interruption.check();
        const Index share = begin / count_, first = begin % count_, last = first + end - begin;
        for (size_t i = 0; is_fresh && share == 0 && i < outputs_.size(); i++) {
          if (const Pages own = pages(i, first, last); own.are_fresh(LeastSliceToMap)) own.map();
        }
        Job own = job;
        own.share = share, own.shares = shares;
        return kernel_(own, first, last);
      };
      return parallel_sum(count_ * shares, slice, threads, reinterpret_cast<OpenMP*>(openmp), work);
    });
  }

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
  const std::vector<Output> outputs_;
  std::vector<Matrices> matrices_, layouts_;
  std::vector<Result> results_;
  const int options_;
  const Index count_;
  const Slices slices_;
  const bool keeps_gil_;
};

}  // namespace cuinv
