// Where in the source a thread is. It takes the whole call stack to say so: an access inside
// atomicAdd belongs to the line that called it, and two calls of a function with a barrier in it
// are two barriers.
#include <dlfcn.h>
#include <unwind.h>

#include <algorithm>
#include <unordered_map>

#include "state.h"

namespace emulator {
namespace {

constexpr size_t kMaxSites = 1 << 19;  // what fits in a Record

struct KnownSite {
  uint64_t hash;
  Site site;
};

std::vector<Calls> site_calls(1);  // site 0 is nowhere
std::unordered_map<uint64_t, Site> sites_by_hash;
KnownSite recent_sites[1024];
void* library_base;
uintptr_t library_pages[64];  // pages already found to be the library's, as dladdr is slow

void* library_of(uintptr_t address) {
  Dl_info info;
  return dladdr(reinterpret_cast<void*>(address), &info) ? info.dli_fbase : nullptr;
}

[[gnu::always_inline]] inline void walk(Calls& calls) {
  constexpr int kDepth = sizeof calls.addresses / sizeof calls.addresses[0];
  calls.depth = 0;
#if (defined(__x86_64__) || defined(__aarch64__)) && !defined(EMULATOR_PORTABLE)
  // Each frame starts with its caller's frame and the return address.
  auto* frame = static_cast<const uintptr_t*>(__builtin_frame_address(0));
  while (calls.depth < kDepth && kernel_stack.holds(uintptr_t(frame), 2 * sizeof *frame)) {
    calls.addresses[calls.depth++] = frame[1];
    frame = reinterpret_cast<const uintptr_t*>(frame[0]);
  }
#else
  _Unwind_Backtrace(
      [](_Unwind_Context* frame, void* state) {
        Calls& calls = *static_cast<Calls*>(state);
        calls.addresses[calls.depth++] = _Unwind_GetIP(frame);
        return calls.depth < kDepth ? _URC_NO_REASON : _URC_END_OF_STACK;
      },
      &calls);
#endif
}

}  // namespace

void reset_sites() {
  site_calls.resize(1);
  sites_by_hash.clear();
  std::fill(std::begin(recent_sites), std::end(recent_sites), KnownSite{});
  library_base = library_of(uintptr_t(current_grid->body));
  std::fill(std::begin(library_pages), std::end(library_pages), 0);
}

Calls current_calls() {
  Calls calls{};
  walk(calls);
  return calls;
}

uint64_t hash_of(const Calls& calls) {
  uint64_t hash = 1;
  for (int i = 0; i < calls.depth; ++i) hash = (hash + calls.addresses[i]) * 0x9e3779b97f4a7c15;
  return hash;
}

Site current_site() {
  Calls calls;
  walk(calls);
  const uint64_t hash = hash_of(calls);
  KnownSite& recent = recent_sites[hash >> 54];
  if (recent.hash == hash) return recent.site;

  Uninterrupted guard;
  Site& site = sites_by_hash[hash];
  if (!site && site_calls.size() < kMaxSites) {
    site = site_calls.size();
    site_calls.push_back(calls);
  }
  recent = {hash, site};
  return site;
}

Site site_count() { return site_calls.size(); }

const Calls& calls_of(Site site) { return site_calls[site]; }

Calls in_kernel_library(const Calls& calls) {
  Calls offsets{};
  for (int i = 0; i < calls.depth; ++i) {
    // The byte before a return address belongs to the call, and so to the caller's line.
    const uintptr_t call = calls.addresses[i] - 1;
    if (library_of(call) == library_base) {
      offsets.addresses[offsets.depth++] = call - uintptr_t(library_base);
    }
  }
  return offsets;
}

// Literals, __device__ and __constant__ variables.
bool is_library_data(uintptr_t address) {
  constexpr size_t kPage = 4096;
  uintptr_t& known = library_pages[address / kPage % std::size(library_pages)];
  if (known == address / kPage + 1) return true;
  Uninterrupted guard;
  if (library_of(address) != library_base) return false;
  known = address / kPage + 1;
  return true;
}

}  // namespace emulator
