// Barriers, and the operations that the lanes of a warp do together.
#pragma once

#include <emulator/architecture.h>

namespace emulator {

using uint64_t = __UINT64_TYPE__;  // nvcc does not include <stdint.h>, so nor may these headers

enum class WarpOperation {
  sync,
  shuffle,
  up,
  down,
  butterfly,
  vote,
  load_matrix,
  store_matrix,
  mma
};

struct BarrierVotes {
  int in_favour, cast;
};

}  // namespace emulator

#pragma GCC visibility push(default)
extern "C" {
emulator::BarrierVotes emulator_barrier(bool vote);
emulator::uint64_t emulator_collective(emulator::WarpOperation operation, unsigned mask,
                                       emulator::uint64_t value, int operand, int width);
unsigned emulator_converged(int place);
void emulator_spin(int patience);
}
#pragma GCC visibility pop

inline void __syncthreads() { emulator_barrier(false); }
inline int __syncthreads_count(int predicate) { return emulator_barrier(predicate).in_favour; }
inline int __syncthreads_or(int predicate) { return __syncthreads_count(predicate) != 0; }
inline int __syncthreads_and(int predicate) { return __syncthreads_count(!predicate) == 0; }

inline void __syncwarp(unsigned mask = ~0u) {
  emulator_collective(emulator::WarpOperation::sync, mask, 0, 0, 32);
}
#define __activemask() emulator_converged(__COUNTER__)
inline void __nanosleep(unsigned) { emulator_spin(1); }

inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return emulator_collective(emulator::WarpOperation::vote, mask, predicate != 0, 0, 32);
}
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return !__any_sync(mask, !predicate); }
inline int __uni_sync(unsigned mask, int predicate) {
  const unsigned ballot = __ballot_sync(mask, predicate);
  return ballot == __ballot_sync(mask, 1) || ballot == 0;
}

namespace emulator {

template <typename T>
union Word {
  uint64_t bits;
  T value;
};

template <typename T>
T shuffle(WarpOperation operation, unsigned mask, T value, int operand, int width) {
  Word<T> word{0};
  word.value = value;
  word.bits = emulator_collective(operation, mask, word.bits, operand, width);
  return word.value;
}

// Calls visit(lane, its value) for each lane that takes part.
template <typename T, typename Visit>
void each_lane(unsigned mask, T value, Visit visit) {
  for (unsigned rest = __ballot_sync(mask, 1); rest; rest &= rest - 1) {
    const int lane = __builtin_ctz(rest);
    visit(lane, shuffle(WarpOperation::shuffle, mask, value, lane, 32));
  }
}

template <typename T>
unsigned match(unsigned mask, T value) {
  Word<T> own{0};
  own.value = value;
  unsigned lanes = 0;
  each_lane(mask, own.bits,
            [&](int lane, uint64_t bits) { lanes |= unsigned(bits == own.bits) << lane; });
  return lanes;
}

}  // namespace emulator

// For exactly the types that CUDA has them for, so a struct is refused and a short is promoted.
#define EMULATOR_SHUFFLE(name, operation, T, Operand)                                          \
  inline T name(unsigned mask, T value, Operand operand, int width = 32) {                     \
    return emulator::shuffle(emulator::WarpOperation::operation, mask, value, operand, width); \
  }
#define EMULATOR_SHUFFLES(T)                            \
  EMULATOR_SHUFFLE(__shfl_sync, shuffle, T, int)        \
  EMULATOR_SHUFFLE(__shfl_up_sync, up, T, unsigned)     \
  EMULATOR_SHUFFLE(__shfl_down_sync, down, T, unsigned) \
  EMULATOR_SHUFFLE(__shfl_xor_sync, butterfly, T, int)
#define EMULATOR_COLLECTIVES(T)                                        \
  EMULATOR_SHUFFLES(T)                                                 \
  inline unsigned __match_any_sync(unsigned mask, T value) {           \
    return emulator::match(mask, value);                               \
  }                                                                    \
  inline unsigned __match_all_sync(unsigned mask, T value, int* all) { \
    const unsigned same = emulator::match(mask, value);                \
    *all = same == __ballot_sync(mask, 1);                             \
    return *all ? mask : 0;                                            \
  }

EMULATOR_COLLECTIVES(int)
EMULATOR_COLLECTIVES(unsigned)
EMULATOR_COLLECTIVES(long)
EMULATOR_COLLECTIVES(unsigned long)
EMULATOR_COLLECTIVES(long long)
EMULATOR_COLLECTIVES(unsigned long long)
EMULATOR_COLLECTIVES(float)
EMULATOR_COLLECTIVES(double)

#define EMULATOR_REDUCTION(name, T, start, step)                                            \
  EMULATOR_FROM_SM80(T name(unsigned mask, T value), T total = start;                       \
                     emulator::each_lane(mask, value, [&](int, T other) { total = step; }); \
                     return total;)
#define EMULATOR_ARITHMETIC_REDUCTIONS(T)                                        \
  EMULATOR_REDUCTION(__reduce_add_sync, T, 0, total + other)                     \
  EMULATOR_REDUCTION(__reduce_min_sync, T, value, other < total ? other : total) \
  EMULATOR_REDUCTION(__reduce_max_sync, T, value, other > total ? other : total)

EMULATOR_ARITHMETIC_REDUCTIONS(int)
EMULATOR_ARITHMETIC_REDUCTIONS(unsigned)
EMULATOR_REDUCTION(__reduce_and_sync, unsigned, value, (total & other))
EMULATOR_REDUCTION(__reduce_or_sync, unsigned, value, total | other)
EMULATOR_REDUCTION(__reduce_xor_sync, unsigned, 0, total ^ other)
