// The hooks that a compiler calls under the flags of emulated() in toolchain/driver.py.
// Every load and store of a kernel passes through on_access before it happens, with one exception.
//
// g++ leaves out the hook for an address that it has just checked, such as the store of `*p += 1`.
// So each load notes the value that it saw. If that has changed by the next time round, or by the
// end of the thread's turn, the thread must have stored it: no other has run.
#include <algorithm>
#include <cstring>

#include "state.h"

namespace emulator {

int64_t access_count;

namespace {

constexpr char kOutOfBounds[] = "out-of-bounds";

// How far a block may run on after a suspicion, in case garbage keeps it in a loop.
constexpr int64_t kAccessesAfterSuspicion = 20'000'000;

enum class Space { none, tensor, shared, library };

struct Target {
  Range memory;
  Space space;
  const SharedVariable* shared;
};

struct Glimpse {
  Target target;  // of size 0 for none
  Site site;
  char bytes[16];

  void take(const Target& seen, Site where) {
    target = seen;
    site = where;
    const void* source = reinterpret_cast<void*>(seen.memory.start);
    if (seen.memory.size > sizeof bytes) target.memory.size = 0;
    if (target.memory.size == 4) return void(memcpy(bytes, source, 4));
    memcpy(bytes, source, target.memory.size);
  }

