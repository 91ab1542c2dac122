// Casts, bit operations, explicitly rounded arithmetic and cache hints.
#pragma once

#include <emulator/rounding.h>
#include <fenv.h>
#include <vector_types.h>

inline int __float_as_int(float x) { return emulator::bit_cast<int>(x); }
inline unsigned __float_as_uint(float x) { return emulator::bit_cast<unsigned>(x); }
inline float __int_as_float(int x) { return emulator::bit_cast<float>(x); }
inline float __uint_as_float(unsigned x) { return emulator::bit_cast<float>(x); }
inline long long __double_as_longlong(double x) { return emulator::bit_cast<long long>(x); }
inline double __longlong_as_double(long long x) { return emulator::bit_cast<double>(x); }

#define EMULATOR_INTEGER_CASTS(mode, name, T)                                \
  inline T __float2##name##_##mode(float x) {                                \
    return emulator::to_integer<T>(x, emulator::Rounding::mode);             \
  }                                                                          \
  inline T __double2##name##_##mode(double x) {                              \
    return emulator::to_integer<T>(x, emulator::Rounding::mode);             \
  }                                                                          \
  inline float __##name##2float_##mode(T x) {                                \
    return emulator::to_float(emulator::widen(x), emulator::Rounding::mode); \
  }
#define EMULATOR_NARROWING(mode, name) \
  inline float name##_##mode(double x) { return emulator::to_float(x, emulator::Rounding::mode); }

EMULATOR_EACH_ROUNDING(EMULATOR_INTEGER_CASTS, int, int)
EMULATOR_EACH_ROUNDING(EMULATOR_INTEGER_CASTS, uint, unsigned)
EMULATOR_EACH_ROUNDING(EMULATOR_INTEGER_CASTS, ll, long long)
EMULATOR_EACH_ROUNDING(EMULATOR_INTEGER_CASTS, ull, unsigned long long)
EMULATOR_EACH_ROUNDING(EMULATOR_NARROWING, __double2float)

inline double __int2double_rn(int x) { return x; }
inline double __uint2double_rn(unsigned x) { return x; }
inline double __ll2double_rn(long long x) { return x; }
inline double __ull2double_rn(unsigned long long x) { return x; }

#define EMULATOR_ARITHMETIC(prefix, T)                \
  inline T prefix##add_rn(T x, T y) { return x + y; } \
  inline T prefix##sub_rn(T x, T y) { return x - y; } \
  inline T prefix##mul_rn(T x, T y) { return x * y; } \
  inline T prefix##div_rn(T x, T y) { return x / y; } \
  inline T prefix##rcp_rn(T x) { return 1 / x; }      \
  inline T prefix##sqrt_rn(T x) { return sqrt(x); }

EMULATOR_ARITHMETIC(__f, float)
EMULATOR_ARITHMETIC(__d, double)

inline float __frsqrt_rn(float x) { return 1 / sqrt(double(x)); }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline float __fmaf_ieee_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline double __fma_rn(double x, double y, double z) { return fma(x, y, z); }

namespace emulator {

// Being volatile, the operands are read and the result is stored while the direction is in force.
template <typename T, typename Operation>
T rounded(int direction, Operation operation, volatile T x, volatile T y = 0, volatile T z = 0) {
  fesetround(direction);
  const volatile T result = operation(x, y, z);
  fesetround(FE_TONEAREST);
  return result;
}

}  // namespace emulator

// They are templates so that the compiler spends no time on those that are not used.
#define EMULATOR_DIRECTED(name, parameters, Real, direction, value, ...)                      \
  template <typename T = Real>                                                                \
  T name parameters {                                                                         \
    return emulator::rounded<T>(direction, [](T x, T y, T z) { return value; }, __VA_ARGS__); \
  }
