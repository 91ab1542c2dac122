// Which accesses CUDA's rules put in order. Two that nothing orders can happen either way round on
// a GPU, whatever order they had here.
//
// A clock ticks at each synchronisation, and an access remembers the time. It is before the running
// thread's next access if it is that thread's own, if it is older than the block's last barrier or
// than the two lanes' last meeting, or if a fence published it and an atomic has since said so.
#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "state.h"

namespace emulator {

bool heard_from_another_block;

namespace {

using Time = uint32_t;
using LaneTimes = Time[kLanes];

Time now, block_start, barrier_time;

// For each thread, the time before which each lane's reads, and its writes, are behind it.
LaneTimes reads_seen[kMaxThreads], writes_seen[kMaxThreads];

// What fences have published: to the block by thread, and to the grid by block and thread.
constexpr int kWholeBlock = kMaxThreads;
Time published_in_block[kMaxThreads];
std::unordered_map<uint64_t, Time> published;
bool block_has_fenced;
int just_fenced;  // a thread whose next store may be a flag, or -1

// The latest signal that each thread has seen, that any has, and that all have.
Time acquired[kMaxThreads], acquired_by_any, acquired_by_all;

uint64_t key(uint32_t block, int thread) { return uint64_t(block) << 32 | thread; }

bool is_published(const Record& access) {
  if (access.time >= block_start && access.time < published_in_block[access.thread]) return true;
  for (int owner : {int(access.thread), kWholeBlock}) {
    const auto found = published.find(key(access.block, owner));
    if (found != published.end() && access.time < found->second) return true;
  }
  return false;
}

void meet(LaneTimes* seen, unsigned lanes) {
  LaneTimes joint = {};
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lanes == ~0u || !(lanes >> lane & 1)) continue;
    for (int i = 0; i < kLanes; ++i) joint[i] = std::max(joint[i], seen[lane][i]);
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lanes >> lane & 1) joint[lane] = now;
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lanes >> lane & 1) memcpy(seen[lane], joint, sizeof joint);
  }
}

}  // namespace

void reset_order() {
  now = 0;
  heard_from_another_block = false;
  memset(reads_seen, 0, sizeof reads_seen);
  memset(writes_seen, 0, sizeof writes_seen);
  memset(published_in_block, 0, sizeof published_in_block);
  published.clear();
  acquired_by_any = 1;
}

void order_new_block() {
  block_start = barrier_time = ++now;
  block_has_fenced = false;
  just_fenced = -1;
  if (acquired_by_any) memset(acquired, 0, sizeof acquired);
  acquired_by_any = acquired_by_all = 0;
}

void order_barrier() {
  barrier_time = ++now;
  acquired_by_all = acquired_by_any;
  just_fenced = -1;
}

// Any collective waits for the lanes' loads, whose values it may need. Only __syncwarp promises
// that their stores can be seen.
void order_lanes(int warp, unsigned lanes, bool publishes) {
  ++now;
  const int first = warp * kLanes;
  meet(reads_seen + first, lanes);
  if (publishes) meet(writes_seen + first, lanes);
  if (!acquired_by_any) return;
  Time latest = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lanes >> lane & 1) latest = std::max(latest, acquired[first + lane]);
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lanes >> lane & 1) acquired[first + lane] = latest;
  }
}

// A fence publishes the thread's own accesses, and all that it knows to be behind it.
void order_fence(bool device_wide) {
  Uninterrupted guard;
  ++now;
  block_has_fenced = true;
  just_fenced = current_thread;
  auto publish = [&](int owner, Time time) {
    if (owner != kWholeBlock) published_in_block[owner] = std::max(published_in_block[owner], time);
    if (!device_wide) return;
    Time& known = published[key(current_block, owner)];
    known = std::max(known, time);
  };
  publish(current_thread, now);
  publish(kWholeBlock, barrier_time);
  for (int lane = 0; lane < kLanes; ++lane) {
    const Time time = writes_seen[current_thread][lane];
    if (time > barrier_time) publish(current_thread / kLanes * kLanes + lane, time);
  }
}

// Which variable carried the signal is not kept, so this errs towards finding no race.
void acquire(const Record& signal) {
  heard_from_another_block |= signal.time < block_start;
  acquired[current_thread] = std::max(acquired[current_thread], signal.time);
  acquired_by_any = std::max(acquired_by_any, signal.time);
}

// A signal is an atomic after a fence or, as `volatile` cannot be seen here, the store right after.
Record record_now(Access access, Site site) {
  const bool atomic = access == Access::atomic;
  const bool flag = access == Access::store && just_fenced == current_thread;
  if (access != Access::load) just_fenced = -1;
  const bool signals = flag || (atomic && block_has_fenced);
  return {now, uint32_t(current_block), uint32_t(current_thread), site, atomic, false, signals};
}

bool is_before_barrier(const Record& earlier) {
  return earlier.time >= block_start && earlier.time < barrier_time;
}

bool happened_before(const Record& earlier, bool is_write) {
  if (!earlier.time) return true;
  if (earlier.time >= block_start) {
    if (earlier.time < barrier_time || earlier.thread == current_thread) return true;
    const LaneTimes& seen = (is_write ? writes_seen : reads_seen)[current_thread];
    const bool same_warp = earlier.thread / kLanes == current_thread / kLanes;
    if (same_warp && earlier.time < seen[earlier.thread % kLanes]) return true;
  }
  return earlier.time < std::max(acquired[current_thread], acquired_by_all) &&
         is_published(earlier);
}

}  // namespace emulator
