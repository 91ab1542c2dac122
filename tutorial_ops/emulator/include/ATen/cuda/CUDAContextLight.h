// The device's properties, which are a T4's.
#pragma once

#include <c10/cuda/CUDAFunctions.h>

namespace at::cuda {
inline namespace emulated_context {

inline int64_t getNumGPUs() { return 1; }
inline bool is_available() { return true; }
inline int warp_size() { return 32; }

inline cudaDeviceProp* getDeviceProperties(c10::DeviceIndex device) {
  static cudaDeviceProp properties;
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, device == -1 ? 0 : device));
  return &properties;
}

inline cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(0); }

}  // namespace emulated_context
}  // namespace at::cuda
