// The runtime's error codes, and where an error waits until the host asks for it.
#pragma once

#define EMULATOR_ERRORS(X)                                                         \
  X(cudaSuccess, 0, "no error")                                                    \
  X(cudaErrorInvalidValue, 1, "invalid argument")                                  \
  X(cudaErrorMemoryAllocation, 2, "out of memory")                                 \
  X(cudaErrorInitializationError, 3, "initialization error")                       \
  X(cudaErrorCudartUnloading, 4, "driver shutting down")                           \
  X(cudaErrorInvalidConfiguration, 9, "invalid configuration argument")            \
  X(cudaErrorInvalidPitchValue, 12, "invalid pitch argument")                      \
  X(cudaErrorInvalidSymbol, 13, "invalid device symbol")                           \
  X(cudaErrorInvalidDevicePointer, 17, "invalid device pointer")                   \
  X(cudaErrorInvalidMemcpyDirection, 21, "invalid copy direction for memcpy")      \
  X(cudaErrorInsufficientDriver, 35,                                               \
    "CUDA driver version is insufficient for CUDA runtime version")                \
  X(cudaErrorInvalidDeviceFunction, 98, "invalid device function")                 \
  X(cudaErrorNoDevice, 100, "no CUDA-capable device is detected")                  \
  X(cudaErrorInvalidDevice, 101, "invalid device ordinal")                         \
  X(cudaErrorNoKernelImageForDevice, 209,                                          \
    "no kernel image is available for execution on the device")                    \
  X(cudaErrorInvalidResourceHandle, 400, "invalid resource handle")                \
  X(cudaErrorNotReady, 600, "device not ready")                                    \
  X(cudaErrorIllegalAddress, 700, "an illegal memory access was encountered")      \
  X(cudaErrorLaunchOutOfResources, 701, "too many resources requested for launch") \
  X(cudaErrorAssert, 710, "device-side assert triggered")                          \
  X(cudaErrorHostMemoryAlreadyRegistered, 712,                                     \
    "part or all of the requested memory range is already mapped")                 \
  X(cudaErrorHostMemoryNotRegistered, 713,                                         \
    "pointer does not correspond to a registered memory region")                   \
  X(cudaErrorMisalignedAddress, 716, "misaligned address")                         \
  X(cudaErrorLaunchFailure, 719, "unspecified launch failure")                     \
  X(cudaErrorNotSupported, 801, "operation not supported")                         \
  X(cudaErrorUnknown, 999, "unknown error")

#define EMULATOR_ERROR_CODE(name, code, text) name = code,
#define EMULATOR_ERROR_NAME(name, code, text) error == name ? #name:
#define EMULATOR_ERROR_TEXT(name, code, text) error == name ? text:

enum cudaError { EMULATOR_ERRORS(EMULATOR_ERROR_CODE) };
using cudaError_t = cudaError;

inline const char* cudaGetErrorName(cudaError_t error) {
  return EMULATOR_ERRORS(EMULATOR_ERROR_NAME) "unrecognized error code";
}
inline const char* cudaGetErrorString(cudaError_t error) {
  return EMULATOR_ERRORS(EMULATOR_ERROR_TEXT) "unrecognized error code";
}

// Before a function that is never defined. The build fails only if a call of it is compiled, so an
// inline function or a template that nothing uses may have one.
#define EMULATOR_UNSUPPORTED(feature, name) \
  __attribute__((error("the CPU emulator does not support " feature " (" #name ")")))

// Each library has its own copy of such a variable.
#define EMULATOR_PER_LIBRARY __attribute__((visibility("hidden"))) inline

extern "C" __attribute__((visibility("default"))) cudaError_t* emulator_last_error();

namespace emulator {

// A kernel's fault. On a GPU it lasts as long as the process. Here it lasts until the host has been
// told of it and launches again, so that a notebook need not be restarted.
struct Failure {
  cudaError_t error;
  bool is_told;
};
EMULATOR_PER_LIBRARY Failure failure;

inline cudaError_t status(cudaError_t error) {
  return error ? *emulator_last_error() = error : cudaSuccess;
}
inline cudaError_t status(bool ok, cudaError_t error) { return ok ? cudaSuccess : status(error); }

// What a call that waits for the device returns.
inline cudaError_t wait() {
  failure.is_told = true;
  return failure.error;
}

}  // namespace emulator

inline cudaError_t cudaPeekAtLastError() {
  return emulator::wait() ? emulator::wait() : *emulator_last_error();
}

inline cudaError_t cudaGetLastError() {
  const cudaError_t error = cudaPeekAtLastError();
  *emulator_last_error() = cudaSuccess;
  return error;
}
