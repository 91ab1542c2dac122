// cuBLAS is not emulated. Programs often set it up and then use only kernels of their own, so its
// handles and settings work. A call that would compute something fails the build.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <library_types.h>
#include <stdint.h>

enum cublasStatus_t {
  CUBLAS_STATUS_SUCCESS = 0,
  CUBLAS_STATUS_NOT_INITIALIZED = 1,
  CUBLAS_STATUS_ALLOC_FAILED = 3,
  CUBLAS_STATUS_INVALID_VALUE = 7,
  CUBLAS_STATUS_ARCH_MISMATCH = 8,
  CUBLAS_STATUS_MAPPING_ERROR = 11,
  CUBLAS_STATUS_EXECUTION_FAILED = 13,
  CUBLAS_STATUS_INTERNAL_ERROR = 14,
  CUBLAS_STATUS_NOT_SUPPORTED = 15,
  CUBLAS_STATUS_LICENSE_ERROR = 16,
};
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C };
enum cublasPointerMode_t { CUBLAS_POINTER_MODE_HOST, CUBLAS_POINTER_MODE_DEVICE };
enum cublasGemmAlgo_t { CUBLAS_GEMM_DEFAULT = -1, CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99 };
enum cublasMath_t {
  CUBLAS_DEFAULT_MATH,
  CUBLAS_TENSOR_OP_MATH,
  CUBLAS_PEDANTIC_MATH,
  CUBLAS_TF32_TENSOR_OP_MATH,
};
enum cublasComputeType_t {
  CUBLAS_COMPUTE_16F,
  CUBLAS_COMPUTE_32F,
  CUBLAS_COMPUTE_32F_PEDANTIC,
  CUBLAS_COMPUTE_32F_FAST_16F,
  CUBLAS_COMPUTE_32F_FAST_16BF,
  CUBLAS_COMPUTE_32F_FAST_TF32,
  CUBLAS_COMPUTE_64F,
  CUBLAS_COMPUTE_32I,
};

struct cublasContext {};
using cublasHandle_t = cublasContext*;

inline cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  static cublasContext context;
  *handle = &context;
  return CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return handle ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}
inline const char* cublasGetStatusString(cublasStatus_t status) {
  return status ? "the library was not initialized" : "success";
}

#define EMULATOR_CUBLAS_SETTING(name, ...)                                 \
  inline cublasStatus_t name(cublasHandle_t handle, __VA_ARGS__) {         \
    return handle ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED; \
  }
EMULATOR_CUBLAS_SETTING(cublasSetMathMode, cublasMath_t)
EMULATOR_CUBLAS_SETTING(cublasSetPointerMode, cublasPointerMode_t)
EMULATOR_CUBLAS_SETTING(cublasSetStream, cudaStream_t)
EMULATOR_CUBLAS_SETTING(cublasSetWorkspace, void*, size_t)

#define EMULATOR_CUBLAS(name) \
  EMULATOR_UNSUPPORTED("cuBLAS", cublas##name) cublasStatus_t cublas##name(...);
#define EMULATOR_BLAS(name) \
  EMULATOR_CUBLAS(S##name) EMULATOR_CUBLAS(D##name) EMULATOR_CUBLAS(H##name)

// clang-format off
EMULATOR_BLAS(gemm) EMULATOR_BLAS(gemmBatched) EMULATOR_BLAS(gemmStridedBatched)
EMULATOR_BLAS(gemv) EMULATOR_BLAS(geam) EMULATOR_BLAS(ger) EMULATOR_BLAS(axpy) EMULATOR_BLAS(dot)
EMULATOR_BLAS(scal) EMULATOR_BLAS(nrm2) EMULATOR_BLAS(asum) EMULATOR_BLAS(copy)
EMULATOR_CUBLAS(GemmEx) EMULATOR_CUBLAS(GemmBatchedEx) EMULATOR_CUBLAS(GemmStridedBatchedEx)
EMULATOR_CUBLAS(SgemmEx) EMULATOR_CUBLAS(SetVector) EMULATOR_CUBLAS(GetVector)
EMULATOR_CUBLAS(SetMatrix) EMULATOR_CUBLAS(GetMatrix)
    // clang-format on
