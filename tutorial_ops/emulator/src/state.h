// What the parts of the runtime share. One launch runs at a time, as on a single stream, so its
// state is global. faults.py, runtime.py and trace.py mirror the structs that Python reads.
#pragma once

#include <emulator/launch.h>
#include <emulator/matrices.h>
#include <emulator/shared.h>
#include <emulator/warps.h>

#include <cstddef>
#include <cstdint>
#include <functional>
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
  int item_size;
  bool marked_bytes_are_unwritten;  // false if single bytes of data may happen to equal the marker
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
  bool sanitize, finds_unwritten;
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
cudaError_t error_of_fault();

// allocations.cpp
struct Allocation {
  Range memory;
  Memory kind;
  bool is_freed;
};
extern Range out_of_reach;  // unmapped, and given to a kernel in place of the host's memory
const Allocation* allocation_near(uintptr_t address);  // in it or just past its end, or null

// host_code.cpp
void note_copy(Range memory);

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
const char* verb(Access access);
bool is_kind(const Fault& report, const char* kind);
[[noreturn]] void fail(const Fault& report);  // or with the suspect, which came before it

// sites.cpp
void reset_sites();
Calls current_calls();
uint64_t hash_of(const Calls& calls);  // unlike a site, it is the same in a second run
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
bool is_before_barrier(const Record& earlier);  // in this block
bool happened_before(const Record& earlier, bool is_write);

// races.cpp
void reset_races();
void check_load(Range memory, Site site, const SharedVariable* shared);
void check_store(Range memory, Site site, const SharedVariable* shared, bool already_stored);
void check_atomic(Range memory, Site site, const SharedVariable* shared, bool device_wide);
bool was_stored(Range memory);  // any of it, in this run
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
  using Contents = std::vector<std::vector<char>>;
  // Whether it does not matter that the byte at this address was one value and is now another.
  using Excuse = std::function<bool(uintptr_t address, unsigned char was, unsigned char is)>;

  explicit Windows(const Call& call);  // makes the copies and points the arguments at them
  ~Windows();                          // writes back what the kernel changed
  Windows(const Windows&) = delete;
  bool ok() const { return ok_; }
  bool copy_on_demand(uintptr_t address);  // after a fault there. Returns whether that mended it.
  Contents contents() const;
  uintptr_t first_difference(const Contents& contents, const Excuse& excuse) const;  // or 0
  void restore(const Contents& contents);
  void undo() { restore({}); }

 private:
  struct Piece {
    char *home, *original, *copy;
    size_t size;
  };
  bool copy(int index, char* pages, size_t bytes);
  const char* bytes_in(const Contents& contents, size_t piece) const;

  const Call& call_;
  char* arena_ = nullptr;
  size_t arena_size_ = 0;
  std::vector<char*> originals_;  // for each window
  std::vector<Piece> pieces_;
  bool ok_ = false;
};
extern Windows* current_windows;
const Window* window_holding(Range memory);  // or null

// replay.cpp
struct Plan {                                  // how a run differs from the first
  uint64_t absent_value = 0xf7f7f7f7f7f7f7f7;  // what a shuffle gives for a lane that takes no part
  bool backwards = false;                      // the order of the blocks
  int64_t max_accesses = INT64_MAX;            // unless this is set, `replay` chooses a limit
  // The first so many loads of unwritten memory find this in each byte, and the rest find zeros.
  int64_t filled_loads = 0;
  unsigned char filler = 0;
  struct {
    size_t offset, size;  // in the closure. A run with such a change looks for no races.
    int64_t value;
  } changed_argument = {};
  // A fence goes before each atomic but those that raced, and before the flag if that raced.
  bool adds_fences = false, races_on_flag = false;
  uint64_t racing_places[2] = {};
};
struct Outcome {
  Fault fault;
  uintptr_t first_difference;  // from the first run's tensors, or 0
  int64_t accesses;
};
extern Plan plan;
inline int64_t limit_after(int64_t accesses) { return 4 * accesses + 1'000'000; }
void note_overwritten(Range memory, const char* before);  // of a __device__ variable
Outcome replay(const Call& call, Windows& windows, Plan other, const Windows::Excuse& excuse = {});
void replay_if_in_doubt(const Call& call, Windows& windows);

// unwritten.cpp
extern "C" void emulator_mark_unwritten(void* memory, size_t bytes);
void reset_unwritten();                                                     // before each run
void finish_unwritten();                                                    // after the last
void replace_unwritten(const Window& window, Range memory, Access access);  // before it is loaded
void unmark_around_byte(const Window& window, uintptr_t address);           // before it is stored
bool has_unwritten_word(const void* memory, size_t bytes);
void vary_unwritten(const Call& call, Windows& windows);

// overflow.cpp
extern bool watching_offsets;
void reset_overflow();
void restore_arguments();
void note_offset(Range memory, Access access);
bool find_overflow(const Call& call, Windows& windows);  // and makes it the fault

// fences.cpp
struct Signalling {  // what the kernel has used so far
  bool atomics, block_fences, device_fences, about_to_poll;
};
extern Signalling signalling;
void reset_fences();
void note_polled(Range memory);
bool is_racing(Site site);  // by the plan
void try_with_fences(const Call& call, Windows& windows);

}  // namespace emulator
