// The 8-bit floats E4M3 and E5M2, in software. They only convert: CUDA has no arithmetic for them.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

using __nv_fp8_storage_t = unsigned char;
using __nv_fp8x2_storage_t = unsigned short;
using __nv_fp8x4_storage_t = unsigned;
enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

inline __nv_fp8_storage_t __nv_cvt_double_to_fp8(double x, __nv_saturation_t saturation,
                                                 __nv_fp8_interpretation_t format) {
  if (x != x) return 0x7f;
  const bool is_e4m3 = format == __NV_E4M3;
  const int fraction = is_e4m3 ? 3 : 2, least = is_e4m3 ? -6 : -14, largest = is_e4m3 ? 0x7e : 0x7b;
  const double size = fmin(fabs(x), 0x1p20);
  const int exponent = size < ldexp(1, least) ? least : ilogb(size);
  // The leading bit, and any carry out of it, add themselves to the exponent.
  int bits = ((exponent - least) << fraction) + int(nearbyint(ldexp(size, fraction - exponent)));
  // The pattern after the largest is NaN in E4M3, and infinity in E5M2.
  if (bits > largest) bits = largest + (saturation == __NV_NOSAT);
  return (signbit(x) ? 0x80 : 0) | bits;
}

inline __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t x, __nv_fp8_interpretation_t format) {
  const int size = x & 0x7f, sign = x >> 7 << 15;
  if (size > (format == __NV_E4M3 ? 0x7e : 0x7c)) return {0x7fff};
  if (format == __NV_E5M2) return {static_cast<unsigned short>(x << 8)};
  // In a half's places, the bits stand for a number that is 256 times too small.
  return __float2half(256 * __half2float(__ushort_as_half(sign | size << 7)));
}

#define EMULATOR_TO_FP8(name, T, pair_name, Pair, widen)                        \
  inline __nv_fp8x2_storage_t __nv_cvt_##pair_name##_to_fp8x2(                  \
      Pair v, __nv_saturation_t saturation, __nv_fp8_interpretation_t format) { \
    return __nv_cvt_double_to_fp8(widen(T{v.x}), saturation, format) |          \
           __nv_cvt_double_to_fp8(widen(T{v.y}), saturation, format) << 8;      \
  }
#define EMULATOR_ONE_TO_FP8(name, T, pair_name, Pair, widen)                             \
  EMULATOR_TO_FP8(name, T, pair_name, Pair, widen)                                       \
  inline __nv_fp8_storage_t __nv_cvt_##name##_to_fp8(T x, __nv_saturation_t saturation,  \
                                                     __nv_fp8_interpretation_t format) { \
    return __nv_cvt_double_to_fp8(widen(x), saturation, format);                         \
  }

EMULATOR_TO_FP8(double, double, double2, double2, double)
EMULATOR_ONE_TO_FP8(float, float, float2, float2, double)
EMULATOR_ONE_TO_FP8(halfraw, __half_raw, halfraw2, __half2_raw, __half2float)
EMULATOR_ONE_TO_FP8(bfloat16raw, __nv_bfloat16_raw, bfloat16raw2, __nv_bfloat162_raw,
                    __bfloat162float)

inline __half2_raw __nv_cvt_fp8x2_to_halfraw2(__nv_fp8x2_storage_t v,
                                              __nv_fp8_interpretation_t format) {
  return {__nv_cvt_fp8_to_halfraw(v & 0xff, format).x, __nv_cvt_fp8_to_halfraw(v >> 8, format).x};
}

namespace emulator {

template <typename T>
double as_double(T x) {
  if constexpr (std::is_same_v<T, __half>) {
    return __half2float(x);
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return __bfloat162float(x);
  } else {
    return static_cast<double>(x);
  }
}

template <__nv_fp8_interpretation_t format>
struct Fp8 {
  __nv_fp8_storage_t __x;
  Fp8() = default;
  template <typename T>
  explicit Fp8(T x) : __x(__nv_cvt_double_to_fp8(as_double(x), __NV_SATFINITE, format)) {}
  explicit operator __half() const { return __nv_cvt_fp8_to_halfraw(__x, format); }
  explicit operator __nv_bfloat16() const { return __float2bfloat16(float(*this)); }
  template <typename T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  explicit operator T() const {
    const float x = __half2float(__nv_cvt_fp8_to_halfraw(__x, format));
    if constexpr (std::is_floating_point_v<T> || std::is_same_v<T, bool>) {
      return T(x);
    } else {
      return to_integer<T>(x, Rounding::rz);
    }
  }
};

template <__nv_fp8_interpretation_t format>
struct Fp8x2 {
  __nv_fp8x2_storage_t __x;
  Fp8x2() = default;
  template <typename Pair, typename = decltype(Pair::y)>
  explicit Fp8x2(Pair v) : __x(Fp8<format>(v.x).__x | Fp8<format>(v.y).__x << 8) {}
  explicit operator __half2() const { return __nv_cvt_fp8x2_to_halfraw2(__x, format); }
  explicit operator float2() const { return __half22float2(operator __half2()); }
};

template <__nv_fp8_interpretation_t format>
struct Fp8x4 {
  __nv_fp8x4_storage_t __x;
  Fp8x4() = default;
  template <typename Pair>
  explicit Fp8x4(Pair low, Pair high)
      : __x(Fp8x2<format>(low).__x | unsigned(Fp8x2<format>(high).__x) << 16) {}
  template <typename Four, typename = decltype(Four::w)>
  explicit Fp8x4(Four v) : Fp8x4(double2{v.x, v.y}, double2{v.z, v.w}) {}
  explicit operator float4() const {
    const float2 low = __half22float2(__nv_cvt_fp8x2_to_halfraw2(__x & 0xffff, format));
    const float2 high = __half22float2(__nv_cvt_fp8x2_to_halfraw2(__x >> 16, format));
    return {low.x, low.y, high.x, high.y};
  }
};

}  // namespace emulator

#define EMULATOR_FP8(name, Base)                   \
  struct name##_e4m3 : emulator::Base<__NV_E4M3> { \
    using Base::Base;                              \
  };                                               \
  struct name##_e5m2 : emulator::Base<__NV_E5M2> { \
    using Base::Base;                              \
  };

EMULATOR_FP8(__nv_fp8, Fp8)
EMULATOR_FP8(__nv_fp8x2, Fp8x2)
EMULATOR_FP8(__nv_fp8x4, Fp8x4)
