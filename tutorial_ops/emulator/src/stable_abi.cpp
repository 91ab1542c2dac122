// The guards, streams and error checks of PyTorch's stable ABI, for one device with one stream.
// Each returns 0 for success.
#include <cuda_runtime.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string>

struct CUDAGuardOpaque;
struct CUDAStreamGuardOpaque;
struct DeviceGuardOpaque;
struct StreamOpaque;

extern "C" {

int32_t emulator_create_device_guard(int32_t device, DeviceGuardOpaque** guard) {
  *guard = nullptr;
  return device > 0;
}

int32_t emulator_device_guard_set_index(DeviceGuardOpaque*, int32_t device) { return device > 0; }

int32_t emulator_delete_device_guard(DeviceGuardOpaque*) { return 0; }

int32_t emulator_create_cuda_guard(int32_t device, CUDAGuardOpaque** guard) {
  *guard = nullptr;
  return device > 0;
}

int32_t emulator_cuda_guard_set_index(CUDAGuardOpaque*, int32_t device) { return device > 0; }

int32_t emulator_delete_cuda_guard(CUDAGuardOpaque*) { return 0; }

int32_t emulator_create_cuda_stream_guard(void*, int32_t device, CUDAStreamGuardOpaque** guard) {
  *guard = nullptr;
  return device > 0;
}

int32_t emulator_delete_cuda_stream_guard(CUDAStreamGuardOpaque*) { return 0; }

int32_t emulator_get_current_device_index(int32_t* device) {
  *device = 0;
  return 0;
}

int32_t emulator_get_current_stream(int32_t device, StreamOpaque** stream) {
  *stream = nullptr;
  return device > 0;
}

int32_t emulator_stream_id(StreamOpaque*, int64_t* id) {
  *id = 0;
  return 0;
}

int32_t emulator_delete_stream(StreamOpaque*) { return 0; }

int32_t emulator_stream_native_handle(StreamOpaque*, void** stream) {
  *stream = nullptr;
  return 0;
}

int32_t emulator_get_current_cuda_stream(int32_t device, void** stream) {
  *stream = nullptr;
  return device > 0;
}

int32_t emulator_get_cuda_stream_from_pool(bool, int32_t device, void** stream) {
  *stream = nullptr;
  return device > 0;
}

int32_t emulator_set_current_cuda_stream(void*, int32_t device) { return device > 0; }

int32_t emulator_cuda_stream_synchronize(void*, int32_t) {
  return cudaDeviceSynchronize() != cudaSuccess;
}

int32_t emulator_cuda_check_msg(int32_t error, const char*, const char*, uint32_t, bool,
                                char** message) {
  *message = nullptr;
  if (error == cudaSuccess) return 0;
  cudaGetLastError();
  *message = strdup((std::string("CUDA error: ") + cudaGetErrorString(cudaError_t(error))).c_str());
  return 0;
}

void emulator_cuda_free_error_msg(char* message) { free(message); }

}  // extern "C"
