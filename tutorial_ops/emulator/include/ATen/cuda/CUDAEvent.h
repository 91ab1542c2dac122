#pragma once

#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>

#include <memory>

namespace at::cuda {
inline namespace emulated_context {

class CUDAEvent {
 public:
  CUDAEvent(unsigned flags = cudaEventDisableTiming) {
    cudaEvent_t made = nullptr;
    C10_CUDA_CHECK(cudaEventCreateWithFlags(&made, flags));
    event_.reset(made, [](cudaEvent_t event) { cudaEventDestroy(event); });
  }

  cudaEvent_t event() const { return event_.get(); }
  operator cudaEvent_t() const { return event(); }
  void record(const CUDAStream& stream = {}) { C10_CUDA_CHECK(cudaEventRecord(event(), stream)); }
  void block(const CUDAStream&) {}
  bool query() const { return true; }
  void synchronize() const { C10_CUDA_CHECK(cudaEventSynchronize(event())); }
  float elapsed_time(const CUDAEvent& end) const {
    float milliseconds = 0;
    C10_CUDA_CHECK(cudaEventElapsedTime(&milliseconds, event(), end));
    return milliseconds;
  }

 private:
  std::shared_ptr<std::remove_pointer_t<cudaEvent_t>> event_;
};

}  // namespace emulated_context
}  // namespace at::cuda