#define EMULATOR_DIRECTED_ARITHMETIC(prefix, fused, R, mode, direction)          \
  EMULATOR_DIRECTED(prefix##add_##mode, (R a, R b), R, direction, x + y, a, b)   \
  EMULATOR_DIRECTED(prefix##sub_##mode, (R a, R b), R, direction, x - y, a, b)   \
  EMULATOR_DIRECTED(prefix##mul_##mode, (R a, R b), R, direction, (x * y), a, b) \
  EMULATOR_DIRECTED(prefix##div_##mode, (R a, R b), R, direction, x / y, a, b)   \
  EMULATOR_DIRECTED(prefix##rcp_##mode, (R a), R, direction, 1 / x, a)           \
  EMULATOR_DIRECTED(prefix##sqrt_##mode, (R a), R, direction, sqrt(x), a)        \
  EMULATOR_DIRECTED(fused##_##mode, (R a, R b, R c), R, direction, fma(x, y, z), a, b, c)
#define EMULATOR_DIRECTION(mode, direction)                         \
  EMULATOR_DIRECTED_ARITHMETIC(__f, __fmaf, float, mode, direction) \
  EMULATOR_DIRECTED_ARITHMETIC(__d, __fma, double, mode, direction)

EMULATOR_DIRECTION(rz, FE_TOWARDZERO)
EMULATOR_DIRECTION(ru, FE_UPWARD)
EMULATOR_DIRECTION(rd, FE_DOWNWARD)

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }

inline unsigned long long __brevll(unsigned long long x) {
  unsigned long long reversed = 0;
  for (int bit = 0; bit < 64; ++bit) reversed = reversed << 1 | (x >> bit & 1);
  return reversed;
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }

inline int __mulhi(int x, int y) { return static_cast<long long>(x) * y >> 32; }
inline unsigned __umulhi(unsigned x, unsigned y) {
  return static_cast<unsigned long long>(x) * y >> 32;
}
inline long long __mul64hi(long long x, long long y) { return static_cast<__int128>(x) * y >> 64; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
  return static_cast<unsigned __int128>(x) * y >> 64;
}
inline unsigned __umul24(unsigned x, unsigned y) { return (x & 0xffffff) * (y & 0xffffff); }
inline int __mul24(int x, int y) { return (x << 8 >> 8) * (y << 8 >> 8); }

inline int __hadd(int x, int y) { return (0ll + x + y) >> 1; }
inline int __rhadd(int x, int y) { return (1ll + x + y) >> 1; }
inline unsigned __uhadd(unsigned x, unsigned y) { return (0ull + x + y) >> 1; }
inline unsigned __urhadd(unsigned x, unsigned y) { return (1ull + x + y) >> 1; }
inline unsigned __sad(int x, int y, unsigned z) { return (x > y ? x - y : y - x) + z; }
inline unsigned __usad(unsigned x, unsigned y, unsigned z) { return (x > y ? x - y : y - x) + z; }

inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }

namespace emulator {
inline unsigned long long joined(unsigned high, unsigned low) { return 1ull * high << 32 | low; }
}  // namespace emulator

inline double __hiloint2double(int high, int low) {
  return __longlong_as_double(emulator::joined(high, low));
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return emulator::joined(high, low) << (shift & 31) >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return emulator::joined(high, low) >> (shift & 31);
}
inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return shift < 32 ? __funnelshift_l(low, high, shift) : low;
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
  return shift < 32 ? __funnelshift_r(low, high, shift) : high;
}
inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selector) {
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) {
    result |= (emulator::joined(y, x) >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  }
  return result;
}

#define EMULATOR_BYTE_PRODUCTS(T, Bytes)                                          \
  inline T __dp4a(Bytes a, Bytes b, T c) {                                        \
    return c + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;                     \
  }                                                                               \
  inline T __dp4a(T a, T b, T c) {                                                \
    return __dp4a(emulator::bit_cast<Bytes>(a), emulator::bit_cast<Bytes>(b), c); \
  }

EMULATOR_BYTE_PRODUCTS(int, char4)
EMULATOR_BYTE_PRODUCTS(unsigned, uchar4)

namespace emulator {

template <typename T, typename... Candidates>
constexpr bool is_among = (std::is_same_v<T, Candidates> || ...);

// The types that CUDA has these loads and stores for. narrow_float.h adds its own.
template <typename T>
inline constexpr bool takes_cache_hints =
    (std::is_arithmetic_v<T> && !std::is_volatile_v<T> && !is_among<T, bool, long double>) ||
    is_among<T, char2, char4, uchar2, uchar4, short2, short4, ushort2, ushort4, int2, int4, uint2,
             uint4, longlong2, ulonglong2, float2, float4, double2>;

}  // namespace emulator

#define EMULATOR_LOAD(name)                                                        \
  template <typename T, std::enable_if_t<emulator::takes_cache_hints<T>, int> = 0> \
  T name(const T* address) {                                                       \
    return *address;                                                               \
  }
#define EMULATOR_STORE(name)                                                       \
  template <typename T, std::enable_if_t<emulator::takes_cache_hints<T>, int> = 0> \
  void name(T* address, std::common_type_t<T> value) {                             \
    *address = value;                                                              \
  }

EMULATOR_LOAD(__ldg)
EMULATOR_LOAD(__ldca)
EMULATOR_LOAD(__ldcg)
EMULATOR_LOAD(__ldcs)
EMULATOR_LOAD(__ldcv)
EMULATOR_LOAD(__ldlu)
EMULATOR_STORE(__stcg)
EMULATOR_STORE(__stcs)
EMULATOR_STORE(__stwb)
EMULATOR_STORE(__stwt)

[[noreturn]] inline void __trap() { __builtin_trap(); }
inline void __brkpt() { __builtin_trap(); }

#ifndef __clang__
inline void __builtin_assume(bool) {}
#endif
