// Streams and events. Every call ends before it returns, which is an order that every stream
// allows.
#pragma once

#include <emulator/errors.h>

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
using cudaHostFn_t = void (*)(void* data);
using cudaStreamCallback_t = void (*)(cudaStream_t, cudaError_t, void* data);

#define CUDART_CB
#define cudaStreamLegacy ((cudaStream_t)1)
#define cudaStreamPerThread ((cudaStream_t)2)
// Macros, as in CUDA, where `cudaStreamDefault` can therefore stand for the null stream.
#define cudaStreamDefault 0
#define cudaStreamNonBlocking 1
#define cudaEventDefault 0
#define cudaEventWaitDefault 0
#define cudaEventBlockingSync 1
#define cudaEventDisableTiming 2

namespace emulator {
enum class EventCall { record, wait, destroy };
EMULATOR_PER_LIBRARY bool has_warned_of_times = false;
}  // namespace emulator

#pragma GCC visibility push(default)
extern "C" {
cudaStream_t emulator_new_stream();
cudaEvent_t emulator_new_event(bool is_timed);
cudaError_t emulator_use_event(cudaEvent_t event, emulator::EventCall call);
cudaError_t emulator_elapsed_time(float* milliseconds, cudaEvent_t start, cudaEvent_t end,
                                  bool* has_warned);
}
#pragma GCC visibility pop

inline cudaError_t cudaDeviceSynchronize() { return emulator::wait(); }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return emulator::wait(); }
inline cudaError_t cudaStreamQuery(cudaStream_t) { return emulator::wait(); }

inline cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  if (stream) *stream = emulator_new_stream();
  return emulator::status(stream, cudaErrorInvalidValue);
}
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return cudaStreamCreate(stream);
}
inline cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  return cudaStreamCreate(stream);
}
inline cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return emulator::status(stream, cudaErrorInvalidResourceHandle);
}
inline cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = 0;
  return cudaSuccess;
}

enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
inline cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

inline cudaError_t cudaLaunchHostFunc(cudaStream_t, cudaHostFn_t function, void* data) {
  function(data);
  return cudaSuccess;
}
inline cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback,
                                         void* data, unsigned) {
  callback(stream, emulator::wait(), data);
  return cudaSuccess;
}

inline cudaError_t cudaEventCreate(cudaEvent_t* event, unsigned flags = cudaEventDefault) {
  if (event) *event = emulator_new_event(!(flags & cudaEventDisableTiming));
  return emulator::status(event, cudaErrorInvalidValue);
}
inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return cudaEventCreate(event, flags);
}
inline cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return emulator::status(emulator_use_event(event, emulator::EventCall::destroy));
}
inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t = nullptr) {
  return emulator::status(emulator_use_event(event, emulator::EventCall::record));
}
inline cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t event, unsigned = 0) {
  return emulator::status(emulator_use_event(event, emulator::EventCall::wait));
}
inline cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return emulator::wait() ? emulator::wait() : cudaStreamWaitEvent(nullptr, event);
}
inline cudaError_t cudaEventQuery(cudaEvent_t event) { return cudaEventSynchronize(event); }
inline cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return emulator::status(
      emulator_elapsed_time(milliseconds, start, end, &emulator::has_warned_of_times));
}
