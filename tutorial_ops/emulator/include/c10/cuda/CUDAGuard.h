// The emulator's one device is the CPU, so a guard has nothing to switch.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <optional>

namespace c10::cuda {
inline namespace emulated {

struct CUDAGuard {
  explicit CUDAGuard(DeviceIndex index) { set_index(index); }
  explicit CUDAGuard(Device device) { set_device(device); }
  CUDAGuard(const CUDAGuard&) = delete;

  void set_index(DeviceIndex index) { c10::cuda::set_device(index == -1 ? 0 : index); }
  void set_device(Device device) {
    TORCH_CHECK(device.is_cpu(), "This code was built for the CPU emulator and takes CPU tensors, ",
                "but was given one on ", device);
  }
  void reset_device(Device device) { set_device(device); }
  Device original_device() const { return kCPU; }
  Device current_device() const { return kCPU; }
};

struct OptionalCUDAGuard {
  OptionalCUDAGuard() = default;
  explicit OptionalCUDAGuard(std::optional<DeviceIndex> index) {
    if (index) set_index(*index);
  }
  explicit OptionalCUDAGuard(std::optional<Device> device) {
    if (device) set_device(*device);
  }
  OptionalCUDAGuard(const OptionalCUDAGuard&) = delete;

  void set_index(DeviceIndex index) { CUDAGuard guard(index); }
  void set_device(Device device) { CUDAGuard guard(device); }
  void reset_device(Device device) { set_device(device); }
  void reset() {}
};

struct CUDAStreamGuard {
  explicit CUDAStreamGuard(CUDAStream) {}
  CUDAStreamGuard(const CUDAStreamGuard&) = delete;

  void reset_stream(CUDAStream) {}
};

struct OptionalCUDAStreamGuard {
  explicit OptionalCUDAStreamGuard(std::optional<CUDAStream> = {}) {}
  OptionalCUDAStreamGuard(const OptionalCUDAStreamGuard&) = delete;

  void reset_stream(CUDAStream) {}
  void reset() {}
};

}  // namespace emulated
}  // namespace c10::cuda
