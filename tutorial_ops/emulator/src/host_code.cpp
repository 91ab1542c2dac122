// The runtime's side of include/emulator/host.h and guarded.h.
#include <dlfcn.h>
#include <emulator/guarded.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "state.h"

bool emulator_poses_as_gpu = true;
emulator::Guard emulator_guard;

extern "C" bool emulator_in_kernel() { return emulator::in_kernel(); }

namespace emulator {
namespace {

// `_Move` of guarded_launches.py: a pointer that has to follow its tensor to the sanitizer's copy.
struct Move {
  uintptr_t slot;  // where the pointer is kept
  uintptr_t value;
  uintptr_t tensor;  // the tensor's first byte, near which `value` lies
};

struct Relaunch {
  const GuardedLaunch* request;
  size_t move_count;
  const Move* moves;
};

constexpr size_t kLargestTable = 1 << 20;  // a larger tensor is not searched for pointers

// What the host has copied into __constant__ and __device__ variables, which may be pointers.
struct CopiedVariable {
  void* library;
  Range memory;
};
std::vector<CopiedVariable> copied_variables;

void* library_with(const void* address) {
  Dl_info info;
  return dladdr(address, &info) ? info.dli_fbase : nullptr;
}

uintptr_t in_copy(uintptr_t address) {
  for (int i = 0; i < current_call->window_count; ++i) {
    const Window& window = current_call->windows[i];
    const size_t offset = address - uintptr_t(window.home);
    if (offset < window.size) return uintptr_t(window.base) + offset;
  }
  return address;
}

// A kernel may have stored a pointer for a later one. It must not lead into a copy, which will go.
void point_back_home() {
  const Window *first = current_call->windows, *last = first + current_call->window_count;
  for (const Window* window = first; window != last; ++window) {
    if (window->size > kLargestTable) continue;
    const uintptr_t start = uintptr_t(window->base), end = start + window->size;
    for (uintptr_t slot = (start + 7) / 8 * 8; slot + 8 <= end; slot += 8) {
      uintptr_t& value = *reinterpret_cast<uintptr_t*>(slot);
      if (value < uintptr_t(first->base) || value > uintptr_t(last[-1].base) + last[-1].size)
        continue;
      for (const Window* target = first; target != last; ++target) {
        const size_t offset = value - uintptr_t(target->base);
        if (offset > target->size) continue;
        value = uintptr_t(target->home) + offset;
        break;
      }
    }
  }
}

}  // namespace

void note_copy(Range memory) {
  void* library = library_with(reinterpret_cast<void*>(memory.start));
  auto has_it = [&](const CopiedVariable& v) { return v.memory.holds(memory.start, memory.size); };
  if (!library || std::any_of(copied_variables.begin(), copied_variables.end(), has_it)) return;
  copied_variables.push_back({library, memory});
}

}  // namespace emulator

using namespace emulator;

// The launcher that Runtime.run is given for an extension's launch. It may be called again.
extern "C" int emulator_relaunch(const Relaunch* relaunch, void**) {
  const GuardedLaunch& request = *relaunch->request;
  auto set_pointers = [&](bool to_copies) {
    for (size_t i = 0; i < relaunch->move_count; ++i) {
      const Move& move = relaunch->moves[i];
      auto* slot = reinterpret_cast<uintptr_t*>(in_copy(move.slot));
      // The table may lie in a large tensor, and outside a kernel nothing handles the page fault.
      current_windows->copy_on_demand(uintptr_t(slot));
      const uintptr_t moved = move.value + in_copy(move.tensor) - move.tensor;
      if (*slot == (to_copies ? move.value : moved)) *slot = to_copies ? moved : move.value;
    }
  };
  const cudaError_t earlier = std::exchange(*emulator_last_error(), cudaSuccess);
  set_pointers(true);
  emulator_launch(*request.shape, request.body, request.closure, request.closure_size);
  set_pointers(false);
  point_back_home();
  return std::exchange(*emulator_last_error(), earlier);
}

extern "C" const char* emulator_error_string(int error) {
  return cudaGetErrorString(cudaError_t(error));
}

// Returns false after the last of those in the kernel's library.
extern "C" int emulator_copied_variable(const GuardedLaunch* request, int index, Range* memory) {
  std::lock_guard lock(device_mutex);
  for (const CopiedVariable& variable : copied_variables) {
    if (variable.library != library_with(reinterpret_cast<void*>(request->body))) continue;
    *memory = variable.memory;
    if (index-- == 0) return true;
  }
  return false;
}

// Gives the start, the size, and whether it has been freed.
extern "C" int emulator_find_allocation(uintptr_t address, uintptr_t* found) {
  std::lock_guard lock(device_mutex);
  const Allocation* allocation = allocation_near(address);
  if (!allocation) return false;
  found[0] = allocation->memory.start;
  found[1] = allocation->memory.size;
  found[2] = allocation->is_freed;
  return true;
}

// For a library that cannot take an exception: CUDA's next call returns the error.
extern "C" void emulator_fail_launch(const GuardedLaunch* request, int was_refused) {
  if (was_refused) *emulator_last_error() = cudaErrorInvalidConfiguration;
  if (!was_refused) *request->shape->failure = {error_of_fault(), false};
}

extern "C" int emulator_is_mapped(uintptr_t address) {
  const size_t page = sysconf(_SC_PAGESIZE);
  return msync(reinterpret_cast<void*>(address / page * page), page, MS_ASYNC) == 0;
}
