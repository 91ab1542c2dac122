// What PyTorch's headers bring in only when nvcc reads them.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace at {

template <typename T>
struct RestrictPtrTraits {
  using PtrType = T*;  // translate() says why __restrict__ is dropped
};

}  // namespace at

constexpr unsigned CUDA_MAX_THREADS_PER_SM = 1024, CUDA_MAX_THREADS_PER_BLOCK = 1024;

#define C10_MAX_THREADS_PER_BLOCK(threads) ((threads) > 1024 ? 256 : (threads))
#define C10_MIN_BLOCKS_PER_SM(threads, blocks) (blocks)
#define C10_LAUNCH_BOUNDS_0
#define C10_LAUNCH_BOUNDS_1(threads)
#define C10_LAUNCH_BOUNDS_2(threads, blocks)
