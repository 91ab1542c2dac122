// A launch ends before it returns, so every stream is the default one.
#pragma once

#include <c10/cuda/CUDAFunctions.h>

namespace c10::cuda {
inline namespace emulated {

class CUDAStream {
 public:
  cudaStream_t stream() const { return nullptr; }
  operator cudaStream_t() const { return stream(); }
  Device device() const { return kCPU; }
  DeviceIndex device_index() const { return 0; }
  int64_t id() const { return 0; }
  bool query() const { return true; }
  void synchronize() const { stream_synchronize(stream()); }
};

inline CUDAStream getCurrentCUDAStream(DeviceIndex = -1) { return {}; }
inline CUDAStream getDefaultCUDAStream(DeviceIndex = -1) { return {}; }
inline CUDAStream getStreamFromPool(int /*priority*/ = 0, DeviceIndex = -1) { return {}; }
inline CUDAStream getStreamFromExternal(cudaStream_t, DeviceIndex) { return {}; }
inline void setCurrentCUDAStream(CUDAStream) {}

}  // namespace emulated
}  // namespace c10::cuda
