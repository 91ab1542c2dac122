// A 16-bit float with CUDA's conversions, operators and intrinsics.
//
// cuda_fp16.h and cuda_bf16.h each include this file, having said in the NARROW macros which type
// they want. Arithmetic is done in double and rounded once, which gives the correctly rounded
// result. The overloads are CUDA's own, so what nvcc finds ambiguous (`half * 2.0f`) is so here.
#include <emulator/atomics.h>
#include <emulator/intrinsics.h>
#include <emulator/rounding.h>
#include <emulator/warps.h>
#include <vector_types.h>

#define NARROW_FORMAT emulator::Format<NARROW_FRACTION_BITS>
#define NARROW_TO_FLOAT NARROW_NAME(__, 2float)
#define NARROW_ROUND NARROW_NAME(__double2, )

struct alignas(2) NARROW_RAW {
  unsigned short x;
};

struct alignas(2) NARROW {
  NARROW() = default;
  constexpr NARROW(const NARROW_RAW& raw) : bits_(raw.x) {}
  operator NARROW_RAW() const { return {bits_}; }

  // As in CUDA, a volatile one is read and written by way of its raw form.
  operator NARROW_RAW() const volatile { return {bits_}; }
  NARROW& operator=(const NARROW_RAW& raw) { return bits_ = raw.x, *this; }
  void operator=(const NARROW_RAW& raw) volatile { bits_ = raw.x; }

  template <typename T, std::enable_if_t<std::is_same_v<T, NARROW_OTHER>, int> = 0>
  explicit NARROW(const T& other)
      : bits_(NARROW_FORMAT::encode(emulator::Format<17 - NARROW_FRACTION_BITS>::decode(
            emulator::bit_cast<unsigned short>(other)))) {}

  // Under nvcc, PyTorch's headers add these two conversions to PyTorch's own type.
  template <typename T, std::enable_if_t<std::is_same_v<T, NARROW_TORCH>, int> = 0>
  NARROW(const T& value) : bits_(value.x) {}
  template <typename T, std::enable_if_t<std::is_same_v<T, NARROW_TORCH>, int> = 0>
  operator T() const {
    return T(bits_, T::from_bits());
  }

#ifdef NARROW_CONVERSIONS
#define NARROW_FROM(T) \
  NARROW(T value) : bits_(NARROW_FORMAT::encode(emulator::widen(value))) {}
#define NARROW_TO(T) \
  operator T() const { return emulator::to_integer<T>(float(*this), emulator::Rounding::rz); }
#define NARROW_INTEGER(T) NARROW_FROM(T) NARROW_FROM(unsigned T) NARROW_TO(T) NARROW_TO(unsigned T)
  NARROW_FROM(float)
  NARROW_FROM(double)
  NARROW_INTEGER(short)
  NARROW_INTEGER(int)
  NARROW_INTEGER(long)
  NARROW_INTEGER(long long)
  NARROW_TO(char)
  NARROW_TO(signed char)
  NARROW_TO(unsigned char)
  operator float() const { return NARROW_FORMAT::decode(bits_); }
  operator bool() const { return bits_ & 0x7fff; }
#undef NARROW_FROM
#undef NARROW_TO
#undef NARROW_INTEGER
#endif

 private:
  unsigned short bits_;
};

inline unsigned short NARROW_NAME(__, _as_ushort)(NARROW a) { return a.operator NARROW_RAW().x; }
inline short NARROW_NAME(__, _as_short)(NARROW a) { return a.operator NARROW_RAW().x; }
inline NARROW NARROW_NAME(__ushort_as_, )(unsigned short bits) { return NARROW_RAW{bits}; }
inline NARROW NARROW_NAME(__short_as_, )(short bits) { return NARROW_NAME(__ushort_as_, )(bits); }

inline float NARROW_TO_FLOAT(NARROW a) { return NARROW_FORMAT::decode(a.operator NARROW_RAW().x); }
inline NARROW NARROW_ROUND(double x) { return NARROW_RAW{NARROW_FORMAT::encode(x)}; }
inline NARROW NARROW_NAME(__float2, )(float x) { return NARROW_ROUND(x); }

