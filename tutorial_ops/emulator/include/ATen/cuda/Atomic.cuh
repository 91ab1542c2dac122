// PyTorch's atomics for every dtype. Each is one step here, where PyTorch's own loop on the word
// round a small value would look like an overrun to the sanitizer.
#pragma once

#include <ATen/NumericUtils.h>
#include <c10/util/complex.h>
#include <cuda.h>
#include <emulator/atomics.h>

namespace emulator {

// As on a GPU, only these types give back the old value.
template <bool returns, typename T, typename Update>
auto aten_atomic(T* address, Update update, bool conditional = false) {
  [[maybe_unused]] const T old = atomic_update(address, update, conditional);
  if constexpr (returns) return old;
}

}  // namespace emulator

#define EMULATOR_ATEN_ATOMIC(name, T, returns, result, conditional) \
  inline auto name(T* address, T value) {                           \
    return emulator::aten_atomic<returns>(                          \
        address, [&](T old) -> T { return result; }, conditional);  \
  }
#define EMULATOR_ATEN_ATOMICS(T, add_returns, others_return)                 \
  EMULATOR_ATEN_ATOMIC(gpuAtomicAdd, T, add_returns, old + value, false)     \
  EMULATOR_ATEN_ATOMIC(gpuAtomicAddNoReturn, T, false, old + value, false)   \
  EMULATOR_ATEN_ATOMIC(gpuAtomicMul, T, others_return, (old * value), false) \
  EMULATOR_ATEN_ATOMIC(gpuAtomicMax, T, others_return,                       \
                       at::_isnan(value) || value > old ? value : old, true) \
  EMULATOR_ATEN_ATOMIC(gpuAtomicMin, T, others_return,                       \
                       at::_isnan(value) || value < old ? value : old, true)
#define EMULATOR_ATEN_ADD(T) \
  inline auto atomicAdd(T* address, T value) { return gpuAtomicAdd(address, value); }

EMULATOR_ATEN_ATOMICS(uint8_t, false, false)
EMULATOR_ATEN_ATOMICS(int8_t, false, false)
EMULATOR_ATEN_ATOMICS(int16_t, false, false)
EMULATOR_ATEN_ATOMICS(int32_t, true, false)
EMULATOR_ATEN_ATOMICS(int64_t, false, false)
EMULATOR_ATEN_ATOMICS(at::Half, true, true)
EMULATOR_ATEN_ATOMICS(at::BFloat16, true, true)
EMULATOR_ATEN_ATOMICS(float, true, true)
EMULATOR_ATEN_ATOMICS(double, true, true)
EMULATOR_ATEN_ATOMIC(gpuAtomicAdd, bool, false, old || value, false)
EMULATOR_ATEN_ATOMIC(gpuAtomicAddNoReturn, bool, false, old || value, false)
EMULATOR_ATEN_ADD(bool)
EMULATOR_ATEN_ADD(uint8_t)
EMULATOR_ATEN_ADD(int8_t)
EMULATOR_ATEN_ADD(int16_t)
EMULATOR_ATEN_ADD(int64_t)
EMULATOR_ATEN_ADD(at::Half)
EMULATOR_ATEN_ADD(at::BFloat16)

template <typename T>
void gpuAtomicAdd(c10::complex<T>* address, c10::complex<T> value) {
  gpuAtomicAdd(&address->real_, value.real_);
  gpuAtomicAdd(&address->imag_, value.imag_);
}

template <typename T>
void gpuAtomicAddNoReturn(c10::complex<T>* address, c10::complex<T> value) {
  gpuAtomicAdd(address, value);
}
