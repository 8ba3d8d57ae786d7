// What libtorch_cuda would register: a device guard, an allocator, hooks, and the operators that
// create tensors. The work itself is done by the services in torch_backend.py.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

using namespace c10;

extern "C" {

// Declared here so that Python's headers need not be installed.
int PyGILState_Ensure();
void PyGILState_Release(int);
void PyErr_Fetch(void**, void**, void**);
void PyErr_Restore(void*, void*, void*);

// torch_backend.py mirrors this record and sets the four variables.
struct Request {
  const char* service;
  long arguments[3];
  int argument_count;
  long result;
  char error[1024];
};
void (*serve)(Request*);
int* (*current_device)();
int device_count;
void* pool;  // unless null, every allocation gets this memory, with no check

}  // extern "C"

namespace {

// A stream's id is its handle in the simulator, and 0 is the default stream of each device.
constexpr int kMaxDevices = 128;
thread_local StreamId current_streams[kMaxDevices];

template <class... Arguments>
long call(const char* service, Arguments... arguments) {
  if (!serve) return 0;  // Python is shutting down
  Request request{service, {(long)arguments...}, sizeof...(arguments)};
  const int gil = PyGILState_Ensure();
  void *type, *value, *traceback;  // a tensor may be freed while an exception is in flight
  PyErr_Fetch(&type, &value, &traceback);
  if (serve) serve(&request);
  PyErr_Restore(type, value, traceback);
  PyGILState_Release(gil);
  TORCH_CHECK(!request.error[0], request.error);
  return request.result;
}

template <class... Arguments>
long call_on(const Stream& stream, const char* service, Arguments... arguments) {
  return call(service, stream.device_index(), stream.id(), arguments...);
}

Device active_device() { return Device(kCUDA, *current_device()); }
Device with_index(Device device) { return device.has_index() ? device : active_device(); }

struct SimulatedGuard : impl::DeviceGuardImplInterface {
  DeviceType type() const override { return kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return device_count; }
  Device getDevice() const override { return active_device(); }
  void uncheckedSetDevice(Device device) const noexcept override {
    if (device.has_index()) *current_device() = device.index();
  }
  void setDevice(Device device) const override {
    TORCH_CHECK(device.index() < device_count, "invalid device ordinal");
    uncheckedSetDevice(device);
  }
  Device exchangeDevice(Device device) const override {
    const Device previous = getDevice();
    setDevice(device);
    return previous;
  }
  void synchronizeDevice(DeviceIndex index) const override {
    call("synchronize_device", with_index(Device(kCUDA, index)).index());
  }

  Stream getStream(Device device) const override {
    device = with_index(device);
    return Stream(Stream::UNSAFE, device, current_streams[device.index()]);
  }
  Stream getDefaultStream(Device device) const override {
    return Stream(Stream::DEFAULT, with_index(device));
  }
  Stream getNewStream(Device device, int /*priority*/) const override {
    device = with_index(device);
    return Stream(Stream::UNSAFE, device, call("create_stream", device.index()));
  }
  Stream exchangeStream(Stream stream) const override {
    const Stream previous = getStream(stream.device());
    current_streams[previous.device_index()] = stream.id();
    return previous;
  }
  void* getStreamNativeHandle(Stream stream) const override {
    return reinterpret_cast<void*>(stream.id());
  }
  // Not marked `override`, because torch 2.11 has no such method.
  bool isStreamCapturing(const Stream& stream) const { return call_on(stream, "is_capturing"); }
  bool queryStream(const Stream& stream) const override { return call_on(stream, "is_idle"); }
  void synchronizeStream(const Stream& stream) const override {
    call_on(stream, "synchronize_stream");
  }

  // torch creates an event when it is first recorded.
  void record(void** event, const Stream& stream, DeviceIndex, EventFlag) const override {
    if (!*event) *event = reinterpret_cast<void*>(call("create_event"));
    call_on(stream, "record_event", *event);
  }
  void block(void* event, const Stream& stream) const override {
    if (event) call_on(stream, "wait_for_event", event);
  }
  bool queryEvent(void* event) const override { return !event || call("event_is_done", event); }
  void synchronizeEvent(void* event) const override {
    if (event) call("synchronize_event", event);
  }
  void destroyEvent(void* event, DeviceIndex) const noexcept override {
    if (event) call("destroy_event", event);
  }
  double elapsedTime(void* start, void* end, DeviceIndex) const override {
    return call("elapsed_nanoseconds", start, end) / 1e6;
  }
};
C10_REGISTER_GUARD_IMPL(CUDA, SimulatedGuard);

struct SimulatedAllocator : Allocator {
  DataPtr allocate(size_t size) override {
    if (pool) return {pool, active_device()};
    const Stream stream = SimulatedGuard().getStream(active_device());
    void* const pointer = reinterpret_cast<void*>(call_on(stream, "allocate", size));
    return {pointer, pointer, [](void* freed) { call("free", freed); }, stream.device()};
  }
  void copy_data(void*, const void*, size_t) const override {
    TORCH_CHECK(false, "gpusim does not simulate copy-on-write storage");
  }
} allocator;

const DispatchKeySet kCudaKeys(DispatchKey::CUDA);

at::Tensor empty(IntArrayRef size, std::optional<ScalarType> dtype, std::optional<Layout>,
                 std::optional<Device> device, std::optional<bool> /*pinned*/,
                 std::optional<MemoryFormat> format) {
  const OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(size, &allocator, kCudaKeys, dtype_or_default(dtype), format);
}

at::Tensor empty_strided(IntArrayRef size, IntArrayRef stride, std::optional<ScalarType> dtype,
                         std::optional<Layout>, std::optional<Device> device,
                         std::optional<bool> /*pinned*/) {
  const OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(size, stride, &allocator, kCudaKeys,
                                           dtype_or_default(dtype));
}

// Autograd's zeros, which have a shape but no memory.
at::Tensor zero_tensor(IntArrayRef size, std::optional<ScalarType> dtype, std::optional<Layout>,
                       std::optional<Device> device, std::optional<bool> /*pinned*/) {
  const at::Tensor zero = at::detail::empty_generic(
      {0}, &allocator, kCudaKeys.add(DispatchKey::ZeroTensor), dtype_or_default(dtype), {});
  TensorImpl& tensor = *zero.unsafeGetTensorImpl();
  tensor.set_storage_keep_dtype(Storage({}, 0, DataPtr(nullptr, with_index(*device))));
  tensor.set_sizes_contiguous(size);
  zero.storage().set_nbytes(zero.nbytes());
  return zero;
}

}  // namespace

namespace at {

struct CUDAHooks : CUDAHooksInterface {
  CUDAHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  int getNumGPUs() const override { return device_count; }
  DeviceIndex deviceCount() const override { return device_count; }
  DeviceIndex getCurrentDevice() const override { return active_device().index(); }
  Device getDeviceFromPtr(void* data) const override {
    return {kCUDA, DeviceIndex(call("device_of", data))};
  }
  Generator getNewGenerator(DeviceIndex) const override { return detail::createCPUGenerator(); }
  Allocator* getPinnedMemoryAllocator() const override { return GetCPUAllocator(); }
  Allocator* getCUDADeviceAllocator() const override { return &allocator; }
};
REGISTER_CUDA_HOOKS(CUDAHooks)

}  // namespace at

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  SetAllocator(kCUDA, &allocator);
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("_efficientzerotensor", zero_tensor);
}
