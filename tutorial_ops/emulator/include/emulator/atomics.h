// Atomic operations, for exactly the types that CUDA has them for: atomicAdd(int64_t*) is an error.
#pragma once

#include <string.h>

#pragma GCC visibility push(default)
extern "C" {
void emulator_begin_atomic(const void* address, size_t size, bool conditional, bool device_wide);
void emulator_end_atomic(bool changed);
void emulator_fence(bool device_wide);
}
#pragma GCC visibility pop

inline void __threadfence() { emulator_fence(true); }
inline void __threadfence_block() { emulator_fence(false); }
inline void __threadfence_system() { emulator_fence(true); }

namespace emulator {

// Every atomic is this one step, during which no other thread runs. A `conditional` one tests
// the old value itself, so a stale look at that value beforehand does no harm.
template <typename T, typename Update>
T atomic_update(T* address, Update update, bool conditional = false, bool device_wide = true) {
  emulator_begin_atomic(address, sizeof(T), conditional, device_wide);
  const T old = *address, updated = update(old);
  *address = updated;
  emulator_end_atomic(memcmp(&old, &updated, sizeof(T)) != 0);
  return old;
}

}  // namespace emulator

#define EMULATOR_EACH_SCOPE(define, name, ...)                             \
  define(name, true, __VA_ARGS__) define(name##_block, false, __VA_ARGS__) \
      define(name##_system, true, __VA_ARGS__)
#define EMULATOR_UPDATE(name, device_wide, T, result, conditional)              \
  inline T name(T* address, T value) {                                          \
    return emulator::atomic_update(                                             \
        address, [&](T old) -> T { return result; }, conditional, device_wide); \
  }
#define EMULATOR_SWAP(name, device_wide, T)                           \
  inline T name(T* address, T expected, T value) {                    \
    auto swap = [&](T old) { return old == expected ? value : old; }; \
    return emulator::atomic_update(address, swap, true, device_wide); \
  }
#define EMULATOR_ATOMIC(name, T, result) \
  EMULATOR_EACH_SCOPE(EMULATOR_UPDATE, name, T, result, false)
#define EMULATOR_COMPARE_AND_SWAP(T) EMULATOR_EACH_SCOPE(EMULATOR_SWAP, atomicCAS, T)
#define EMULATOR_ORDER_ATOMICS(T)                                                     \
  EMULATOR_EACH_SCOPE(EMULATOR_UPDATE, atomicMin, T, value < old ? value : old, true) \
  EMULATOR_EACH_SCOPE(EMULATOR_UPDATE, atomicMax, T, value > old ? value : old, true) \
  EMULATOR_ATOMIC(atomicAnd, T, old& value)                                           \
  EMULATOR_ATOMIC(atomicOr, T, old | value)                                           \
  EMULATOR_ATOMIC(atomicXor, T, old ^ value)
#define EMULATOR_INTEGER_ATOMICS(T)          \
  EMULATOR_ATOMIC(atomicAdd, T, old + value) \
  EMULATOR_ATOMIC(atomicExch, T, value)      \
  EMULATOR_ORDER_ATOMICS(T)                  \
  EMULATOR_COMPARE_AND_SWAP(T)

EMULATOR_INTEGER_ATOMICS(int)
EMULATOR_INTEGER_ATOMICS(unsigned)
EMULATOR_INTEGER_ATOMICS(unsigned long long)
EMULATOR_ORDER_ATOMICS(long long)
EMULATOR_SWAP(atomicCAS, true, unsigned short)
EMULATOR_ATOMIC(atomicAdd, float, old + value)
EMULATOR_ATOMIC(atomicAdd, double, old + value)
EMULATOR_ATOMIC(atomicExch, float, value)
EMULATOR_ATOMIC(atomicSub, int, old - value)
EMULATOR_ATOMIC(atomicSub, unsigned, old - value)
EMULATOR_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
EMULATOR_ATOMIC(atomicDec, unsigned, old == 0 || old > value ? value : old - 1)
