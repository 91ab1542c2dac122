// Finds results that depend on global memory which nothing has written.
//
// New memory is filled with a marker, so what still holds it is unwritten, whether a kernel,
// PyTorch or cudaMemcpy wrote the rest. To load it is no fault, since it may be padding. The kernel
// is given zeros in its place, and then runs again with other values. It passes if every run ends
// the same.
#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "state.h"

namespace emulator {
namespace {

// NaN in every floating-point type of 16 bits or more, and not one that arithmetic makes.
constexpr uint32_t kUnwritten = 0x7ff57fa5;

// Of a large allocation only the two ends are marked, so that the rest takes no time or memory.
constexpr size_t kMarkedAtEachEnd = 4 << 20;

// Large and of opposite signs, as integers and in every floating-point type, and then NaN.
constexpr unsigned char kFillers[] = {0x77, 0xf7, 0xff};

bool is_marking;  // not before a sanitized kernel has been loaded

// Of the present run.
int64_t unwritten_loads;
Fault last_filled_load;

// Of all the runs of one launch.
std::unordered_set<uintptr_t> replaced_words;   // each address over 4
std::unordered_set<uintptr_t> still_unwritten;  // bytes that were given a zero and kept it
bool loaded_only_unwritten_bytes;               // and not just a struct or a vector with padding

unsigned char unwritten_byte(uintptr_t address) { return kUnwritten >> 8 * (address % 4); }

void mark(char* start, size_t bytes) {
  unsigned char pattern[256];
  for (size_t i = 0; i < std::min(bytes, sizeof pattern); ++i) {
    pattern[i] = unwritten_byte(uintptr_t(start) + i);
  }
  for (size_t done = 0; done < bytes; done += sizeof pattern) {
    memcpy(start + done, pattern, std::min(sizeof pattern, bytes - done));
  }
}

bool holds_marker(const char* bytes, size_t count) {
  for (const char* byte = bytes; byte < bytes + count; ++byte) {
    if (static_cast<unsigned char>(*byte) != unwritten_byte(uintptr_t(byte))) return false;
  }
  return true;
}

// Data can equal two bytes of the marker by chance, so a neighbour has to hold it too.
bool is_unwritten_half(const Window& window, size_t offset) {
  if (!holds_marker(window.base + offset, 2)) return false;
  return window.size == 2 || (offset >= 2 && holds_marker(window.home + offset - 2, 4)) ||
         (offset + 4 <= window.size && holds_marker(window.home + offset, 4));
}

bool is_unwritten_word(const Window& window, uintptr_t address) {
  return Range{uintptr_t(window.base), window.size}.holds(address, 4) &&
         *reinterpret_cast<const uint32_t*>(address) == kUnwritten;
}

bool is_same(const Fault& a, const Fault& b) {
  if (!a.kind || !b.kind) return a.kind == b.kind;
  return a.address == b.address && strcmp(a.action, b.action) == 0 &&
         memcmp(&a.culprit.thread, &b.culprit.thread, sizeof(uint3)) == 0 &&
         memcmp(&a.culprit.block, &b.culprit.block, sizeof(uint3)) == 0;
}

}  // namespace

void reset_unwritten() { unwritten_loads = 0; }

void replace_unwritten(const Window& window, Range memory, Access access) {
  if (!current_call->finds_unwritten) return;
  const unsigned char filler = unwritten_loads < plan.filled_loads ? plan.filler : 0;
  size_t bytes = 0;
  auto replace = [&](Range part) {
    if (was_stored(part)) return;
    Uninterrupted guard;
    replaced_words.insert(part.start / 4);
    memset(reinterpret_cast<void*>(part.start), filler, part.size);
    bytes += part.size;
  };
  if (memory.size == 2) {
    if (is_unwritten_half(window, memory.start - uintptr_t(window.base))) replace(memory);
  } else if (memory.size > 1 || window.marked_bytes_are_unwritten) {
    for (uintptr_t word = memory.start / 4 * 4; word < memory.start + memory.size; word += 4) {
      if (is_unwritten_word(window, word)) replace({word, 4});
    }
  }
  if (!bytes) return;
  loaded_only_unwritten_bytes |= bytes >= memory.size;
  if (++unwritten_loads != plan.filled_loads) return;
  last_filled_load =
      at(blame("uninitialised",
               "%s {place}, which nothing has written%s, and the result depends on it. Memory from "
               "empty() or cudaMalloc holds whatever was left there. Make it with zeros(), or "
               "write each element before it is read",
               verb(access), bytes < memory.size ? " in full" : ""),
         memory);
}

// One stored byte in 256 equals the marker's, and would leave the word looking unwritten.
void unmark_around_byte(const Window& window, uintptr_t address) {
  const uintptr_t word = address / 4 * 4;
  if (is_unwritten_word(window, word)) memset(reinterpret_cast<void*>(word), 0xff, 4);
}

bool has_unwritten_word(const void* memory, size_t bytes) {
  const uint32_t *start = static_cast<const uint32_t*>(memory), *end = start + bytes / 4;
  return std::find(start, end, kUnwritten) != end;
}

void vary_unwritten(const Call& call, Windows& windows) {
  if (replaced_words.empty()) return;
  auto changes_outcome = [&](unsigned char filler, int64_t loads) {
    Plan other;
    other.filler = filler;
    other.filled_loads = loads;
    // What was loaded and left as it was, and padding that was copied along with its struct.
    auto is_unwritten = [&](uintptr_t address, unsigned char first, unsigned char second) {
      const unsigned char marker = unwritten_byte(address);
      if ((first != 0 && first != marker) || (second != filler && second != marker)) return false;
      if (loaded_only_unwritten_bytes && !replaced_words.count(address / 4)) return false;
      // Only the first filler can show that: 0 times NaN is the NaN again.
      if (filler == kFillers[0]) still_unwritten.insert(address);
      return first == marker || second == marker || still_unwritten.count(address);
    };
    const Outcome outcome = replay(call, windows, other, is_unwritten);
    return !is_same(outcome.fault, fault) || (!fault.kind && outcome.first_difference);
  };

  const auto filler = std::find_if(std::begin(kFillers), std::end(kFillers),
                                   [&](auto value) { return changes_outcome(value, INT64_MAX); });
  if (filler == std::end(kFillers)) return;
  if (!changes_outcome(*filler, 0)) {  // as it would for a kernel that stores the time
    // Earlier loads may be of padding, so search for the first that matters.
    Fault report{};
    for (int64_t harmless = 0, harmful = 0; harmless + 1 != harmful && harmless < INT32_MAX;) {
      const int64_t loads = harmful ? (harmless + harmful) / 2 : 2 * harmless + 1;
      const bool matters = changes_outcome(*filler, loads);
      (matters ? harmful : harmless) = loads;
      if (matters) report = last_filled_load;
    }
    if (report.kind) fault = report;
    if (report.kind) windows.undo();  // or the zeros would hide the fault from the next launch
  }
  still_unwritten.clear();
}

void finish_unwritten() {
  for (uintptr_t address : still_unwritten) {
    *reinterpret_cast<unsigned char*>(address) = unwritten_byte(address);
  }
  still_unwritten = {};
  replaced_words = {};
  loaded_only_unwritten_bytes = false;
}

extern "C" void emulator_start_marking() { is_marking = true; }

extern "C" void emulator_mark_unwritten(void* memory, size_t bytes) {
  if (!is_marking) return;
  char* start = static_cast<char*>(memory);
  if (bytes <= 2 * kMarkedAtEachEnd) return mark(start, bytes);
  mark(start, kMarkedAtEachEnd);
  mark(start + bytes - kMarkedAtEachEnd, kMarkedAtEachEnd);
}

}  // namespace emulator
