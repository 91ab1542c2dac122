#include <ATen/AccumulateType.h>
#include <ATen/DeviceGuard.h>
#include <ATen/TensorOperators.h>
#include <ATen/ceil_div.h>
#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/detail/KernelUtils.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAMathCompat.h>
#include <torch/library.h>

#include <ATen/cuda/CUDAApplyUtils.cuh>
#include <ATen/native/cuda/KernelUtils.cuh>
#include <ATen/native/cuda/block_reduce.cuh>
#include <THC/THCAtomics.cuh>
#include <THC/THCDeviceUtils.cuh>
#include <cassert>

#include "checks.h"

using Accessor = at::PackedTensorAccessor32<float, 1, at::RestrictPtrTraits>;

struct Parameters {
  int count;
  const float* x;
  float* y;
};

__constant__ Parameters constants;

__global__ void add_one(const float* x, float* y, int count) {
  CUDA_KERNEL_LOOP(i, count) y[i] = x[i] + 1;  // add_one
}

__global__ void by_struct(Parameters p) {
  if (threadIdx.x < p.count) p.y[threadIdx.x] = p.x[threadIdx.x] + 1;  // by_struct
}

__global__ void by_constant() {
  const int i = threadIdx.x;
  if (i < constants.count) constants.y[i] = constants.x[i] + 1;  // by_constant
}

__global__ void by_accessor(Accessor x, Accessor y, int extra) {
  if (threadIdx.x < x.size(0) + extra) y[threadIdx.x] = x[threadIdx.x] + 1;  // by_accessor
}

__global__ void by_table(float* const* table, int count) {
  if (threadIdx.x < count) table[1][threadIdx.x] = table[0][threadIdx.x] + 1;  // by_table
}

__global__ void make_table(float** table, float* x, float* y) {
  table[0] = x;
  table[1] = y;
}

__global__ void by_range(const float* begin, const float* end, float* y) {
  if (begin + threadIdx.x < end) y[threadIdx.x] = begin[threadIdx.x] + 1;  // by_range
}

__global__ void racing(float* y) {
  y[0] += threadIdx.x;  // racing
}

__global__ void asserting(int count) {
  assert(count < 0);  // asserting
}

// Adds 1 to each element of x, and to `extra` more.
at::Tensor launch(const std::string& how, at::Tensor x, int64_t extra) {
  at::Tensor y = at::empty_like(x, at::MemoryFormat::Contiguous);
  const int count = x.numel() + extra;
  float* out = y.data_ptr<float>();
  if (how == "direct") add_one<<<1, 32>>>(x.const_data_ptr<float>(), out, count);
  if (how == "temporary") add_one<<<1, 32>>>(x.clone().data_ptr<float>(), out, count);
  if (how == "struct") by_struct<<<1, 32>>>({count, x.data_ptr<float>(), out});
  if (how == "range") by_range<<<1, 32>>>(x.data_ptr<float>(), x.data_ptr<float>() + count, out);
  if (how == "accessor") {
    by_accessor<<<1, 32>>>(x.packed_accessor32<float, 1, at::RestrictPtrTraits>(),
                           y.packed_accessor32<float, 1, at::RestrictPtrTraits>(), extra);
  }
  if (how == "function pointer") {
    auto kernel = add_one;
    kernel<<<1, 32>>>(static_cast<float*>(x.data_ptr()), out, count);
  }
  if (how == "constant") {
    const Parameters parameters{count, x.data_ptr<float>(), out};
    C10_CUDA_CHECK(cudaMemcpyToSymbol(constants, &parameters, sizeof parameters));
    by_constant<<<1, 32>>>();
  }
  if (how == "table" || how == "table from a kernel") {
    float *pointers[] = {x.data_ptr<float>(), out}, **table;
    C10_CUDA_CHECK(cudaMalloc(&table, sizeof pointers));
    if (how == "table") cudaMemcpy(table, pointers, sizeof pointers, cudaMemcpyHostToDevice);
    if (how != "table") make_table<<<1, 1>>>(table, pointers[0], out);
    by_table<<<1, 32>>>(table, count);
    C10_CUDA_CHECK(cudaFree(table));
  }
  if (how == "with a view") {
    const float* whole = x.data_ptr<float>();
    add_one<<<1, 32>>>(whole, out, 1);
    add_one<<<1, 32>>>(x.narrow(0, 0, 1).data_ptr<float>(), out, 1);
    add_one<<<1, 32>>>(whole, out, count);
  }
  if (how == "freed") {
    const float* dense = x.contiguous().data_ptr<float>();
    const at::Tensor same_size = y.clone();
    add_one<<<1, 32>>>(dense, out, count);
  }
  if (how == "freed earlier") {
    at::Tensor copy = x.contiguous();
    const float* dense = copy.data_ptr<float>();
    add_one<<<1, 32>>>(dense, out, count);
    copy.reset();
    add_one<<<1, 32>>>(dense, out, count);
  }
  if (how == "cudaFree") {
    auto* scratch = static_cast<float*>(c10::cuda::CUDACachingAllocator::raw_alloc(4 * count));
    c10::cuda::CUDACachingAllocator::raw_delete(scratch);
    add_one<<<1, 32>>>(scratch, out, count);
  }
  if (how == "host") add_one<<<1, 32>>>(std::vector<float>(count).data(), out, count);
  if (how == "unwritten" || how == "zeroed") {
    at::Tensor scratch = at::empty_like(y);
    if (how == "zeroed") scratch.zero_();
    add_one<<<1, 32>>>(scratch.data_ptr<float>(), out, count);
  }
  if (how == "race") racing<<<1, 32>>>(y.zero_().data_ptr<float>());
  if (how == "assert") asserting<<<1, 1>>>(count);
  if (how == "large block") add_one<<<1, 2048>>>(x.data_ptr<float>(), out, count);
  if (how == "exit") exit(EXIT_FAILURE);
  if (how == "abort") std::abort();
  return y;
}

