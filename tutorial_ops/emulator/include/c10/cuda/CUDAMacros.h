// PyTorch's header, without a file that only its CUDA builds have.
#pragma once

#ifndef C10_CUDA_NO_CMAKE_CONFIGURE_FILE
#define C10_CUDA_NO_CMAKE_CONFIGURE_FILE
#endif
#include_next <c10/cuda/CUDAMacros.h>