  bool changed() const {
    const void* source = reinterpret_cast<void*>(target.memory.start);
    return target.memory.size == 4 ? memcmp(bytes, source, 4)
                                   : memcmp(bytes, source, target.memory.size);
  }
};

std::vector<Glimpse> glimpses;  // the running thread's last load at each site
Glimpse last_store;
bool in_atomic, bad_index;
int64_t accesses_left;

bool is_private(Range memory) {
  const Range position{uintptr_t(&emulator_position), sizeof emulator_position};
  return position.holds(memory.start, memory.size) ||
         current_grid->closure.holds(memory.start, memory.size);
}

Target classify(Range memory, Access access) {
  if (const Window* window = window_holding(memory)) {
    if (access != Access::store) replace_unwritten(*window, memory, access);
    if (access == Access::store && memory.size == 1) unmark_around_byte(*window, memory.start);
    return {memory, Space::tensor, nullptr};
  }
  if (const SharedVariable* shared = shared_holding(memory)) return {memory, Space::shared, shared};
  return {memory, is_library_data(memory.start) ? Space::library : Space::none, nullptr};
}

Target require_in_bounds(Range memory, Access access) {
  if (watching_offsets) note_offset(memory, access);
  const Target target = classify(memory, access);
  if (target.space == Space::none) {
    // This knows the variable's name, where the check of the index knew only its type.
    char place[sizeof fault.place];
    if (bad_index && describe_shared(memory, place, sizeof place)) suspect.kind = nullptr;
    fail(
        at(blame(kOutOfBounds, "%s {place}", access == Access::load ? "reads" : "writes"), memory));
  }
  if (++access_count > plan.max_accesses) fail(blame("crash", "seems never to end"));
  if (suspect.kind && --accesses_left < 0) fail(suspect);
  return target;
}

// `before` is what the memory held, if the access has already happened.
void count(const Target& target, Site site, Access access, const char* before = nullptr) {
  if (target.space == Space::library) {
    if (!before) before = reinterpret_cast<const char*>(target.memory.start);
    if (access != Access::load) note_overwritten(target.memory, before);
  } else if (current_call->trace) {
    trace_access(target.memory, site, access, target.shared);
    if (target.shared) note_bank_access(target.memory, site, access, *target.shared);
  }
}

void forget_glimpses(Range memory) {
  for (Glimpse& glimpse : glimpses) {
    if (glimpse.target.memory.overlaps(memory)) glimpse.target.memory.size = 0;
  }
}

// Looks for a hidden store.
void settle(Glimpse& glimpse) {
  if (!glimpse.target.memory.size || !glimpse.changed()) return;
  check_store(glimpse.target.memory, glimpse.site, glimpse.target.shared, true);
  count(glimpse.target, glimpse.site, Access::store, glimpse.bytes);
  forget_glimpses(glimpse.target.memory);
}

void settle_all() {
  for (Glimpse& glimpse : glimpses) settle(glimpse);
}

void on_load(const Target& target, Site site) {
  auto glimpse = std::find_if(glimpses.begin(), glimpses.end(),
                              [&](const Glimpse& other) { return other.site == site; });
  if (glimpse == glimpses.end()) {
    Uninterrupted guard;
    glimpse = glimpses.emplace(glimpse);
  }
  settle(*glimpse);
  if (signalling.about_to_poll) note_polled(target.memory);
  check_load(target.memory, site, target.shared);
  count(target, site, Access::load);
  glimpse->take(target, site);
  // In `x[i] = f(x[i])` of a struct, the store's hook comes first. That store is not a hidden one.
  if (last_store.target.memory.overlaps(target.memory) && !last_store.changed()) {
    glimpse->target.memory.size = 0;
  }
}

void on_store(const Target& target, Site site) {
  if (plan.races_on_flag) settle_all();
  forget_glimpses(target.memory);
  last_store.take(target, site);
  check_store(target.memory, site, target.shared, false);
  count(target, site, Access::store);
}

[[gnu::noinline]] void on_outside_access(Range memory, Access access) {
  if (!memory.size || !in_kernel() || in_atomic || is_private(memory)) return;
  const Target target = require_in_bounds(memory, access);
  (access == Access::load ? on_load : on_store)(target, current_site());
}

inline void on_access(const void* pointer, size_t size, Access access) {
  const Range memory{uintptr_t(pointer), size};
  if (!kernel_stack.holds(memory.start, size)) return on_outside_access(memory, access);
  if (bad_index && in_kernel()) fail(suspect);
}

void require_aligned(Range memory, size_t alignment, const char* type) {
  // A local array becomes registers on a GPU, which have no alignment.
  if (memory.start % alignment == 0 || kernel_stack.holds(memory.start, 1)) return;
  fail(at(blame("misaligned",
                "uses {place} as %s, which needs an address that is a multiple of %zu. This one is "
                "%zu past",
                type, alignment, memory.start % alignment),
          memory));
}

// The layouts in which the undefined-behaviour checks describe a type and an access.
struct TypeDescriptor {
  uint16_t kind, info;  // for an integer, info is log2(bits) * 2 + is_signed
  char name[1];
};
struct SourceLocation {
  const char* file;
  uint32_t line, column;
};
struct ArrayAccess {
  SourceLocation location;
  const TypeDescriptor *array, *index;
};
struct TypedAccess {
  SourceLocation location;
  const TypeDescriptor* type;
  uint8_t log_alignment;
};

}  // namespace

void reset_sanitizer() {
  glimpses.clear();
  last_store = {};
  in_atomic = bad_index = false;
  access_count = 0;
  accesses_left = kAccessesAfterSuspicion;
  reset_fences();
  reset_overflow();
  reset_unwritten();
}

void check_numbers(Range memory, Access access, Site site) {
  const Target target = require_in_bounds(memory, access);
  // Whatever the variable was declared as, none of these bytes is padding.
  SharedVariable numbers = target.shared ? *target.shared : SharedVariable{};
  numbers.holds_numbers = true;
  if (access == Access::load) check_load(memory, site, target.shared ? &numbers : nullptr);
  if (access == Access::store) check_store(memory, site, target.shared, false);
  // The pieces of a tile are not those that a GPU moves, so matrices.cpp counts its banks itself.
  if (!target.shared) return count(target, site, access);
  if (current_call->trace) trace_access(memory, site, access, true);
}

void end_turn() {
  if (bad_index) fail(suspect);
  settle_all();
  glimpses.clear();
  last_store.target.memory.size = 0;
  settle_races();
}

}  // namespace emulator

using namespace emulator;

