// Allocating, copying and filling memory. src/allocations.cpp does the work and finds the errors.
#pragma once

#include <emulator/errors.h>
#include <emulator/streams.h>
#include <stddef.h>

#include <type_traits>

enum cudaMemcpyKind {
  cudaMemcpyHostToHost,
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault,
};
enum cudaMemoryAdvise {
  cudaMemAdviseSetReadMostly = 1,
  cudaMemAdviseUnsetReadMostly,
  cudaMemAdviseSetPreferredLocation,
  cudaMemAdviseUnsetPreferredLocation,
  cudaMemAdviseSetAccessedBy,
  cudaMemAdviseUnsetAccessedBy,
};
enum { cudaHostAllocDefault, cudaHostAllocPortable, cudaHostAllocMapped };
enum { cudaHostRegisterDefault, cudaHostRegisterPortable, cudaHostRegisterMapped };
enum { cudaHostAllocWriteCombined = 4, cudaMemAttachGlobal = 1, cudaMemAttachHost = 2 };
enum { cudaCpuDeviceId = -1 };

namespace emulator {
enum class Memory { device, managed, pinned, registered };
constexpr size_t kDeviceBytes = size_t{15} << 30;
}  // namespace emulator

#pragma GCC visibility push(default)
extern "C" {
// Registered memory is the caller's own, and `*pointer` says where it is.
cudaError_t emulator_allocate(void** pointer, size_t bytes, emulator::Memory kind);
cudaError_t emulator_free(void* pointer, emulator::Memory kind);
cudaError_t emulator_copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind);
cudaError_t emulator_fill(void* to, int value, size_t bytes);
size_t emulator_free_bytes();
void emulator_note_allocation(const void* address, size_t bytes);
}
#pragma GCC visibility pop

#define EMULATOR_ALLOCATE(kind) \
  emulator::status(emulator_allocate((void**)pointer, bytes, emulator::Memory::kind))
#define EMULATOR_FREE(kind) emulator::status(emulator_free(pointer, emulator::Memory::kind))

template <typename T>
cudaError_t cudaMalloc(T** pointer, size_t bytes) {
  return EMULATOR_ALLOCATE(device);
}
template <typename T>
cudaError_t cudaMallocAsync(T** pointer, size_t bytes, cudaStream_t) {
  return EMULATOR_ALLOCATE(device);
}
template <typename T>
cudaError_t cudaMallocPitch(T** pointer, size_t* pitch, size_t width, size_t height) {
  *pitch = (width + 511) / 512 * 512;
  return cudaMalloc(pointer, *pitch * height);
}
template <typename T>
cudaError_t cudaMallocManaged(T** pointer, size_t bytes, unsigned = cudaMemAttachGlobal) {
  return EMULATOR_ALLOCATE(managed);
}
template <typename T>
cudaError_t cudaMallocHost(T** pointer, size_t bytes, unsigned = 0) {
  return EMULATOR_ALLOCATE(pinned);
}
template <typename T>
cudaError_t cudaHostAlloc(T** pointer, size_t bytes, unsigned) {
  return EMULATOR_ALLOCATE(pinned);
}
inline cudaError_t cudaHostRegister(void* start, size_t bytes, unsigned) {
  void** pointer = &start;
  return EMULATOR_ALLOCATE(registered);
}
template <typename T>
cudaError_t cudaHostGetDevicePointer(T** pointer, void* host, unsigned) {
  *pointer = static_cast<T*>(host);
  return cudaSuccess;
}

inline cudaError_t cudaFree(void* pointer) { return EMULATOR_FREE(device); }
inline cudaError_t cudaFreeAsync(void* pointer, cudaStream_t) { return EMULATOR_FREE(device); }
inline cudaError_t cudaFreeHost(void* pointer) { return EMULATOR_FREE(pinned); }
inline cudaError_t cudaHostUnregister(void* pointer) { return EMULATOR_FREE(registered); }

#undef EMULATOR_ALLOCATE
#undef EMULATOR_FREE

inline cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  if (free) *free = emulator_free_bytes();
  if (total) *total = emulator::kDeviceBytes;
  return cudaSuccess;
}

// These two are only hints.
inline cudaError_t cudaMemPrefetchAsync(const void*, size_t, int, cudaStream_t = nullptr) {
  return cudaSuccess;
}
inline cudaError_t cudaMemAdvise(const void*, size_t, cudaMemoryAdvise, int) { return cudaSuccess; }

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                                   cudaStream_t = nullptr) {
  return emulator::status(emulator_copy(to, from, bytes, kind));
}
inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return emulator::wait() ? emulator::wait() : cudaMemcpyAsync(to, from, bytes, kind);
}

