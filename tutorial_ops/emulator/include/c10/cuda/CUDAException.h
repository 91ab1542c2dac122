#pragma once

#include <c10/util/Exception.h>
#include <cuda_runtime.h>

#define C10_CUDA_CHECK(expression)                                   \
  do {                                                               \
    const cudaError_t emulator_error = (expression);                 \
    if (emulator_error != cudaSuccess) cudaGetLastError();           \
    TORCH_CHECK(emulator_error == cudaSuccess,                       \
                "CUDA error: ", cudaGetErrorString(emulator_error)); \
  } while (false)

#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())

#define C10_CUDA_CHECK_WARN(expression)                                 \
  do {                                                                  \
    if (const cudaError_t emulator_error = (expression)) {              \
      cudaGetLastError();                                               \
      TORCH_WARN("CUDA warning: ", cudaGetErrorString(emulator_error)); \
    }                                                                   \
  } while (false)

#define C10_CUDA_ERROR_HANDLED(expression) expression
#define C10_CUDA_CLEAR_ERROR() void(cudaGetLastError())
#define C10_CUDA_IGNORE_ERROR(expression) void((expression) != cudaSuccess && cudaGetLastError())
