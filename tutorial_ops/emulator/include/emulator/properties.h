// What the host can ask of the device and set on it. The limits are a T4's.
#pragma once

#include <emulator/errors.h>
#include <emulator/memory.h>
#include <stddef.h>

#define CUDART_VERSION 12080

namespace emulator {
constexpr size_t kMaxSharedBytes = 48 << 10, kMaxSharedBytesOnRequest = 64 << 10;
}

// The type and name of the member of cudaDeviceProp, its attribute, and its value.
#define EMULATOR_PROPERTIES(X)                                                      \
  X(int, major, ComputeCapabilityMajor, 7)                                          \
  X(int, minor, ComputeCapabilityMinor, 5)                                          \
  X(int, multiProcessorCount, MultiProcessorCount, 40)                              \
  X(int, warpSize, WarpSize, 32)                                                    \
  X(int, maxThreadsPerBlock, MaxThreadsPerBlock, 1024)                              \
  X(int, maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor, 1024)            \
  X(int, maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor, 16)                \
  X(int, regsPerBlock, MaxRegistersPerBlock, 65536)                                 \
  X(int, regsPerMultiprocessor, MaxRegistersPerMultiprocessor, 65536)               \
  X(size_t, sharedMemPerBlock, MaxSharedMemoryPerBlock, emulator::kMaxSharedBytes)  \
  X(size_t, sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin,                   \
    emulator::kMaxSharedBytesOnRequest)                                             \
  X(size_t, sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor, 64 << 10) \
  X(size_t, reservedSharedMemPerBlock, ReservedSharedMemoryPerBlock, 0)             \
  X(size_t, totalConstMem, TotalConstantMemory, 64 << 10)                           \
  X(size_t, memPitch, MaxPitch, 0x7fffffff)                                         \
  X(size_t, textureAlignment, TextureAlignment, 512)                                \
  X(int, l2CacheSize, L2CacheSize, 4 << 20)                                         \
  X(int, clockRate, ClockRate, 1590000)                                             \
  X(int, memoryClockRate, MemoryClockRate, 5001000)                                 \
  X(int, memoryBusWidth, GlobalMemoryBusWidth, 256)                                 \
  X(int, asyncEngineCount, AsyncEngineCount, 3)                                     \
  X(int, deviceOverlap, GpuOverlap, 1)                                              \
  X(int, concurrentKernels, ConcurrentKernels, 1)                                   \
  X(int, canMapHostMemory, CanMapHostMemory, 1)                                     \
  X(int, unifiedAddressing, UnifiedAddressing, 1)                                   \
  X(int, managedMemory, ManagedMemory, 1)                                           \
  X(int, concurrentManagedAccess, ConcurrentManagedAccess, 1)                       \
  X(int, ECCEnabled, EccEnabled, 1)                                                 \
  X(int, integrated, Integrated, 0)                                                 \
  X(int, computeMode, ComputeMode, 0)                                               \
  X(int, kernelExecTimeoutEnabled, KernelExecTimeout, 0)                            \
  X(int, pciBusID, PciBusId, 0)                                                     \
  X(int, pciDeviceID, PciDeviceId, 0)                                               \
  X(int, pciDomainID, PciDomainId, 0)                                               \
  X(int, cooperativeLaunch, CooperativeLaunch, 0) /* a T4 has this, but it is not emulated */
#define EMULATOR_MEMBER(Type, member, attribute, value) Type member;
#define EMULATOR_ATTRIBUTE(Type, member, attribute, value) cudaDevAttr##attribute,
#define EMULATOR_VALUE(Type, member, attribute, value) value,

struct cudaDeviceProp {
  char name[256];
  size_t totalGlobalMem;
  EMULATOR_PROPERTIES(EMULATOR_MEMBER)
  int maxThreadsDim[3], maxGridSize[3];
};

enum cudaDeviceAttr {
  EMULATOR_PROPERTIES(EMULATOR_ATTRIBUTE) cudaDevAttrMaxBlockDimX,
  cudaDevAttrMaxBlockDimY,
  cudaDevAttrMaxBlockDimZ,
  cudaDevAttrMaxGridDimX,
  cudaDevAttrMaxGridDimY,
  cudaDevAttrMaxGridDimZ,
};

#define EMULATOR_VALUES EMULATOR_PROPERTIES(EMULATOR_VALUE) 1024, 1024, 64, 0x7fffffff, 65535, 65535

namespace emulator {
constexpr cudaDeviceProp kDevice{"CPU emulator (posing as a T4)", kDeviceBytes, EMULATOR_VALUES};
constexpr int kAttributes[] = {EMULATOR_VALUES};
}  // namespace emulator

inline cudaError_t cudaSetDevice(int device) {
  return emulator::status(device == 0, cudaErrorInvalidDevice);
}

