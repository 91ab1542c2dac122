// What the parts of the runtime share. One launch runs at a time, as on a single stream, so its
// state is global. faults.py, runtime.py and trace.py mirror the structs that Python reads.
#pragma once

#include <emulator/launch.h>
#include <emulator/matrices.h>
#include <emulator/shared.h>
#include <emulator/warps.h>

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

namespace emulator {

constexpr int kMaxThreads = 1024;
constexpr int kLanes = 32;

struct Range {
  uintptr_t start = 0;
  size_t size = 0;

  bool holds(uintptr_t address, size_t bytes) const {
    return bytes <= size && address - start <= size - bytes;
  }
  bool overlaps(Range other) const {
    return start < other.start + other.size && other.start < start + size;
  }
};

inline uint3 position_in(dim3 size, uint64_t flat) {
  return {unsigned(flat % size.x), unsigned(flat / size.x % size.y),
          unsigned(flat / size.x / size.y)};
}

// A call stack, innermost first, and the small number that stands for it during one launch.
struct Calls {
  int depth;
  uintptr_t addresses[20];
};
using Site = uint32_t;

struct Party {
  uint3 thread, block;
  Calls calls;  // as offsets in the kernel's library
};

struct Fault {
  const char* kind;  // null while all is well
  // Completes "thread (0, 0, 0) of block (0, 0, 0) ...". Python fills in {place} and {other}.
  char action[512];
  Party culprit, other;
  uintptr_t address;
  size_t size;
  char place[256];  // set for shared memory, whose names Python does not know
};

// A tensor's memory, and the copy that the kernel works on.
struct Window {
  char* home;
  size_t size;
  char* base;
  size_t reach;  // nothing else is mapped within this many bytes of the copy
};

enum class Access { load, store, atomic };

struct Event {
  int64_t block, thread, request, address, size;
  int32_t access, site;
};

// The requests for one shared variable from one place in the source.
struct BankUse {
  const char* variable;
  int64_t site, access, width, requests, conflicts;
  int64_t worst_conflicts, worst_offsets[kLanes];  // in bytes, and -1 for an idle lane
};

struct Trace {
  int64_t barriers, shuffles, most_shared_loads;
  int64_t global[3], shared[3];  // by Access
  const Event* events;           // valid until the next traced launch
  int64_t event_count;           // less than the sum of `global` if there were too many
  const BankUse* bank_uses;
  int64_t bank_use_count;
  const Calls* sites;  // as offsets in the kernel's library
  int64_t site_count;
};

struct Call {
  int (*launcher)(const void* configuration, void** arguments);
  const void* configuration;
  void** arguments;
  char*** pointers;  // those of `arguments` that are pointers into a window, or null
  int pointer_count;
  Window* windows;
  int window_count;
  bool sanitize;
  Trace* trace;  // null unless one is wanted
};

struct Grid : LaunchShape {
  Thread body;
  Range closure;  // the kernel's arguments
};

// launch.cpp
extern std::recursive_mutex device_mutex;
extern const Call* current_call;  // null in a launch that an extension makes
extern const Grid* current_grid;
extern bool sanitizing;

// allocations.cpp
struct Allocation {
  Range memory;
  Memory kind;
  bool is_freed;
};
const Allocation* allocation_near(uintptr_t address);  // in it or just past its end, or null

// fibers.cpp
struct Fiber;
extern Range kernel_stack;  // the running fiber's
void reset_fibers(void (*entry)());
Fiber* idle_fiber();  // it starts at `entry`, or where it was when it was retired
void retire(Fiber* fiber);
void switch_fiber(Fiber* from, Fiber* to);  // `from` is null to leave the caller's stack for good
bool just_below_stack(uintptr_t address);

// scheduler.cpp
extern int current_thread;      // within its block
extern uint64_t current_block;  // both counted with x fastest
[[noreturn]] void run_grid();
void spin(int patience);  // after so many calls, lets the block's other threads run first
const char* name_of(WarpOperation operation);

extern Fault absent_read;  // the first shuffle from a lane that took no part

// matrices.cpp
using WarpCalls = const MatrixCall* [kLanes];
const char* differing_argument(const MatrixCall& a, const MatrixCall& b);  // or null
void run_matrix_operation(WarpOperation operation, const WarpCalls& calls, Site site);

// traps.cpp
extern Fault fault;
bool in_kernel();
void run_trapped();  // run_grid, leaving any failure in `fault`
[[noreturn]] void leave_kernel();

// Holds back Ctrl-C, which must not jump out of malloc or a half-changed table.
struct Uninterrupted {
  Uninterrupted();
  ~Uninterrupted();
};

// reports.cpp
extern Fault suspect;  // reported when the block next stalls, unless a deeper cause turns up first
Party party(uint64_t block, int thread, const Calls& calls);
[[gnu::format(printf, 2, 3)]] Fault blame(const char* kind, const char* action, ...);
Fault at(Fault report, Range memory);
[[noreturn]] void fail(const Fault& report);  // or with the suspect, which came before it

// sites.cpp
void reset_sites();
Calls current_calls();
Site current_site();
Site site_count();
const Calls& calls_of(Site site);
Calls in_kernel_library(const Calls& calls);
bool is_library_data(uintptr_t address);

// shared.cpp
void reset_shared();
void poison_shared();
const SharedVariable* shared_holding(Range memory);
bool describe_shared(Range memory, char* text, size_t capacity);

// ordering.cpp
struct Record {  // one access. A time of 0 means none.
  uint32_t time, block;
  uint32_t thread : 10, site : 19, atomic : 1, block_only : 1, signals : 1;
};
extern bool heard_from_another_block;
void reset_order();
void order_new_block();
void order_barrier();
void order_lanes(int warp, unsigned lanes, bool publishes);
void order_fence(bool device_wide);
void acquire(const Record& signal);
Record record_now(Access access, Site site);
bool happened_before(const Record& earlier, bool is_write);

// races.cpp
void reset_races();
void check_load(Range memory, Site site, const SharedVariable* shared);
void check_store(Range memory, Site site, const SharedVariable* shared, bool already_stored);
void check_atomic(Range memory, Site site, const SharedVariable* shared, bool device_wide);
void excuse_peek(Site site);
void settle_races();

// sanitizer.cpp
extern int64_t access_count;
void reset_sanitizer();
void end_turn();  // the running thread is about to wait, or has ended
void check_numbers(Range memory, Access access, Site site);  // an access that the runtime makes

// trace.cpp
void reset_trace();
void trace_new_phase();
void finish_trace();
void trace_access(Range memory, Site site, Access access, bool shared);
inline Trace* current_trace() { return current_call ? current_call->trace : nullptr; }

// banks.cpp
using LaneAddresses = uintptr_t[kLanes];  // 0 for a lane that takes no part
void reset_banks();
void note_bank_access(Range memory, Site site, Access access, const SharedVariable& variable);
void count_pending_bank_requests();
void count_bank_request(const LaneAddresses& addresses, size_t width, Site site, Access access,
                        const SharedVariable& variable);

// windows.cpp
class Windows {
 public:
  explicit Windows(const Call& call);  // makes the copies and points the arguments at them
  ~Windows();                          // writes back what the kernel changed
  Windows(const Windows&) = delete;
  bool ok() const { return ok_; }
  std::vector<char> contents() const;
  uintptr_t first_difference(const std::vector<char>& contents) const;  // or 0
  void restore(const char* contents);
  void undo() { restore(originals_); }

 private:
  const Call& call_;
  char* arena_ = nullptr;
  size_t arena_size_ = 0;
  char* originals_ = nullptr;
  bool ok_ = false;
};

// replay.cpp
struct Plan {
  uint64_t absent_value;  // what a shuffle gives for a lane that takes no part
  bool backwards;         // the order of the blocks
  int64_t max_accesses;
};
extern Plan plan;
void note_overwritten(Range memory, const char* before);  // of a __device__ variable
void replay_if_in_doubt(const Call& call, Windows& windows);

}  // namespace emulator
