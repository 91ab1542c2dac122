// Runs a sanitized launch again, where one run cannot tell whether the kernel is right, or why not.
// Such a run prints nothing, and leaves no trace in memory.
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "state.h"

namespace emulator {
namespace {

// As large as the usual value and of the opposite sign, in every type.
constexpr uint64_t kOtherAbsent = 0x7777777777777777;

// The other contents of the __device__ variables that were written: before the run, or after it.
struct Chunk {
  char bytes[64];
  uint64_t written;
};
using Variables = std::unordered_map<uintptr_t, Chunk>;
Variables overwritten;
bool replaying, is_interrupted;

void exchange(Variables& variables) {
  for (auto& [number, chunk] : variables) {
    for (int i = 0; i < 64; ++i) {
      if (chunk.written >> i & 1)
        std::swap(chunk.bytes[i], reinterpret_cast<char*>(number * 64)[i]);
    }
  }
}

// A byte of a __device__ variable that is not as the first run left it, or 0.
uintptr_t changed_variable(const Variables& first_run, const Windows::Excuse& excuse) {
  Variables expected = overwritten;  // where only this run wrote, the first changed nothing
  for (const auto& [number, chunk] : first_run) {
    Chunk& merged = expected[number];
    merged.written |= chunk.written;
    for (int i = 0; i < 64; ++i) {
      if (chunk.written >> i & 1) merged.bytes[i] = chunk.bytes[i];
    }
  }
  for (const auto& [number, chunk] : expected) {
    for (int i = 0; i < 64; ++i) {
      const char* now = reinterpret_cast<const char*>(number * 64) + i;
      if (!(chunk.written >> i & 1) || *now == chunk.bytes[i]) continue;
      if (!excuse || !excuse(uintptr_t(now), chunk.bytes[i], *now)) return uintptr_t(now);
    }
  }
  return 0;
}

// A shuffle may read a lane that takes no part, so long as nothing comes of it.
void vary_absent_lanes(const Call& call, Windows& windows) {
  Fault report = absent_read;
  Plan varied;
  varied.absent_value = kOtherAbsent;
  const Outcome other = replay(call, windows, varied);
  if (other.fault.kind && !is_kind(other.fault, "out-of-bounds")) return;
  if (other.fault.address != fault.address || strcmp(other.fault.action, fault.action) != 0) {
    strcpy(report.place, "an index");
    fault = report;
  } else if (!fault.kind && other.first_difference) {
    report.address = other.first_difference;
    fault = report;
  }
}

// What one block learnt from another through an atomic, it may have learnt only by running later.
void vary_block_order(const Call& call, Windows& windows) {
  Plan reversed;
  reversed.backwards = true;
  const Outcome other = replay(call, windows, reversed);
  if (is_kind(other.fault, "race")) fault = other.fault;
}

}  // namespace

Plan plan;

void note_overwritten(Range memory, const char* before) {
  Uninterrupted guard;
  for (uintptr_t address = memory.start; address < memory.start + memory.size; ++address) {
    Chunk& chunk = overwritten[address / 64];
    if (!(chunk.written >> address % 64 & 1))
      chunk.bytes[address % 64] = before[address - memory.start];
    chunk.written |= uint64_t{1} << address % 64;
  }
}

Outcome replay(const Call& call, Windows& windows, Plan other, const Windows::Excuse& excuse) {
  if (is_interrupted) return {fault, 0, 0};
  const auto first_run =
      std::tuple(fault, absent_read, access_count, heard_from_another_block, signalling);
  const Windows::Contents tensors = windows.contents();
  Variables variables = std::exchange(overwritten, {});
  windows.undo();
  exchange(variables);

  Call untraced = call;
  untraced.trace = nullptr;
  current_call = &untraced;
  replaying = true;
  // Backwards, a block may wait for ever for one that is yet to run.
  if (other.max_accesses == INT64_MAX) other.max_accesses = limit_after(access_count);
  plan = other;
  call.launcher(call.configuration, call.arguments);
  plan = {};
  replaying = false;
  current_call = &call;

  is_interrupted = is_kind(fault, "interrupted");
  Outcome outcome{fault, windows.first_difference(tensors, excuse), access_count};
  if (!outcome.first_difference) outcome.first_difference = changed_variable(variables, excuse);
  std::tie(fault, absent_read, access_count, heard_from_another_block, signalling) = first_run;
  windows.restore(tensors);
  exchange(overwritten);
  exchange(variables);
  overwritten = std::move(variables);  // so that the next run also starts where the first did
  return outcome;
}

// A wrapped offset and unwritten memory can each lead to any other fault, so they come first.
void replay_if_in_doubt(const Call& call, Windows& windows) {
  is_interrupted = is_kind(fault, "interrupted");
  if (!find_overflow(call, windows)) vary_unwritten(call, windows);
  if (absent_read.kind && (!fault.kind || is_kind(fault, "out-of-bounds"))) {
    vary_absent_lanes(call, windows);
  } else if (heard_from_another_block && !fault.kind) {
    vary_block_order(call, windows);
  } else if (is_kind(fault, "race")) {
    try_with_fences(call, windows);
  }
  finish_unwritten();
  overwritten.clear();
}

}  // namespace emulator

// A compiler turns some calls of printf into the other two.
extern "C" int __wrap_printf(const char* format, ...) {
  if (emulator::replaying) return 0;
  va_list values;
  va_start(values, format);
  const int count = vprintf(format, values);
  va_end(values);
  return count;
}
extern "C" int __wrap_puts(const char* text) { return emulator::replaying ? 0 : puts(text); }
extern "C" int __wrap_putchar(int letter) { return emulator::replaying ? 0 : putchar(letter); }