void fill_address(int64_t address, int64_t count) {
  auto* x = reinterpret_cast<float*>(address);
  add_one<<<1, 32>>>(x, x, count);
}

at::Tensor marked_cuda(const at::Tensor& x) {
  CHECK_CUDA(x);
  const at::cuda::OptionalCUDAGuard guard(at::device_of(x));
  const at::Tensor dense = x.contiguous();
  at::Tensor y = at::empty_like(dense);
  add_one<<<at::ceil_div<int>(x.numel(), 32), 32, 0, at::cuda::getCurrentCUDAStream()>>>(
      dense.data_ptr<float>(), y.data_ptr<float>(), x.numel());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}

C10_LAUNCH_BOUNDS_1(64)
__global__ void statistics(at::cuda::detail::TensorInfo<const float, int> x, at::Half* halves,
                           uint8_t* count, float* results) {
  __shared__ float partial[C10_WARP_SIZE];
  using Sum = at::acc_type<at::Half, true>;
  const Sum value = x.data[at::cuda::detail::IndexToOffset<const float, int, -1>::get(threadIdx.x, x)];
  const Sum sum = at::native::cuda_utils::BlockReduceSum(value, partial);
  if (threadIdx.x == 0) results[0] = sum;
  gpuAtomicMax(results + 1, c10::cuda::compat::abs(value));
  at::native::fastAtomicAdd(halves, 0, 1, at::Half(0.5f), true);
  atomicAdd(count, uint8_t(1));
}

// The sum, the largest magnitude, half the count and the count, and then the GPU's version.
at::Tensor through_torch_headers(const at::Tensor& x) {
  const c10::cuda::CUDAGuard guard(x.get_device());
  C10_CUDA_CHECK(cudaSetDevice(x.get_device()));
  const at::cuda::CUDAStreamGuard stream_guard(at::cuda::getStreamFromPool());
  const auto on_gpu = at::TensorOptions().device(at::kCUDA, at::cuda::current_device());
  at::Tensor halves = at::zeros({1}, on_gpu.dtype(at::kHalf));
  at::Tensor count = at::zeros({1}, on_gpu.dtype(at::kByte)), results = at::zeros({5}, on_gpu);
  statistics<<<1, x.numel()>>>(at::cuda::detail::getTensorInfo<const float, int>(x),
                               halves.data_ptr<at::Half>(), count.data_ptr<uint8_t>(),
                               results.data_ptr<float>());
  at::cuda::CUDAEvent done;
  done.record();
  done.synchronize();
  results[2] = halves[0];
  results[3] = count[0];
  const cudaDeviceProp* gpu = at::cuda::getCurrentDeviceProperties();
  results[4] = 10 * gpu->major + gpu->minor;
  return results;
}

TORCH_LIBRARY_IMPL(host_code, CUDA, m) {
  m.impl("both", &marked_cuda);
  m.impl("composite", &marked_cuda);
  m.impl("in_place", [](at::Tensor& x) {
    add_one<<<1, 32>>>(x.data_ptr<float>(), x.data_ptr<float>(), x.numel());
  });
}
