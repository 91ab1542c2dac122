// What nvcc provides to a .cu file without an #include. printf and assert are not among it.
#pragma once

#include <emulator/atomics.h>
#include <emulator/intrinsics.h>
#include <emulator/launch.h>
#include <emulator/maths.h>
#include <emulator/packed.h>
#include <emulator/shared.h>
#include <emulator/warps.h>
#include <limits.h>
#include <time.h>

#include <new>

// translate() renames nvcc's own macros to these. The emulator poses as a T4.
#define EMULATOR_CUDACC 1
#define EMULATOR_NVCC 1
#define EMULATOR_CUDACC_VER_MAJOR 12
#define EMULATOR_CUDACC_VER_MINOR 8

// translate() turns an `asm` statement into a call of the first. The second is of use only there.
EMULATOR_UNSUPPORTED("inline PTX", asm) void emulator_inline_ptx();
EMULATOR_UNSUPPORTED("inline PTX", __cvta_generic_to_shared)
size_t __cvta_generic_to_shared(const void*);

#define EMULATOR_PRAGMA(text) _Pragma(#text)
#define EMULATOR_REFUSE(reason) EMULATOR_PRAGMA(GCC error reason)
#if __cplusplus > 201703L  // which makes the algorithms constexpr, so that a kernel can call them
#define EMULATOR_REFUSE_BEFORE_CXX20(reason)
#else
#define EMULATOR_REFUSE_BEFORE_CXX20(reason) EMULATOR_REFUSE(reason)
#endif

#ifdef __CUDACC_EXTENDED_LAMBDA__
#define EMULATOR_DEVICE_LAMBDA
#else
#define EMULATOR_DEVICE_LAMBDA \
  EMULATOR_REFUSE("a __device__ lambda needs extra_cuda_cflags=['--extended-lambda']")
#endif

// nvcc takes `dim3 grid{n, n}` of an int, with at most a warning.
#pragma GCC diagnostic ignored "-Wnarrowing"

// These go round a device function. nvcc allows a variable-length array only in host code.
#define EMULATOR_BEGIN_DEVICE_CODE \
  _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic error \"-Wvla\"")
#define EMULATOR_END_DEVICE_CODE _Pragma("GCC diagnostic pop")

// Makes g++ report the store of `*p = ...` although it has just checked p for a load.
#ifdef __SANITIZE_ADDRESS__
namespace emulator {
template <typename T>
constexpr T&& afresh(T&& pointer) {
  return static_cast<T&&>(pointer);
}
}  // namespace emulator
#define EMULATOR_AFRESH(pointer) ::emulator::afresh(pointer)
#else
#define EMULATOR_AFRESH(pointer) pointer
#endif

namespace emulator {

// translate() puts the left side of `1u << n` in one of these.
template <typename T>
struct Shiftable {
  T value;
  static constexpr unsigned kBits = 8 * sizeof(T);
  constexpr T operator<<(unsigned n) const { return n < kBits ? value << n : 0; }
  constexpr T operator>>(unsigned n) const { return n < kBits ? value >> n : value < 0 ? -1 : 0; }
};

template <typename T>
constexpr auto shiftable(T value) {
  if constexpr (std::is_integral_v<T>) {
    return Shiftable<decltype(+value)>{value};
  } else {
    return value;
  }
}

}  // namespace emulator

static const uint3& threadIdx = emulator_position.thread;
static const uint3& blockIdx = emulator_position.block;
static const dim3& blockDim = emulator_position.block_size;
static const dim3& gridDim = emulator_position.grid_size;

// Not a constant expression, since it is not one for nvcc.
namespace emulator {
inline int warp_size = 32;
}
static const int& warpSize = emulator::warp_size;