inline cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                                size_t width, size_t height, cudaMemcpyKind kind) {
  cudaError_t error =
      emulator::status(width <= to_pitch && width <= from_pitch, cudaErrorInvalidPitchValue);
  for (size_t row = 0; row < height && !error; ++row) {
    error = cudaMemcpy((char*)to + row * to_pitch, (char*)from + row * from_pitch, width, kind);
  }
  return error;
}
inline cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                                     size_t width, size_t height, cudaMemcpyKind kind,
                                     cudaStream_t = nullptr) {
  return cudaMemcpy2D(to, to_pitch, from, from_pitch, width, height, kind);
}

inline cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return emulator::status(emulator_fill(to, value, bytes));
}
inline cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t = nullptr) {
  return cudaMemset(to, value, bytes);
}
inline cudaError_t cudaMemset2D(void* to, size_t pitch, int value, size_t width, size_t height) {
  cudaError_t error = emulator::status(width <= pitch, cudaErrorInvalidValue);
  for (size_t row = 0; row < height && !error; ++row) {
    error = cudaMemset((char*)to + row * pitch, value, width);
  }
  return error;
}

namespace emulator {

// A temporary, such as `&symbol`, is not a symbol.
template <typename T>
cudaError_t check_symbol(size_t bytes, size_t offset) {
  if (!std::is_reference_v<T>) return status(cudaErrorInvalidSymbol);
  return status(offset <= sizeof(T) && bytes <= sizeof(T) - offset, cudaErrorInvalidValue);
}

}  // namespace emulator

template <typename T>
cudaError_t cudaMemcpyToSymbol(T&& symbol, const void* from, size_t bytes, size_t offset = 0,
                               cudaMemcpyKind kind = cudaMemcpyHostToDevice) {
  // Nor is a name in quotes a symbol, and a copy into it would end the process.
  if (std::is_same_v<std::remove_extent_t<std::remove_reference_t<T>>, const char>) {
    return emulator::status(cudaErrorInvalidSymbol);
  }
  if (cudaError_t error = emulator::check_symbol<T>(bytes, offset)) return error;
  return cudaMemcpy((char*)&symbol + offset, from, bytes, kind);
}
template <typename T>
cudaError_t cudaMemcpyFromSymbol(void* to, T&& symbol, size_t bytes, size_t offset = 0,
                                 cudaMemcpyKind kind = cudaMemcpyDeviceToHost) {
  if (cudaError_t error = emulator::check_symbol<T>(bytes, offset)) return error;
  return cudaMemcpy(to, (char*)&symbol + offset, bytes, kind);
}
// The C forms, which take the symbol's address.
inline cudaError_t cudaMemcpyToSymbol(const void*&& symbol, const void* from, size_t bytes,
                                      size_t offset = 0,
                                      cudaMemcpyKind kind = cudaMemcpyHostToDevice) {
  return cudaMemcpy((char*)symbol + offset, from, bytes, kind);
}
inline cudaError_t cudaMemcpyFromSymbol(void* to, const void*&& symbol, size_t bytes,
                                        size_t offset = 0,
                                        cudaMemcpyKind kind = cudaMemcpyDeviceToHost) {
  return cudaMemcpy(to, (char*)symbol + offset, bytes, kind);
}
template <typename T>
cudaError_t cudaMemcpyToSymbolAsync(T& symbol, const void* from, size_t bytes, size_t offset = 0,
                                    cudaMemcpyKind kind = cudaMemcpyHostToDevice,
                                    cudaStream_t = nullptr) {
  return cudaMemcpyToSymbol(symbol, from, bytes, offset, kind);
}
template <typename T>
cudaError_t cudaMemcpyFromSymbolAsync(void* to, T& symbol, size_t bytes, size_t offset = 0,
                                      cudaMemcpyKind kind = cudaMemcpyDeviceToHost,
                                      cudaStream_t = nullptr) {
  return cudaMemcpyFromSymbol(to, symbol, bytes, offset, kind);
}
template <typename T>
cudaError_t cudaGetSymbolAddress(void** address, T& symbol) {
  *address = (void*)&symbol;
  return cudaSuccess;
}
template <typename T>
cudaError_t cudaGetSymbolSize(size_t* bytes, T& symbol) {
  *bytes = sizeof symbol;
  return cudaSuccess;
}
