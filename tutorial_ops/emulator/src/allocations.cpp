// The memory of cudaMalloc and its relatives, and the errors that CUDA gives for its misuse.
//
// Each allocation has its own pages, with unmapped ones on both sides. So a kernel that strays from
// it, or uses it after cudaFree, cannot damage the process.
#include <sys/mman.h>

#include <cstring>
#include <deque>
#include <map>

#include "state.h"

namespace emulator {
namespace {

constexpr size_t kMargin = 64 << 10;  // a multiple of every system's page
constexpr size_t kFreedToRemember = 256;

std::map<uintptr_t, Allocation> allocations;
std::deque<uintptr_t> freed_addresses;
size_t device_bytes;

size_t with_margins(size_t bytes) { return (bytes + 3 * kMargin - 1) / kMargin * kMargin; }

void* reserve(uintptr_t address, size_t bytes) {
  const int flags = MAP_PRIVATE | MAP_ANON | (address ? MAP_FIXED : 0);
  void* start = mmap(reinterpret_cast<void*>(address), bytes, PROT_NONE, flags, -1, 0);
  return start == MAP_FAILED ? nullptr : start;
}

void* map_with_margins(size_t bytes) {
  char* start = static_cast<char*>(reserve(0, with_margins(bytes)));
  if (!start) return nullptr;
  const size_t usable = with_margins(bytes) - 2 * kMargin;
  if (mprotect(start + kMargin, usable, PROT_READ | PROT_WRITE) == 0) return start + kMargin;
  munmap(start, with_margins(bytes));
  return nullptr;
}

// Gives back the memory, and keeps the addresses for a while so that a use of them can be noticed.
void release(Allocation& allocation) {
  allocation.is_freed = true;
  reserve(allocation.memory.start - kMargin, with_margins(allocation.memory.size));
  freed_addresses.push_back(allocation.memory.start);
  if (freed_addresses.size() <= kFreedToRemember) return;
  const Range oldest = allocations.extract(freed_addresses.front()).mapped().memory;
  munmap(reinterpret_cast<void*>(oldest.start - kMargin), with_margins(oldest.size));
  freed_addresses.pop_front();
}

// Memory that is in no allocation may be a tensor's, so it passes.
bool is_usable(const void* pointer, size_t bytes) {
  const Allocation* allocation = allocation_near(uintptr_t(pointer));
  if (!allocation) return pointer;
  return !allocation->is_freed && allocation->memory.holds(uintptr_t(pointer), bytes);
}

bool goes_the_other_way(const void* host_side, const void* device_side) {
  const Allocation* allocation = allocation_near(uintptr_t(host_side));
  return allocation && allocation->kind == Memory::device &&
         !allocation_near(uintptr_t(device_side));
}

}  // namespace

Range out_of_reach;

const Allocation* allocation_near(uintptr_t address) {
  const auto after = allocations.upper_bound(address);
  if (after == allocations.begin()) return nullptr;
  const Allocation& found = std::prev(after)->second;
  const size_t size = found.memory.size;
  const size_t reach = found.kind == Memory::registered ? size : with_margins(size) - kMargin;
  return address - found.memory.start < reach ? &found : nullptr;
}

}  // namespace emulator

using namespace emulator;

extern "C" cudaError_t emulator_allocate(void** pointer, size_t bytes, Memory kind) {
  std::lock_guard lock(device_mutex);
  if (!pointer) return cudaErrorInvalidValue;
  if (kind == Memory::registered) {
    if (!*pointer || !bytes) return cudaErrorInvalidValue;
    if (allocation_near(uintptr_t(*pointer))) return cudaErrorHostMemoryAlreadyRegistered;
  } else {
    const size_t room = kind == Memory::device ? kDeviceBytes - device_bytes : SIZE_MAX / 2;
    *pointer = bytes && bytes <= room ? map_with_margins(bytes) : nullptr;
    if (!*pointer) return bytes ? cudaErrorMemoryAllocation : cudaSuccess;
    if (kind != Memory::pinned) emulator_mark_unwritten(*pointer, bytes);
  }
  allocations[uintptr_t(*pointer)] = {{uintptr_t(*pointer), bytes}, kind, false};
  if (kind == Memory::device) device_bytes += bytes;
  emulator_note_allocation(*pointer, bytes);
  return cudaSuccess;
}

extern "C" cudaError_t emulator_free(void* pointer, Memory kind) {
  std::lock_guard lock(device_mutex);
  const auto found = allocations.find(uintptr_t(pointer));
  const bool is_live = found != allocations.end() && !found->second.is_freed;
  if (kind == Memory::registered) {
    if (!is_live || found->second.kind != kind) return cudaErrorHostMemoryNotRegistered;
    allocations.erase(found);
    return cudaSuccess;
  }
  if (!is_live) return pointer ? cudaErrorInvalidValue : cudaSuccess;
  Allocation& allocation = found->second;
  if (kind != (allocation.kind == Memory::managed ? Memory::device : allocation.kind)) {
    return cudaErrorInvalidValue;
  }
  if (allocation.kind == Memory::device) device_bytes -= allocation.memory.size;
  release(allocation);
  return cudaSuccess;
}

extern "C" cudaError_t emulator_copy(void* to, const void* from, size_t bytes,
                                     cudaMemcpyKind kind) {
  std::lock_guard lock(device_mutex);
  if (unsigned(kind) > cudaMemcpyDefault) return cudaErrorInvalidMemcpyDirection;
  if (!bytes) return cudaSuccess;
  if (!is_usable(to, bytes) || !is_usable(from, bytes) ||
      (kind == cudaMemcpyHostToDevice && goes_the_other_way(from, to)) ||
      (kind == cudaMemcpyDeviceToHost && goes_the_other_way(to, from))) {
    return cudaErrorInvalidValue;
  }
  note_copy({uintptr_t(to), bytes});
  memmove(to, from, bytes);
  return cudaSuccess;
}

extern "C" cudaError_t emulator_fill(void* to, int value, size_t bytes) {
  std::lock_guard lock(device_mutex);
  if (!bytes) return cudaSuccess;
  if (!is_usable(to, bytes)) return cudaErrorInvalidValue;
  memset(to, value, bytes);
  return cudaSuccess;
}

extern "C" size_t emulator_free_bytes() {
  std::lock_guard lock(device_mutex);
  return kDeviceBytes - device_bytes;
}

extern "C" void* emulator_out_of_reach(const volatile void* host_address) {
  std::lock_guard lock(device_mutex);
  constexpr size_t kBytes = 1 << 30;
  if (!out_of_reach.start) out_of_reach = {uintptr_t(reserve(0, kBytes)), kBytes};
  const auto address = uintptr_t(host_address);
  const bool is_reachable = !address || allocation_near(address);  // such as pinned memory
  return reinterpret_cast<void*>(is_reachable ? address
                                              : out_of_reach.start + kBytes / 2 + address % 256);
}