#define ACCESS_HOOKS(size)                                                                    \
  void __asan_load##size##_noabort(void* address) { on_access(address, size, Access::load); } \
  void __asan_store##size##_noabort(void* address) { on_access(address, size, Access::store); }
#define COPY_HOOKS(prefix)                                         \
  void* prefix##memmove(void* to, const void* from, size_t size) { \
    on_access(from, size, Access::load);                           \
    on_access(to, size, Access::store);                            \
    return memmove(to, from, size);                                \
  }                                                                \
  void* prefix##memcpy(void* to, const void* from, size_t size) {  \
    return prefix##memmove(to, from, size);                        \
  }                                                                \
  void* prefix##memset(void* to, int value, size_t size) {         \
    on_access(to, size, Access::store);                            \
    return memset(to, value, size);                                \
  }

extern "C" {

ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)
COPY_HOOKS(__asan_)
COPY_HOOKS(__wrap_)

void __asan_loadN_noabort(void* address, size_t size) { on_access(address, size, Access::load); }
void __asan_storeN_noabort(void* address, size_t size) { on_access(address, size, Access::store); }
void __asan_init() {}
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char*) {}
void __asan_after_dynamic_init() {}
// Apple's C++ library calls these from std::vector and std::deque.
void __sanitizer_annotate_contiguous_container(...) {}
void __sanitizer_annotate_double_ended_contiguous_container(...) {}

// Only suspected, so that the access which follows can add the name of a shared array.
void __ubsan_handle_out_of_bounds(const ArrayAccess* access, uintptr_t raw_index) {
  if (!in_kernel()) return;
  if (suspect.kind) fail(suspect);
  const int unused_bits = std::max(0, 64 - (1 << (access->index->info >> 1)));
  const bool is_signed = access->index->info & 1;
  const long long index = is_signed ? int64_t(raw_index << unused_bits) >> unused_bits : raw_index;
  suspect =
      blame(kOutOfBounds, "uses index %lld in an array of type %s", index, access->array->name);
  bad_index = true;
}

void __ubsan_handle_type_mismatch_v1(const TypedAccess* access, uintptr_t address) {
  if (in_kernel()) require_aligned({address, 1}, 1 << access->log_alignment, access->type->name);
}

void __ubsan_handle_alignment_assumption(void*, uintptr_t address, uintptr_t alignment,
                                         uintptr_t offset) {
  if (in_kernel()) require_aligned({address - offset, 1}, alignment, "an aligned pointer");
}

void __ubsan_handle_divrem_overflow(void*, uintptr_t, uintptr_t) {
  if (in_kernel()) fail(blame("division-by-zero", "divided an integer by zero"));
}

void emulator_begin_atomic(const void* address, size_t size, bool conditional, bool device_wide) {
  const Range memory{uintptr_t(address), size};
  if (!sanitizing || !in_kernel()) return;
  if (kernel_stack.holds(memory.start, size)) {
    fail(blame(kOutOfBounds,
               "uses an atomic on a local variable. Only global and shared memory "
               "take atomics"));
  }
  const Target target = require_in_bounds(memory, Access::atomic);
  require_aligned(memory, size, "an atomic's operand");
  for (const Glimpse& glimpse : glimpses) {
    if (conditional && glimpse.target.memory.overlaps(memory)) excuse_peek(glimpse.site);
  }
  forget_glimpses(memory);
  const Site site = current_site();
  if (plan.adds_fences) settle_all();
  check_atomic(memory, site, target.shared, device_wide);
  count(target, site, Access::atomic);
  in_atomic = true;
}

// A thread whose atomics keep changing nothing may be spinning on a lock that another one holds.
void emulator_end_atomic(bool changed) {
  in_atomic = false;
  if (!changed) spin(64);
}

void emulator_fence(bool device_wide) {
  if (!sanitizing || !in_kernel()) return;
  settle_all();
  (device_wide ? signalling.device_fences : signalling.block_fences) = true;
  order_fence(device_wide);
}

}  // extern "C"
