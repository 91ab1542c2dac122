// __nv_bfloat16 and __nv_bfloat162, in software.
#pragma once

#include <cuda_fp16.h>

namespace c10 {
struct BFloat16;
}

#define NARROW __nv_bfloat16
#define NARROW_PAIR __nv_bfloat162
#define NARROW_RAW __nv_bfloat16_raw
#define NARROW_PAIR_RAW __nv_bfloat162_raw
#define NARROW_OTHER __half
#define NARROW_DEFINE_FUSED EMULATOR_FROM_SM80
#define NARROW_TORCH c10::BFloat16
#define NARROW_FRACTION_BITS 7
#define NARROW_NAME(prefix, suffix) prefix##bfloat16##suffix
#ifndef __CUDA_NO_BFLOAT16_CONVERSIONS__
#define NARROW_CONVERSIONS
#endif
#ifndef __CUDA_NO_BFLOAT16_OPERATORS__
#define NARROW_OPERATORS
#endif
#ifndef __CUDA_NO_BFLOAT162_OPERATORS__
#define NARROW_PAIR_OPERATORS
#endif
#include <emulator/narrow_float.h>

inline __nv_bfloat162 __bfloat162bfloat162(__nv_bfloat16 a) { return {a, a}; }

using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0x0000)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3f80)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
#define CUDART_NEG_ZERO_BF16 __ushort_as_bfloat16(0x8000)
#define CUDART_MIN_DENORM_BF16 __ushort_as_bfloat16(0x0001)
#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define CUDART_NAN_BF16 __ushort_as_bfloat16(0x7fff)
