// The order in which threads run, and what they wait for.
//
// Blocks run one after another. A thread runs until it ends or has to wait, and then the next lane
// of its warp does, or else the next warp. The order is the same on every run.
#include <algorithm>
#include <cstdlib>

#include "state.h"

emulator::Position emulator_position;

namespace emulator {

int current_thread;
uint64_t current_block;
Fault absent_read;

namespace {

constexpr char kDivergent[] = "divergent-barrier";

struct ThreadState {
  Fiber* fiber;  // null until it starts
  uint3 index;
  // What it is waiting in.
  WarpOperation operation;
  unsigned mask;
  int argument;  // the lane to read, or which __activemask() it is
  uint64_t value, result;
  Site site;
};

// Sets of lanes. A live lane is in exactly one of the others.
struct Warp {
  unsigned live, runnable, at_barrier, at_collective, converging, napping;
};

ThreadState thread_states[kMaxThreads];
Warp warps[kMaxThreads / kLanes];
int thread_count, warp_count;
uint64_t last_block;
int first_at_barrier;  // or -1
int spins;             // in the running thread's turn
int votes_for, votes_cast;
BarrierVotes last_votes;

int lowest(unsigned lanes) { return __builtin_ctz(lanes); }
unsigned own_bit() { return 1u << current_thread % kLanes; }

bool is_matrix(WarpOperation operation) { return operation >= WarpOperation::load_matrix; }

Party waiting(int thread) {
  return party(current_block, thread, calls_of(thread_states[thread].site));
}

int first_thread(unsigned Warp::* set) {
  for (int w = 0; w < warp_count; ++w) {
    if (warps[w].*set) return w * kLanes + lowest(warps[w].*set);
  }
  return -1;
}

// Threads that part ways usually go on to race, so this is the cause of whatever was suspected.
[[noreturn]] void diverge(Fault report, const Party& culprit, const Party& other) {
  report.culprit = culprit;
  report.other = other;
  suspect.kind = nullptr;
  fail(report);
}

unsigned lanes_of(int warp) {
  const int lanes = std::min(kLanes, thread_count - warp * kLanes);
  return ~0u >> (kLanes - lanes);
}

void start_block() {
  emulator_position.block = position_in(current_grid->blocks, current_block);
  for (int w = 0; w < warp_count; ++w) warps[w] = {lanes_of(w), lanes_of(w), 0, 0, 0, 0};
  first_at_barrier = -1;
  votes_for = votes_cast = 0;
  poison_shared();
  if (sanitizing) {
    order_new_block();
    trace_new_phase();
  }
}

bool next_block() {
  if (current_block == (plan.backwards ? 0 : last_block)) return false;
  current_block += plan.backwards ? -1 : 1;
  start_block();
  return true;
}

// A GPU counts a thread that has returned as arrived, and any barrier as the same one. CUDA C++
// promises neither, so the sanitizer allows neither.
void check_barrier() {
  const Site site = thread_states[first_at_barrier].site;
  for (int thread = 0; thread < thread_count; ++thread) {
    if (!(warps[thread / kLanes].live >> thread % kLanes & 1)) {
      diverge(blame(kDivergent, "waits at __syncthreads(), but {other} returned without it"),
              waiting(first_at_barrier), party(current_block, thread, {}));
    }
    if (thread_states[thread].site != site) {
      diverge(blame(kDivergent, "waits at one __syncthreads(), and {other} at another"),
              waiting(first_at_barrier), waiting(thread));
    }
  }
}

void release_barrier() {
  if (sanitizing) {
    check_barrier();
    if (suspect.kind) fail(suspect);
    order_barrier();
    trace_new_phase();
    if (Trace* trace = current_trace()) ++trace->barriers;
  }
  last_votes = {votes_for, votes_cast};
  votes_for = votes_cast = 0;
  first_at_barrier = -1;
  for (int w = 0; w < warp_count; ++w) {
    warps[w].runnable = warps[w].at_barrier;
    warps[w].at_barrier = 0;
  }
}

uint64_t shuffled(int w, int lane, unsigned lanes) {
  const ThreadState* states = thread_states + w * kLanes;
  const int source = states[lane].argument;
  if (lanes >> source & 1) return states[source].value;
  if (sanitizing && !absent_read.kind) {
    const char* why = !(lanes_of(w) >> source & 1)      ? "the block is too small to have"
                      : states[lane].mask >> source & 1 ? "has already returned"
                                                        : "the mask leaves out";
    absent_read = blame(kDivergent,
                        "reads lane %d with %s, which %s. Such a value is undefined, and {place} "
                        "depends on one",
                        source, name_of(states[lane].operation), why);
    absent_read.culprit = waiting(w * kLanes + lane);
  }
  return plan.absent_value;
}

// A lane that `lane` is still waiting for, or -1. Lanes that have returned are not waited for.
int missing_lane(int w, int lane) {
  const ThreadState* states = thread_states + w * kLanes;
  const unsigned lanes = states[lane].mask & warps[w].live;
  if (unsigned elsewhere = lanes & ~warps[w].at_collective) return lowest(elsewhere);
  for (unsigned rest = lanes; rest; rest &= rest - 1) {
    const ThreadState& other = states[lowest(rest)];
    if (other.mask != states[lane].mask || other.operation != states[lane].operation) {
      return lowest(rest);
    }
  }
  return -1;
}

[[noreturn]] void only_part_of_warp(int thread, const Party& other, const char* why,
                                    const char* where = "") {
  diverge(blame(kDivergent, "calls %s, which all 32 lanes of a warp must call together, but %s%s",
                name_of(thread_states[thread].operation), why, where),
          waiting(thread), other);
}

// Unlike a shuffle, this needs the whole warp, at one place in the source and with one tile.
void finish_matrix_operation(int w, unsigned lanes) {
  const int first = w * kLanes + lowest(lanes);
  const ThreadState& leader = thread_states[first];
  if (~lanes_of(w)) only_part_of_warp(first, {}, "the block's size is not a multiple of 32");
  if (~lanes) {
    only_part_of_warp(first, party(current_block, w * kLanes + lowest(~lanes), {}),
                      "{other} returned without it");
  }
  WarpCalls calls;
  for (int lane = 0; lane < kLanes; ++lane) {
    const ThreadState& state = thread_states[first + lane];
    if (state.site != leader.site) {
      only_part_of_warp(first, waiting(first + lane), "{other} waits in another call of it");
    }
    calls[lane] = reinterpret_cast<const MatrixCall*>(state.value);
    if (const char* argument = differing_argument(*calls[0], *calls[lane])) {
      diverge(blame(kDivergent,
                    "calls %s with one %s, and {other} with another. The 32 lanes of a warp work "
                    "on one tile together, so all must give the same",
                    name_of(leader.operation), argument),
              waiting(first), waiting(first + lane));
    }
  }
  // A store waits for the lanes' earlier loads.
  if (sanitizing && leader.operation == WarpOperation::store_matrix) order_lanes(w, lanes, false);
  run_matrix_operation(leader.operation, calls, leader.site);
}

void finish_collective_if_complete(int w, int lane) {
  if (missing_lane(w, lane) >= 0) return;
  ThreadState* states = thread_states + w * kLanes;
  const unsigned lanes = states[lane].mask & warps[w].live;
  const WarpOperation operation = states[lane].operation;
  if (is_matrix(operation)) {
    finish_matrix_operation(w, lanes);
  } else if (operation == WarpOperation::vote) {
    uint64_t ballot = 0;
    for (unsigned rest = lanes; rest; rest &= rest - 1) {
      ballot |= states[lowest(rest)].value << lowest(rest);
    }
    for (unsigned rest = lanes; rest; rest &= rest - 1) states[lowest(rest)].result = ballot;
  } else if (operation != WarpOperation::sync) {
    for (unsigned rest = lanes; rest; rest &= rest - 1) {
      states[lowest(rest)].result = shuffled(w, lowest(rest), lanes);
    }
    if (Trace* trace = current_trace()) ++trace->shuffles;
  }
  if (sanitizing) order_lanes(w, lanes, operation == WarpOperation::sync);
  warps[w].at_collective &= ~lanes;
  warps[w].runnable |= lanes;
}

// Lanes that reach the same __activemask() before the warp runs dry count as converged.
void release_converged(int w) {
  ThreadState* states = thread_states + w * kLanes;
  for (unsigned rest = warps[w].converging; rest; rest &= rest - 1) {
    ThreadState& state = states[lowest(rest)];
    state.result = 0;
    for (unsigned others = warps[w].converging; others; others &= others - 1) {
      if (states[lowest(others)].argument == state.argument) state.result |= others & -others;
    }
  }
  warps[w].runnable = warps[w].converging;
  warps[w].converging = 0;
}

[[noreturn]] void deadlock(int thread) {
  const ThreadState& state = thread_states[thread];
  const int w = thread / kLanes, lane = missing_lane(w, thread % kLanes), other = w * kLanes + lane;
  const bool at_collective = warps[w].at_collective >> lane & 1;
  if (is_matrix(state.operation)) {
    only_part_of_warp(thread, waiting(other), "{other} waits in ",
                      at_collective ? name_of(thread_states[other].operation) : "__syncthreads()");
  }
  if (at_collective && is_matrix(thread_states[other].operation)) {
    only_part_of_warp(other, waiting(thread), "{other} waits in ", name_of(state.operation));
  }
  Fault report = blame(kDivergent, "waits in %s with mask 0x%08x for {other}, which waits at %s",
                       name_of(state.operation), state.mask, "__syncthreads()");
  if (at_collective) {
    report = blame(kDivergent,
                   "waits in %s with mask 0x%08x for {other}, which waits in %s with mask 0x%08x",
                   name_of(state.operation), state.mask, name_of(thread_states[other].operation),
                   thread_states[other].mask);
  }
  diverge(report, waiting(thread), waiting(other));
}

// No thread can run. Frees some, or returns false because the grid is done.
bool resolve_stall() {
  if (first_thread(&Warp::napping) >= 0) {
    if (suspect.kind) fail(suspect);
    for (int w = 0; w < warp_count; ++w) std::swap(warps[w].runnable, warps[w].napping);
  } else if (const int stuck = first_thread(&Warp::at_collective); stuck >= 0) {
    deadlock(stuck);
  } else if (first_at_barrier >= 0) {
    release_barrier();
  } else {
    if (suspect.kind) fail(suspect);
    return next_block();
  }
  return true;
}

ThreadState& choose_next() {
  const int w = current_thread / kLanes;
  if (!warps[w].runnable && warps[w].converging) release_converged(w);
  int next = warps[w].runnable ? w * kLanes + lowest(warps[w].runnable) : -1;
  while (next < 0 && (next = first_thread(&Warp::runnable)) < 0) {
    if (!resolve_stall()) leave_kernel();
  }
  current_thread = next;
  spins = 0;
  emulator_position.thread = thread_states[next].index;
  return thread_states[next];
}

// Moves the running thread to a set of waiting lanes. `run_others` then returns when it is freed.
ThreadState& join(unsigned Warp::* set) {
  ThreadState& self = thread_states[current_thread];
  self.site = 0;
  if (sanitizing) {
    self.site = current_site();
    end_turn();
  }
  Warp& warp = warps[current_thread / kLanes];
  warp.runnable &= ~own_bit();
  warp.*set |= own_bit();
  return self;
}

void run_others(ThreadState& self) {
  ThreadState& next = choose_next();
  if (&next == &self) return;
  if (!next.fiber) next.fiber = idle_fiber();
  switch_fiber(self.fiber, next.fiber);
}

void end_thread() {
  if (sanitizing) end_turn();
  const int w = current_thread / kLanes;
  warps[w].live &= ~own_bit();
  warps[w].runnable &= ~own_bit();
  thread_states[current_thread].fiber = nullptr;
  for (unsigned rest = warps[w].at_collective; rest; rest &= (rest - 1) & warps[w].at_collective) {
    finish_collective_if_complete(w, lowest(rest));
  }
}

// A fiber whose thread has ended runs the next new thread itself, so without waits nothing
// switches.
[[noreturn]] void run_threads() {
  Fiber* const fiber = thread_states[current_thread].fiber;
  const void* closure = reinterpret_cast<const void*>(current_grid->closure.start);
  while (true) {
    current_grid->body(closure);
    end_thread();
    ThreadState& next = choose_next();
    if (next.fiber) {
      retire(fiber);
      switch_fiber(fiber, next.fiber);
    } else {
      next.fiber = fiber;
    }
  }
}

void require_kernel() {
  if (!in_kernel()) abort();  // nvcc refuses a barrier or a shuffle in host code
}

}  // namespace

const char* name_of(WarpOperation operation) {
  const char* names[] = {"__syncwarp",       "__shfl_sync",       "__shfl_up_sync",
                         "__shfl_down_sync", "__shfl_xor_sync",   "a warp vote",
                         "load_matrix_sync", "store_matrix_sync", "mma_sync"};
  return names[int(operation)];
}

void run_grid() {
  const dim3 size = current_grid->threads;
  emulator_position = {{0, 0, 0}, {0, 0, 0}, size, current_grid->blocks};
  thread_count = size.x * size.y * size.z;
  warp_count = (thread_count + kLanes - 1) / kLanes;
  for (int i = 0; i < thread_count; ++i) {
    thread_states[i].fiber = nullptr;
    thread_states[i].index = position_in(size, i);
  }
  const dim3 blocks = current_grid->blocks;
  last_block = uint64_t(blocks.x) * blocks.y * blocks.z - 1;
  current_block = plan.backwards ? last_block : 0;
  current_thread = spins = 0;
  absent_read.kind = nullptr;
  reset_fibers(run_threads);
  start_block();
  switch_fiber(nullptr, thread_states[0].fiber = idle_fiber());
  __builtin_unreachable();
}

void spin(int patience) {
  if (!in_kernel() || ++spins < patience) return;
  run_others(join(&Warp::napping));
}

}  // namespace emulator

