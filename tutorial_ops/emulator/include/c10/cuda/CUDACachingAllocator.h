// Scratch memory, straight from cudaMalloc.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/cuda/CUDAStream.h>

namespace c10::cuda::CUDACachingAllocator {
inline namespace emulated {

inline void* raw_alloc(size_t bytes) {
  void* memory = nullptr;
  C10_CUDA_CHECK(cudaMalloc(&memory, bytes));
  return memory;
}

inline void raw_delete(void* memory) { cudaFree(memory); }
inline void recordStream(const DataPtr&, CUDAStream) {}
inline void emptyCache() {}

struct CUDAAllocator : Allocator {
  DataPtr allocate(size_t bytes) override {
    void* memory = raw_alloc(bytes);
    return {memory, memory, raw_delete, kCPU};
  }
  DeleterFnPtr raw_deleter() const override { return raw_delete; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

inline CUDAAllocator* get() {
  static CUDAAllocator allocator;
  return &allocator;
}

}  // namespace emulated
}  // namespace c10::cuda::CUDACachingAllocator
