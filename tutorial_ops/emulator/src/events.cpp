// Streams and events. A handle is only a number, so a wrong one is an error and not a crash.
#include <chrono>
#include <cstdio>
#include <map>
#include <optional>

#include "state.h"

namespace emulator {
namespace {

struct EventState {
  bool is_timed;
  std::optional<std::chrono::steady_clock::time_point> recorded_at;
};

std::map<cudaEvent_t, EventState> live_events;
uintptr_t last_handle = 0x1000;

}  // namespace
}  // namespace emulator

using namespace emulator;

extern "C" cudaStream_t emulator_new_stream() {
  std::lock_guard lock(device_mutex);
  return reinterpret_cast<cudaStream_t>(++last_handle);
}

extern "C" cudaEvent_t emulator_new_event(bool is_timed) {
  std::lock_guard lock(device_mutex);
  const auto event = reinterpret_cast<cudaEvent_t>(++last_handle);
  live_events[event] = {is_timed, {}};
  return event;
}

extern "C" cudaError_t emulator_use_event(cudaEvent_t event, EventCall call) {
  std::lock_guard lock(device_mutex);
  const auto found = live_events.find(event);
  if (found == live_events.end()) return cudaErrorInvalidResourceHandle;
  if (call == EventCall::destroy) live_events.erase(found);
  if (call == EventCall::record && found->second.is_timed) {
    found->second.recorded_at = std::chrono::steady_clock::now();
  }
  return cudaSuccess;
}

extern "C" cudaError_t emulator_elapsed_time(float* milliseconds, cudaEvent_t start,
                                             cudaEvent_t end, bool* has_warned) {
  std::lock_guard lock(device_mutex);
  if (!milliseconds) return cudaErrorInvalidValue;
  for (cudaEvent_t event : {start, end}) {
    if (!live_events.count(event) || !live_events[event].recorded_at) {
      return cudaErrorInvalidResourceHandle;
    }
  }
  const auto elapsed = *live_events[end].recorded_at - *live_events[start].recorded_at;
  *milliseconds = std::chrono::duration<float, std::milli>(elapsed).count();
  if (!std::exchange(*has_warned, true)) {
    fputs("cudaEventElapsedTime is timing the CPU emulator. Its times say nothing about a GPU's.\n",
          stderr);
  }
  return cudaSuccess;
}