#define NARROW_ROUND_FROM(mode, name, T)                                                    \
  inline NARROW NARROW_NAME(__##name##2, _##mode)(T x) {                                    \
    return NARROW_RAW{NARROW_FORMAT::encode(emulator::widen(x), emulator::Rounding::mode)}; \
  }
#define NARROW_INTEGER_CASTS(mode, name, T)                                       \
  NARROW_ROUND_FROM(mode, name, T)                                                \
  inline T NARROW_NAME(__, 2##name##_##mode)(NARROW a) {                          \
    return emulator::to_integer<T>(NARROW_TO_FLOAT(a), emulator::Rounding::mode); \
  }
EMULATOR_EACH_ROUNDING(NARROW_ROUND_FROM, float, float)
EMULATOR_EACH_ROUNDING(NARROW_INTEGER_CASTS, short, short)
EMULATOR_EACH_ROUNDING(NARROW_INTEGER_CASTS, ushort, unsigned short)
EMULATOR_EACH_ROUNDING(NARROW_INTEGER_CASTS, int, int)
EMULATOR_EACH_ROUNDING(NARROW_INTEGER_CASTS, uint, unsigned)
EMULATOR_EACH_ROUNDING(NARROW_INTEGER_CASTS, ll, long long)
EMULATOR_EACH_ROUNDING(NARROW_INTEGER_CASTS, ull, unsigned long long)
inline signed char NARROW_NAME(__, 2char_rz)(NARROW a) {
  return emulator::to_integer<signed char>(NARROW_TO_FLOAT(a), emulator::Rounding::rz);
}
inline unsigned char NARROW_NAME(__, 2uchar_rz)(NARROW a) {
  return emulator::to_integer<unsigned char>(NARROW_TO_FLOAT(a), emulator::Rounding::rz);
}
#undef NARROW_ROUND_FROM
#undef NARROW_INTEGER_CASTS

struct alignas(4) NARROW_PAIR_RAW {
  unsigned short x, y;
};

struct alignas(4) NARROW_PAIR {
  NARROW x, y;
  NARROW_PAIR() = default;
  constexpr NARROW_PAIR(const NARROW& x, const NARROW& y) : x(x), y(y) {}
  NARROW_PAIR(const NARROW_PAIR_RAW& raw) : x(NARROW_RAW{raw.x}), y(NARROW_RAW{raw.y}) {}
  operator NARROW_PAIR_RAW() const {
    return {x.operator NARROW_RAW().x, y.operator NARROW_RAW().x};
  }
};

namespace emulator {
template <>
inline constexpr bool takes_cache_hints<NARROW> = true;
template <>
inline constexpr bool takes_cache_hints<NARROW_PAIR> = true;
template <>
inline constexpr bool takes_cache_hints<NARROW_TORCH> = true;
}  // namespace emulator

inline NARROW_PAIR NARROW_NAME(make_, 2)(NARROW x, NARROW y) { return {x, y}; }
inline NARROW_PAIR NARROW_NAME(__halves2, 2)(NARROW x, NARROW y) { return {x, y}; }
inline NARROW NARROW_NAME(__low2, )(NARROW_PAIR a) { return a.x; }
inline NARROW NARROW_NAME(__high2, )(NARROW_PAIR a) { return a.y; }
inline NARROW_PAIR NARROW_NAME(__low2, 2)(NARROW_PAIR a) { return {a.x, a.x}; }
inline NARROW_PAIR NARROW_NAME(__high2, 2)(NARROW_PAIR a) { return {a.y, a.y}; }
inline NARROW_PAIR NARROW_NAME(__lows2, 2)(NARROW_PAIR a, NARROW_PAIR b) { return {a.x, b.x}; }
inline NARROW_PAIR NARROW_NAME(__highs2, 2)(NARROW_PAIR a, NARROW_PAIR b) { return {a.y, b.y}; }
inline float __low2float(NARROW_PAIR a) { return NARROW_TO_FLOAT(a.x); }
inline float __high2float(NARROW_PAIR a) { return NARROW_TO_FLOAT(a.y); }
inline NARROW_PAIR __lowhigh2highlow(NARROW_PAIR a) { return {a.y, a.x}; }
inline float2 NARROW_NAME(__, 22float2)(NARROW_PAIR a) { return {__low2float(a), __high2float(a)}; }
inline NARROW_PAIR NARROW_NAME(__floats2, 2_rn)(float x, float y) {
  return {NARROW_ROUND(x), NARROW_ROUND(y)};
}
inline NARROW_PAIR NARROW_NAME(__float2, 2_rn)(float x) {
  return {NARROW_ROUND(x), NARROW_ROUND(x)};
}
inline NARROW_PAIR NARROW_NAME(__float22, 2_rn)(float2 v) {
  return {NARROW_ROUND(v.x), NARROW_ROUND(v.y)};
}

