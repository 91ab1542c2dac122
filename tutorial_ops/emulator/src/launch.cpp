// The ways into the runtime: a launch from C++, and the call from Python that may surround it.
#include <cstdio>
#include <cstring>
#include <map>
#include <stdexcept>
#include <string>

#include "state.h"

namespace emulator {

std::recursive_mutex device_mutex;
const Call* current_call = nullptr;
const Grid* current_grid = nullptr;
bool sanitizing = false;

namespace {

// Set by Runtime.observing() of runtime.py, for the launches and allocations of one thread.
thread_local bool (*pointer_observer)(int position, uintptr_t address);
thread_local void (*allocation_observer)(uintptr_t address, size_t bytes);

std::map<const void*, size_t> dynamic_shared_limits;  // as cudaFuncSetAttribute has set them

// It also lowers the limit on shared memory to the kernel's own.
cudaError_t check_configuration(LaunchShape& shape) {
  const dim3 blocks = shape.blocks, threads = shape.threads;
  auto within = [](dim3 extent, dim3 limit) {
    return extent.x >= 1 && extent.y >= 1 && extent.z >= 1 && extent.x <= limit.x &&
           extent.y <= limit.y && extent.z <= limit.z;
  };
  if (!within(blocks, {0x7fffffff, 65535, 65535}) || !within(threads, {1024, 1024, 64}) ||
      threads.x * threads.y * threads.z > 1024) {
    return cudaErrorInvalidConfiguration;
  }
  if (const auto own = dynamic_shared_limits.find(shape.kernel);
      own != dynamic_shared_limits.end()) {
    if (shape.shared_bytes > own->second) return cudaErrorInvalidValue;
  } else if (shape.kernel) {
    shape.shared_limit = kMaxSharedBytes;
  }
  return shape.shared_bytes > shape.shared_limit ? cudaErrorInvalidValue : cudaSuccess;
}

std::string in_words(const Fault& report) {
  auto name = [](const Party& party) {
    char text[128];
    snprintf(text, sizeof text, "thread (%u, %u, %u) of block (%u, %u, %u)", party.thread.x,
             party.thread.y, party.thread.z, party.block.x, party.block.y, party.block.z);
    return std::string(text);
  };
  std::string action = report.action;
  auto fill = [&](const std::string& gap, const std::string& text) {
    if (size_t at = action.find(gap); at != action.npos) action.replace(at, gap.size(), text);
  };
  fill("{other}", name(report.other));
  if (out_of_reach.holds(report.address, 1)) fill("{place}", report.place);
  fill("{place}",
       "memory that is not its own (an illegal memory access). Check its indices with "
       "load_kernels(source, sanitize=True), and that every tensor is on the CPU");
  return report.kind + (" in an emulated kernel: " + name(report.culprit)) + " " + action + ".";
}

bool was_refused() { return fault.kind && strcmp(fault.kind, "launch") == 0; }

// On a GPU, PyTorch's next call would raise. Here no such call looks, so the launch itself throws,
// unless it was made through ctypes, where an exception would end the process.
void report_to_extension(bool may_throw) {
  if (was_refused()) {
    *emulator_last_error() = cudaErrorInvalidValue;
  } else if (may_throw) {
    throw std::runtime_error(in_words(fault));
  } else {
    fprintf(stderr, "%s\n", in_words(fault).c_str());
    *current_grid->failure = {error_of_fault(), false};
  }
}

}  // namespace

cudaError_t error_of_fault() {
  const std::string kind = fault.kind;
  return kind == "out-of-bounds" ? cudaErrorIllegalAddress
         : kind == "misaligned"  ? cudaErrorMisalignedAddress
         : kind == "assertion"   ? cudaErrorAssert
                                 : cudaErrorLaunchFailure;
}

}  // namespace emulator

using namespace emulator;

extern "C" cudaError_t* emulator_last_error() {
  static thread_local cudaError_t error = cudaSuccess;
  return &error;
}

extern "C" void emulator_observe(bool (*pointer)(int, uintptr_t),
                                 void (*allocation)(uintptr_t, size_t)) {
  pointer_observer = pointer;
  allocation_observer = allocation;
}

extern "C" bool emulator_allows_pointer(int position, const volatile void* address) {
  return !pointer_observer || pointer_observer(position, uintptr_t(address));
}

extern "C" void emulator_note_allocation(const void* address, size_t bytes) {
  if (allocation_observer) allocation_observer(uintptr_t(address), bytes);
}

extern "C" void emulator_limit_dynamic_shared(const void* kernel, size_t bytes) {
  std::lock_guard lock(device_mutex);
  dynamic_shared_limits[kernel] = bytes;
}

extern "C" void emulator_launch(LaunchShape shape, Thread body, const void* closure,
                                size_t closure_size) {
  if (in_kernel()) {
    fail(blame("crash",
               "launched a kernel, but the CPU emulator does not support dynamic parallelism"));
  }
  std::lock_guard lock(device_mutex);
  if (cudaError_t error = check_configuration(shape)) {
    *emulator_last_error() = error;
    return;
  }
  static Grid grid;
  grid = {shape, body, {reinterpret_cast<uintptr_t>(closure), closure_size}};
  current_grid = &grid;
  sanitizing = current_call && current_call->sanitize;
  reset_sites();
  reset_shared();
  reset_sanitizer();
  if (current_trace()) reset_trace();
  if (sanitizing) reset_order();
  run_trapped();
  restore_arguments();
  if (current_trace() && !fault.kind) finish_trace();
  if (sanitizing) reset_races();
  fflush(stdout);
  if (fault.kind && !current_call) report_to_extension(shape.may_throw);
}

extern "C" void emulator_check_launch_bounds(unsigned most) {
  if (!in_kernel()) return;
  const dim3 size = current_grid->threads;
  if (size.x * size.y * size.z > most) {
    fail(blame("launch", "the block has %u threads, but its __launch_bounds__ allow %u",
               size.x * size.y * size.z, most));
  }
}

// Returns the launcher's status, or -1 if there is no memory for the windows.
extern "C" int emulator_call(const Call* call, Fault* report) {
  std::lock_guard lock(device_mutex);
  Windows windows(*call);
  if (!windows.ok()) return -1;
  fault = {};
  current_call = call;
  int status = call->launcher(call->configuration, call->arguments);
  if (status == cudaSuccess && call->sanitize) replay_if_in_doubt(*call, windows);
  current_call = nullptr;
  if (was_refused()) windows.undo();
  *report = fault;
  for (Party* party : {&report->culprit, &report->other}) {
    party->calls = in_kernel_library(party->calls);
  }
  return status;
}