using namespace emulator;

extern "C" BarrierVotes emulator_barrier(bool vote) {
  require_kernel();
  ThreadState& self = join(&Warp::at_barrier);
  if (first_at_barrier < 0) first_at_barrier = current_thread;
  votes_for += vote;
  ++votes_cast;
  run_others(self);
  return last_votes;
}

extern "C" uint64_t emulator_collective(WarpOperation operation, unsigned mask, uint64_t value,
                                        int operand, int width) {
  require_kernel();
  const int lane = current_thread % kLanes;
  if (!(mask & own_bit())) {
    const Fault report = blame(kDivergent,
                               "is lane %d, and calls %s with mask 0x%08x, which "
                               "leaves that lane out",
                               lane, name_of(operation), mask);
    fail(report);
  }
  if (width < 1 || width > kLanes || (width & (width - 1))) {
    fail(blame(kDivergent, "calls %s with width %d, which is not a power of two up to 32",
               name_of(operation), width));
  }
  // A lane stays within its group of `width`, except that xor may reach an earlier group.
  const int first = lane & -width, last = first + width - 1, step = operand & (kLanes - 1);
  int source = lane;
  if (operation == WarpOperation::shuffle) source = first + (step & (width - 1));
  if (operation == WarpOperation::up && lane - step >= first) source = lane - step;
  if (operation == WarpOperation::down && lane + step <= last) source = lane + step;
  if (operation == WarpOperation::butterfly && (lane ^ step) <= last) source = lane ^ step;

  ThreadState& self = join(&Warp::at_collective);
  self.operation = operation;
  self.mask = mask;
  self.argument = source;
  self.value = value;
  finish_collective_if_complete(current_thread / kLanes, lane);
  run_others(self);
  return self.result;
}

extern "C" unsigned emulator_converged(int place) {
  require_kernel();
  ThreadState& self = join(&Warp::converging);
  self.argument = place;
  run_others(self);
  return self.result;
}

extern "C" void emulator_spin(int patience) {
  spin(patience);
  signalling.about_to_poll = true;
}
