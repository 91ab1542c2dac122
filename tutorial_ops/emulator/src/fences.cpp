// Tells a missing fence from other races. The launch runs again, in both orders of the blocks, as
// if each signal had __threadfence() before it. If that leaves no race, the fence was all it
// lacked.
#include <cstdio>
#include <cstring>
#include <unordered_set>

#include "state.h"

namespace emulator {
namespace {

// The first run stopped at the race, so it says little about the length of a whole one.
constexpr int64_t kMaxAccesses = 100'000'000;

std::unordered_set<uintptr_t> polled;  // what an empty `while` loop waited on

}  // namespace

Signalling signalling;

void reset_fences() {
  signalling = {};
  polled.clear();
}

void note_polled(Range memory) {
  Uninterrupted guard;
  signalling.about_to_poll = false;
  polled.insert(memory.start);
}

bool is_racing(Site site) {
  const uint64_t place = hash_of(calls_of(site));
  return place == plan.racing_places[0] || place == plan.racing_places[1];
}

void try_with_fences(const Call& call, Windows& windows) {
  const Signalling seen = signalling;
  const bool on_flag = polled.count(fault.address);
  const bool between_blocks = memcmp(&fault.culprit.block, &fault.other.block, sizeof(uint3)) != 0;
  // Within a block, threads always run in one order, so an atomic may come first only by luck.
  if (!on_flag && !(between_blocks && (seen.atomics || !polled.empty()))) return;

  Plan fenced;
  fenced.adds_fences = true;
  fenced.races_on_flag = on_flag;
  fenced.racing_places[0] = hash_of(fault.culprit.calls);
  fenced.racing_places[1] = hash_of(fault.other.calls);
  fenced.max_accesses = kMaxAccesses;
  const Outcome forwards = replay(call, windows, fenced);
  if (forwards.fault.kind) return;
  fenced.backwards = true;
  fenced.max_accesses = limit_after(forwards.accesses);
  if (is_kind(replay(call, windows, fenced).fault, "race")) return;

  const char* cause =
      on_flag ? ", with no __threadfence() before this flag is set. Without one, the flag can be "
                "seen sooner than the data that it announces. Call __threadfence() after writing "
                "the data, and right before setting the flag"
              : ", with no __threadfence() in between. An atomic or a flag puts the two in order, "
                "but without a fence it can be seen sooner than what came before it. Call "
                "__threadfence() after the earlier access, and before that atomic or flag";
  const char* in_vain = seen.device_fences  ? ". The kernel has a fence, but not there"
                        : seen.block_fences ? ". __threadfence_block() does not reach other blocks"
                                            : "";
  if (!between_blocks && !seen.device_fences) in_vain = "";
  char* end = strpbrk(strstr(fault.action, "{other}"), ",.");
  snprintf(end, std::end(fault.action) - end, "%s%s", cause, in_vain);
}

}  // namespace emulator