// Each defines a function of one value, and the function that applies it to both of a pair.
#define NARROW_UNARY(name, pair_name, value) \
  inline NARROW name(NARROW a) {             \
    const double x = NARROW_TO_FLOAT(a);     \
    return NARROW_ROUND(value);              \
  }                                          \
  inline NARROW_PAIR pair_name(NARROW_PAIR a) { return {name(a.x), name(a.y)}; }
#define NARROW_BINARY(name, pair_name, value)                    \
  inline NARROW name(NARROW a, NARROW b) {                       \
    const double x = NARROW_TO_FLOAT(a), y = NARROW_TO_FLOAT(b); \
    return NARROW_ROUND(value);                                  \
  }                                                              \
  inline NARROW_PAIR pair_name(NARROW_PAIR a, NARROW_PAIR b) {   \
    return {name(a.x, b.x), name(a.y, b.y)};                     \
  }
#define NARROW_FUSED(name, pair_name, value)                                                    \
  NARROW_DEFINE_FUSED(NARROW name(NARROW a, NARROW b, NARROW c),                                \
                      const double x = emulator::odd_sum(                                       \
                          double(NARROW_TO_FLOAT(a)) * NARROW_TO_FLOAT(b), NARROW_TO_FLOAT(c)); \
                      return NARROW_ROUND(value);)                                              \
  NARROW_DEFINE_FUSED(NARROW_PAIR pair_name(NARROW_PAIR a, NARROW_PAIR b, NARROW_PAIR c),       \
                      return NARROW_PAIR(name(a.x, b.x, c.x), name(a.y, b.y, c.y));)
