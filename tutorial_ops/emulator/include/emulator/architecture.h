// The GPU that the source is built for: a T4, unless the build's flags name another.
#pragma once

#ifndef EMULATOR_CUDA_ARCH
#define EMULATOR_CUDA_ARCH 750
#endif

#define EMULATOR_NOT_ON_T4                                                                     \
  "nvcc refuses this for the T4, which the emulator poses as. To build for a newer GPU, pass " \
  "extra_cuda_cflags=['-arch=sm_80']"

// These define a function. nvcc has one of the second kind only for newer GPUs.
#define EMULATOR_ON_ANY_GPU(signature, ...) \
  inline signature { __VA_ARGS__ }
#if EMULATOR_CUDA_ARCH >= 800
#define EMULATOR_FROM_SM80 EMULATOR_ON_ANY_GPU
#elif __has_attribute(unavailable)
#define EMULATOR_FROM_SM80(signature, ...) \
  __attribute__((unavailable(EMULATOR_NOT_ON_T4))) signature;
#else  // g++ 11
#define EMULATOR_FROM_SM80(signature, ...) __attribute__((error(EMULATOR_NOT_ON_T4))) signature;
#endif
