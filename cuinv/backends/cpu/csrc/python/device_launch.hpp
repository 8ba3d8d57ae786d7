// Repeats a kernel's launch through CuPy's bindings of the driver, with no Python in between.
// Whatever is unusual it leaves to the launch in jobs.py.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstdint>
#include <vector>

#include "python/calls.hpp"

namespace cuinv {

class DeviceLaunch {
 public:
  using Addresses = std::vector<std::uintptr_t>;
  using Scalars = std::vector<double>;
  // CuPy's getDevice, streamIsCapturing, launchKernel and streamSynchronize.
  using Driver = std::array<nb::object, 4>;
  // The device's ordinal, the kernel's handle, its blocks and its threads.
  using Grid = std::array<nb::int_, 4>;

  // `fixed` has the bytes of the first arguments, and `absent` the places of null arrays. `thread`
  // says whether each thread has launched before, and where its flag of failure lies.
  DeviceLaunch(nb::callable usual, Driver driver, Grid grid, std::vector<nb::bytes> fixed,
               std::vector<size_t> absent, bool checks, nb::object thread)
      : usual_(std::move(usual)),
        driver_(std::move(driver)),
        grid_(std::move(grid)),
        fixed_(std::move(fixed)),
        absent_(std::move(absent)),
        checks_(checks),
        thread_(std::move(thread)) {}

  bool operator()(Addresses addresses, nb::handle context) const {
    const auto& [get_device, is_capturing, launch, synchronize] = driver_;
    const auto& [ordinal, kernel, blocks, threads] = grid_;
    const nb::object stream = attribute(context, stream_);
    const nb::object state = attribute(thread_, checks_ ? flag_address_ : has_launched_);
    if (!is_true(state) || !call(get_device).equal(ordinal) ||
        (checks_ && is_true(stream) && is_true(call(is_capturing, stream)))) {
      return is_true(call(usual_, nb::cast(addresses), context));
    }

    auto* const flag = checks_ ? reinterpret_cast<int*>(nb::cast<std::uintptr_t>(state)) : nullptr;
    const nb::object numbers = attribute(context, scalars_);
    const auto scalars = is_true(numbers) ? nb::cast<Scalars>(numbers) : Scalars();
    for (const size_t place : absent_) addresses.insert(addresses.begin() + place, 0);
    std::vector<const void*> arguments;
    arguments.reserve(fixed_.size() + addresses.size() + 2);
    for (const auto& bytes : fixed_) arguments.push_back(bytes.c_str());
    for (const auto& address : addresses) arguments.push_back(&address);
    arguments.insert(arguments.end(), {&flag, scalars.data()});

    if (flag) *flag = 0;
    const nb::int_ table(reinterpret_cast<std::uintptr_t>(arguments.data())), one(1), zero(0);
    call(launch, kernel, blocks, one, one, threads, one, one, zero, stream, table, zero);
    if (flag) call(synchronize, stream);
    return flag && *flag;
  }

 private:
  const nb::callable usual_;
  const Driver driver_;
  const Grid grid_;
  const std::vector<nb::bytes> fixed_;
  const std::vector<size_t> absent_;
  const bool checks_;
  const nb::object thread_, stream_ = interned("stream"), scalars_ = interned("scalars"),
                            flag_address_ = interned("flag_address"),
                            has_launched_ = interned("has_launched");
};

}  // namespace cuinv