namespace emulator {

template <typename T>
cudaError_t answer(T* result, const T& value, int device = 0) {
  if (result && device == 0) *result = value;
  return result ? cudaSetDevice(device) : status(cudaErrorInvalidValue);
}

}  // namespace emulator

inline cudaError_t cudaGetDevice(int* device) { return emulator::answer(device, 0); }
inline cudaError_t cudaGetDeviceCount(int* count) { return emulator::answer(count, 1); }
inline cudaError_t cudaRuntimeGetVersion(int* to) { return emulator::answer(to, CUDART_VERSION); }
inline cudaError_t cudaDriverGetVersion(int* to) { return cudaRuntimeGetVersion(to); }
inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return emulator::answer(properties, emulator::kDevice, device);
}
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  if (unsigned(attribute) > cudaDevAttrMaxGridDimZ) return emulator::status(cudaErrorInvalidValue);
  return emulator::answer(value, emulator::kAttributes[attribute], device);
}

inline cudaError_t cudaDeviceReset() {
  emulator::failure = {};
  return *emulator_last_error() = cudaSuccess;
}

// Settings that change only a GPU's speed, or the size of a buffer that the emulator has no need
// of.
enum cudaFuncCache {
  cudaFuncCachePreferNone,
  cudaFuncCachePreferShared,
  cudaFuncCachePreferL1,
  cudaFuncCachePreferEqual,
};
enum cudaLimit { cudaLimitStackSize, cudaLimitPrintfFifoSize, cudaLimitMallocHeapSize };
enum { cudaDeviceScheduleAuto, cudaDeviceScheduleSpin, cudaDeviceScheduleYield };
enum { cudaDeviceScheduleBlockingSync = 4, cudaDeviceMapHost = 8 };

inline cudaError_t cudaSetDeviceFlags(unsigned) { return cudaSuccess; }
inline cudaError_t cudaDeviceSetLimit(cudaLimit, size_t) { return cudaSuccess; }
inline cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache) { return cudaSuccess; }
template <typename Kernel>
cudaError_t cudaFuncSetCacheConfig(Kernel*, cudaFuncCache) {
  return cudaSuccess;
}

enum cudaFuncAttribute {
  cudaFuncAttributeMaxDynamicSharedMemorySize = 8,
  cudaFuncAttributePreferredSharedMemoryCarveout = 9,
};
enum cudaSharedCarveout {
  cudaSharedmemCarveoutDefault = -1,
  cudaSharedmemCarveoutMaxL1 = 0,
  cudaSharedmemCarveoutMaxShared = 100,
};

namespace emulator {

// Whether any kernel of the library may have over 48 KB, for a launch whose kernel is not known.
EMULATOR_PER_LIBRARY bool has_raised_shared_limit = false;
// The least __launch_bounds__ among the library's kernels.
EMULATOR_PER_LIBRARY int least_launch_bound = kDevice.maxThreadsPerBlock;

}  // namespace emulator

extern "C" __attribute__((visibility("default"))) void emulator_limit_dynamic_shared(
    const void* kernel, size_t bytes);

template <typename Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) {
    return emulator::status(value >= -1 && value <= 100, cudaErrorInvalidValue);
  }
  if (size_t(value) > emulator::kMaxSharedBytesOnRequest) {
    return emulator::status(cudaErrorInvalidValue);
  }
  emulator::has_raised_shared_limit = true;
  emulator_limit_dynamic_shared((const void*)kernel, value);
  return cudaSuccess;
}

// Only nvcc knows a kernel's registers and static shared memory, so these two leave them out.
template <typename Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel, int threads,
                                                          size_t shared_bytes) {
  constexpr const cudaDeviceProp& device = emulator::kDevice;
  if (threads < 1) return emulator::status(cudaErrorInvalidValue);
  int most = device.maxThreadsPerMultiProcessor / ((threads + 31) / 32 * 32);
  if (most > device.maxBlocksPerMultiProcessor) most = device.maxBlocksPerMultiProcessor;
  const size_t taken = (shared_bytes + 255) / 256 * 256;
  if (most * taken > device.sharedMemPerMultiprocessor) {
    most = device.sharedMemPerMultiprocessor / taken;
  }
  return emulator::answer(blocks, most);
}

template <typename Kernel>
cudaError_t cudaOccupancyMaxPotentialBlockSize(int* grid, int* block, Kernel kernel,
                                               size_t shared_bytes = 0, int limit = 0) {
  if (!grid || !block) return emulator::status(cudaErrorInvalidValue);
  if (limit < 1 || limit > emulator::least_launch_bound) limit = emulator::least_launch_bound;
  *grid = *block = 0;
  for (int threads = limit, best = 0, blocks; threads > 0; threads = (threads - 1) / 32 * 32) {
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, shared_bytes);
    if (blocks * threads <= best) continue;
    best = blocks * threads;
    *grid = blocks * emulator::kDevice.multiProcessorCount;
    *block = threads;
  }
  return cudaSuccess;
}
