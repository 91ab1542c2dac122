// __half and __half2, in software.
#pragma once

namespace c10 {
struct Half;
}
struct __nv_bfloat16;

#define NARROW __half
#define NARROW_PAIR __half2
#define NARROW_RAW __half_raw
#define NARROW_PAIR_RAW __half2_raw
#define NARROW_OTHER __nv_bfloat16
#define NARROW_DEFINE_FUSED EMULATOR_ON_ANY_GPU
#define NARROW_TORCH c10::Half
#define NARROW_FRACTION_BITS 10
#define NARROW_NAME(prefix, suffix) prefix##half##suffix
#ifndef __CUDA_NO_HALF_CONVERSIONS__
#define NARROW_CONVERSIONS
#endif
#ifndef __CUDA_NO_HALF_OPERATORS__
#define NARROW_OPERATORS
#endif
#ifndef __CUDA_NO_HALF2_OPERATORS__
#define NARROW_PAIR_OPERATORS
#endif
#include <emulator/narrow_float.h>

inline __half2 __half2half2(__half a) { return {a, a}; }

using half = __half;
using half2 = __half2;
using nv_half = __half;
using nv_half2 = __half2;

#define CUDART_ZERO_FP16 __ushort_as_half(0x0000)
#define CUDART_ONE_FP16 __ushort_as_half(0x3c00)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define CUDART_NEG_ZERO_FP16 __ushort_as_half(0x8000)
#define CUDART_MIN_DENORM_FP16 __ushort_as_half(0x0001)
#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
#define CUDART_NAN_FP16 __ushort_as_half(0x7fff)
