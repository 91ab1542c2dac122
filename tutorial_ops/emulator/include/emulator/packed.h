// The intrinsics that treat a word as four bytes or two shorts, such as __vsubss4.
#pragma once

#include <limits>

namespace emulator {

// Each part of the result is the low bits of operation(x, y), or with `saturate` the nearest Part.
template <typename Part>
unsigned each_part(unsigned a, unsigned b, int (*operation)(int, int), bool saturate) {
  constexpr int kBits = 8 * sizeof(Part);
  constexpr int kLow = std::numeric_limits<Part>::min(), kHigh = std::numeric_limits<Part>::max();
  unsigned result = 0;
  for (int shift = 0; shift < 32; shift += kBits) {
    int value = operation(Part(a >> shift), Part(b >> shift));
    if (saturate) value = value < kLow ? kLow : value > kHigh ? kHigh : value;
    result |= (value & ((1u << kBits) - 1)) << shift;
  }
  return result;
}

}  // namespace emulator

// They are templates so that the compiler spends no time on those that are not used.
#define EMULATOR_PACKED_AS(name, Part, value, saturate)                                       \
  template <typename T = Part>                                                                \
  unsigned name(unsigned a, unsigned b) {                                                     \
    return emulator::each_part<T>(a, b, [](int x, int y) -> int { return value; }, saturate); \
  }
#define EMULATOR_PACKED(name, sign, value, saturate)           \
  EMULATOR_PACKED_AS(__v##name##4, sign char, value, saturate) \
  EMULATOR_PACKED_AS(__v##name##2, sign short, value, saturate)
#define EMULATOR_PACKED_EACH_SIGN(name, value)   \
  EMULATOR_PACKED(name##s, signed, value, false) \
  EMULATOR_PACKED(name##u, unsigned, value, false)
#define EMULATOR_PACKED_ARITHMETIC(name, value)  \
  EMULATOR_PACKED(name, unsigned, value, false)  \
  EMULATOR_PACKED(name##ss, signed, value, true) \
  EMULATOR_PACKED(name##us, unsigned, value, true)

EMULATOR_PACKED_ARITHMETIC(add, x + y)
EMULATOR_PACKED_ARITHMETIC(sub, x - y)
EMULATOR_PACKED_EACH_SIGN(max, x > y ? x : y)
EMULATOR_PACKED_EACH_SIGN(min, x < y ? x : y)
EMULATOR_PACKED_EACH_SIGN(absdiff, x > y ? x - y : y - x)
EMULATOR_PACKED_EACH_SIGN(cmplt, -(x < y))
EMULATOR_PACKED_EACH_SIGN(cmple, -(x <= y))
EMULATOR_PACKED_EACH_SIGN(cmpgt, -(x > y))
EMULATOR_PACKED_EACH_SIGN(cmpge, -(x >= y))
EMULATOR_PACKED(cmpeq, unsigned, -(x == y), false)
EMULATOR_PACKED(cmpne, unsigned, -(x != y), false)
