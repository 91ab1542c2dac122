// PyTorch's header, which is empty unless nvcc reads it.
#pragma once

#include <c10/macros/Macros.h>
#include <c10/util/Exception.h>

#ifdef EMULATOR_CUDACC
#define __CUDACC__
#define __CUDA_ARCH__ EMULATOR_CUDA_ARCH
#include_next <c10/cuda/CUDAMathCompat.h>
#undef __CUDA_ARCH__
#undef __CUDACC__
#endif