#define NARROW_ARITHMETIC(name, value)                  \
  NARROW_BINARY(__h##name, __h##name##2, value)         \
  NARROW_BINARY(__h##name##_rn, __h##name##2_rn, value) \
  NARROW_BINARY(__h##name##_sat, __h##name##2_sat, fmin(fmax(value, 0), 1))
#define NARROW_COMPARISON(name, op)                                                              \
  inline bool __h##name(NARROW a, NARROW b) { return NARROW_TO_FLOAT(a) op NARROW_TO_FLOAT(b); } \
  inline bool __h##name##u(NARROW a, NARROW b) {                                                 \
    return __hisnan(a) || __hisnan(b) || __h##name(a, b);                                        \
  }

NARROW_UNARY(__hneg, __hneg2, -x)
NARROW_UNARY(__habs, __habs2, fabs(x))
NARROW_UNARY(hsqrt, h2sqrt, sqrt(x))
NARROW_UNARY(hrsqrt, h2rsqrt, 1 / sqrt(x))
NARROW_UNARY(hrcp, h2rcp, 1 / x)
NARROW_UNARY(hexp, h2exp, exp(x))
NARROW_UNARY(hexp2, h2exp2, exp2(x))
NARROW_UNARY(hexp10, h2exp10, pow(10, x))
NARROW_UNARY(hlog, h2log, log(x))
NARROW_UNARY(hlog2, h2log2, log2(x))
NARROW_UNARY(hlog10, h2log10, log10(x))
NARROW_UNARY(hsin, h2sin, sin(x))
NARROW_UNARY(hcos, h2cos, cos(x))
NARROW_UNARY(htanh, h2tanh, tanh(x))
NARROW_UNARY(htanh_approx, h2tanh_approx, tanh(x))
NARROW_UNARY(hceil, h2ceil, ceil(x))
NARROW_UNARY(hfloor, h2floor, floor(x))
NARROW_UNARY(htrunc, h2trunc, trunc(x))
NARROW_UNARY(hrint, h2rint, nearbyint(x))
NARROW_ARITHMETIC(add, x + y)
NARROW_ARITHMETIC(sub, x - y)
NARROW_ARITHMETIC(mul, (x * y))
NARROW_BINARY(__hdiv, __h2div, x / y)
NARROW_BINARY(__hmax, __hmax2, x == y && signbit(x) ? y : x == y ? x : fmax(x, y))  // +0 > -0
NARROW_BINARY(__hmin, __hmin2, x == y && signbit(x) ? x : x == y ? y : fmin(x, y))
NARROW_BINARY(__hmax_nan, __hmax2_nan, isunordered(x, y) ? NAN : NARROW_TO_FLOAT(__hmax(a, b)))
NARROW_BINARY(__hmin_nan, __hmin2_nan, isunordered(x, y) ? NAN : NARROW_TO_FLOAT(__hmin(a, b)))
NARROW_FUSED(__hfma, __hfma2, x)
NARROW_FUSED(__hfma_sat, __hfma2_sat, fmin(fmax(x, 0), 1))
NARROW_FUSED(__hfma_relu, __hfma2_relu, x < 0 ? 0 : x)

inline bool __hisnan(NARROW a) { return isnan(NARROW_TO_FLOAT(a)); }
inline int __hisinf(NARROW a) {
  const float x = NARROW_TO_FLOAT(a);
  return (x == INFINITY) - (x == -INFINITY);
}

NARROW_COMPARISON(eq, ==)
NARROW_COMPARISON(lt, <)
NARROW_COMPARISON(le, <=)
NARROW_COMPARISON(gt, >)
NARROW_COMPARISON(ge, >=)
inline bool __hne(NARROW a, NARROW b) { return !__hequ(a, b); }
inline bool __hneu(NARROW a, NARROW b) { return !__heq(a, b); }

// A pair is compared three ways: into a pair of ones and zeros, into a mask, and as a whole.
#define NARROW_PAIR_COMPARISON(name)                                               \
  inline NARROW_PAIR __h##name##2(NARROW_PAIR a, NARROW_PAIR b) {                  \
    return {NARROW_ROUND(__h##name(a.x, b.x)), NARROW_ROUND(__h##name(a.y, b.y))}; \
  }                                                                                \
  inline unsigned __h##name##2_mask(NARROW_PAIR a, NARROW_PAIR b) {                \
    return __h##name(a.x, b.x) * 0xffffu | __h##name(a.y, b.y) * 0xffff0000u;      \
  }                                                                                \
  inline bool __hb##name##2(NARROW_PAIR a, NARROW_PAIR b) { return __h##name##2_mask(a, b) == ~0u; }
#define NARROW_PAIR_COMPARISONS(name) NARROW_PAIR_COMPARISON(name) NARROW_PAIR_COMPARISON(name##u)

NARROW_PAIR_COMPARISONS(eq)
NARROW_PAIR_COMPARISONS(ne)
NARROW_PAIR_COMPARISONS(lt)
NARROW_PAIR_COMPARISONS(le)
NARROW_PAIR_COMPARISONS(gt)
NARROW_PAIR_COMPARISONS(ge)
inline NARROW_PAIR __hisnan2(NARROW_PAIR a) { return __hneu2(a, a); }

inline NARROW atomicAdd(NARROW* address, NARROW value) {
  return emulator::atomic_update(address, [&](NARROW old) { return __hadd(old, value); });
}
inline NARROW_PAIR atomicAdd(NARROW_PAIR* address, NARROW_PAIR value) {
  return emulator::atomic_update(address, [&](NARROW_PAIR old) { return __hadd2(old, value); });
}

EMULATOR_SHUFFLES(NARROW)
EMULATOR_SHUFFLES(NARROW_PAIR)

#define NARROW_OPERATOR(T, op, function)                                  \
  inline T operator op(const T& a, const T& b) { return function(a, b); } \
  inline T& operator op## = (T & a, const T& b) { return a = function(a, b); }
#define NARROW_STEP(T, op, assign, one)                \
  inline T& operator op(T& a) { return a assign one; } \
  inline T operator op(T& a, int) {                    \
    const T old = a;                                   \
    op a;                                              \
    return old;                                        \
  }

#ifdef NARROW_OPERATORS
NARROW_OPERATOR(NARROW, +, __hadd)
NARROW_OPERATOR(NARROW, -, __hsub)
NARROW_OPERATOR(NARROW, *, __hmul)
NARROW_OPERATOR(NARROW, /, __hdiv)
inline NARROW operator+(const NARROW& a) { return a; }
inline NARROW operator-(const NARROW& a) { return __hneg(a); }
NARROW_STEP(NARROW, ++, +=, NARROW_ROUND(1))
NARROW_STEP(NARROW, --, -=, NARROW_ROUND(1))
inline bool operator==(const NARROW& a, const NARROW& b) { return __heq(a, b); }
inline bool operator!=(const NARROW& a, const NARROW& b) { return __hneu(a, b); }
inline bool operator<(const NARROW& a, const NARROW& b) { return __hlt(a, b); }
inline bool operator<=(const NARROW& a, const NARROW& b) { return __hle(a, b); }
inline bool operator>(const NARROW& a, const NARROW& b) { return __hgt(a, b); }
inline bool operator>=(const NARROW& a, const NARROW& b) { return __hge(a, b); }
#endif

#ifdef NARROW_PAIR_OPERATORS
NARROW_OPERATOR(NARROW_PAIR, +, __hadd2)
NARROW_OPERATOR(NARROW_PAIR, -, __hsub2)
NARROW_OPERATOR(NARROW_PAIR, *, __hmul2)
NARROW_OPERATOR(NARROW_PAIR, /, __h2div)
NARROW_STEP(NARROW_PAIR, ++, +=, NARROW_NAME(__float2, 2_rn)(1))
NARROW_STEP(NARROW_PAIR, --, -=, NARROW_NAME(__float2, 2_rn)(1))
inline NARROW_PAIR operator-(const NARROW_PAIR& a) { return __hneg2(a); }
inline NARROW_PAIR operator+(const NARROW_PAIR& a) { return a; }
inline bool operator==(const NARROW_PAIR& a, const NARROW_PAIR& b) { return __hbeq2(a, b); }
inline bool operator!=(const NARROW_PAIR& a, const NARROW_PAIR& b) { return __hbneu2(a, b); }
inline bool operator<(const NARROW_PAIR& a, const NARROW_PAIR& b) { return __hblt2(a, b); }
inline bool operator<=(const NARROW_PAIR& a, const NARROW_PAIR& b) { return __hble2(a, b); }
inline bool operator>(const NARROW_PAIR& a, const NARROW_PAIR& b) { return __hbgt2(a, b); }
inline bool operator>=(const NARROW_PAIR& a, const NARROW_PAIR& b) { return __hbge2(a, b); }
#endif

#undef NARROW
#undef NARROW_PAIR
#undef NARROW_RAW
#undef NARROW_PAIR_RAW
#undef NARROW_OTHER
#undef NARROW_DEFINE_FUSED
#undef NARROW_STEP
#undef NARROW_TORCH
#undef NARROW_FRACTION_BITS
#undef NARROW_NAME
#undef NARROW_CONVERSIONS
#undef NARROW_OPERATORS
#undef NARROW_PAIR_OPERATORS
#undef NARROW_FORMAT
#undef NARROW_TO_FLOAT
#undef NARROW_ROUND
#undef NARROW_UNARY
#undef NARROW_BINARY
#undef NARROW_FUSED
#undef NARROW_ARITHMETIC
#undef NARROW_COMPARISON
#undef NARROW_PAIR_COMPARISON
#undef NARROW_PAIR_COMPARISONS
#undef NARROW_OPERATOR
