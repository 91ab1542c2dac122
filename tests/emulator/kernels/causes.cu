// Faults that one run cannot name, each beside the sound kernels that look most like it.
#include <cuda_fp16.h>
#include <mma.h>

#include <cstdint>

// Fences.

// The block that takes the last ticket adds up the others' parts.
__global__ void last_adds(float* parts, unsigned* tickets, float* total, int how) {
  if (how == 5 || how == 6) atomicAdd(parts, 1.f);
  if (how != 5 && how != 6) parts[blockIdx.x] = 1;
  if (how == 0) __threadfence();
  if (how == 2) __threadfence_block();
  const unsigned ticket = atomicAdd(tickets, 1);
  if (how == 3) __threadfence();
  if ((how == 4 || how == 6 ? blockIdx.x : ticket) != gridDim.x - 1) return;
  for (int b = 0; b < gridDim.x; ++b) *total += parts[b];
}

__global__ void locked_add(int* lock, float* total, bool fenced) {
  while (atomicCAS(lock, 0, 1) != 0);
  total[0] += 1;
  if (fenced) __threadfence();
  atomicExch(lock, 0);
}

__global__ void relay(volatile int* ready, int* sums, bool fenced) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i > 0) {
    while (ready[i - 1] == 0);
  }
  sums[i] = (i > 0 ? sums[i - 1] : 0) + 1;
  if (fenced) __threadfence();
  ready[i] = 1;
}

// A cell that is used again in each turn of a loop.

__global__ void subtract_first(const float* x, float* y, int rows, int writer, int how) {
  __shared__ float first;
  for (int row = 0; row < rows; ++row) {
    if (threadIdx.x == writer) first = x[row * blockDim.x];
    if (how != 2) __syncthreads();
    y[row * blockDim.x + threadIdx.x] = x[row * blockDim.x + threadIdx.x] - first;
    if (how != 1) __syncthreads();
  }
}

// Unwritten global memory.

template <typename T>
__global__ void copy(const T* x, T* y) {
  y[threadIdx.x] = x[threadIdx.x];
}

__global__ void use(int* w, float* f, int* out, int how) {
  const int t = threadIdx.x;
  if (how == 0) out[t] = atomicAdd(w, 1);
  if (how == 1) atomicAdd(f, 1.f);
  if (how == 2) f[t] += 1;
  if (how == 3) atomicMax(w, t + 1);
  if (how == 4) atomicMin(w, -t - 1);
  if (how == 5) f[t] = fmaxf(f[t], t + 1);
  if (how == 6) f[t] = t + 0 * f[t];
  if (how == 7) out[w[t]] = t;
  if (how == 8) out[t] = 8 / w[t];
  for (int i = 0; how == 9 && i < w[t]; ++i) out[t] = 0;
  if (how == 10 && t == 0) {
    while (atomicCAS(w, 0, 1) != 0);
    atomicExch(w, 0);
  }
}

// Each thread loads four numbers of a padded row, and should use only the first `n` of the row.
__global__ void padded(float* x, const float* bias, float* y, int n, int how) {
  const int t = threadIdx.x;
  float4 v = reinterpret_cast<float4*>(x)[t];
  float* values = reinterpret_cast<float*>(&v);
  for (int i = 0; i < 4; ++i) {
    const float shift = bias[4 * t + i];
    if (4 * t + i < n) values[i] += shift;
    if (4 * t + i < n || how == 1) y[t] += values[i];
  }
  reinterpret_cast<float4*>(x)[t] = v;
}

// Shuffles from lanes that take no part, and loads padding. Nothing comes of either.
__global__ void short_sum(const float* x, float* total, int n) {
  const int t = threadIdx.x;
  const float loaded = x[t];
  float sum = t < n ? loaded : 0;
  for (int step = 16; step > 0; step /= 2) {
    const float other = __shfl_down_sync(0xffffffff, sum, step);
    if (t + step < blockDim.x) sum += other;
  }
  if (t == 0) *total = sum;
}

struct Entry {
  float value;
  long long index;
};
__global__ void make_entries(Entry* entries, Entry* copies) {
  entries[threadIdx.x].value = 1;
  entries[threadIdx.x].index = 2;
  copies[threadIdx.x] = entries[threadIdx.x];
}

__global__ void overwrite(float* y) {
  [[maybe_unused]] const float old = y[threadIdx.x];
  y[threadIdx.x] = 0;
}

__global__ void every_fourth(uint8_t* x, uint8_t* y) {
  if (y) y[threadIdx.x] = x[4 * threadIdx.x];
  if (!y) x[4 * threadIdx.x] = threadIdx.x;
}

namespace wmma = nvcuda::wmma;
using Sum = wmma::fragment<wmma::accumulator, 16, 16, 16, float>;
struct Sums {
  Sum member;
};

__global__ void square(const half* x, float* y, int how) {
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> b;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> zeroed = {}, several[2], result;
  Sum by_hand;
  wmma::load_matrix_sync(a, x, 16);
  wmma::load_matrix_sync(b, x, 16);
  wmma::fill_fragment(several[0], 0.f);
  for (int i = how == 4; i < by_hand.num_elements; ++i) by_hand.x[i] = 0;
  const Sum& start = how == 0 ? zeroed : how % 2 ? several[how / 2 % 2] : by_hand;
  if (how != 5) wmma::mma_sync(result, a, b, start);
  wmma::store_matrix_sync(y, result, 16, wmma::mem_row_major);
}

// Offsets that wrap. Each copies the chosen rows, or else the first ones, of a strided matrix.

template <typename T>
__global__ void rows_of(const T* x, T* y, const int* chosen, int pitch, int64_t wide, int how) {
  const int row = chosen ? chosen[blockIdx.x] : blockIdx.x, c = threadIdx.x;
  int64_t offset = int64_t(row) * pitch;
  if (how == 1) offset = row * pitch;
  if (how == 2) offset = unsigned(row) * pitch;
  if (how == 3) offset = uint32_t(row * wide);
  if (how == 4) offset = blockIdx.x << 30;
  if (how == 5) offset = unsigned(row / 2 * 2) * pitch + unsigned(row % 2) * pitch;
  if (how == 6) offset = row * (1 << 30);
  if (how == 7) offset = (gridDim.x - 1 - row) * wide;
  if (how == 8) offset = row % 4 * wide;
  if (how == 9) offset = (row * 2654435761u + pitch) * 2246822519u % 5 * wide;
  if (how == 10) offset = row * wide - 1;
  y[blockIdx.x * blockDim.x + c] = x[offset + c];
}

template <typename Index>
__global__ void number_rows(int8_t* y, Index pitch, int width) {
  const Index i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i / width * pitch + i % width] = i / width + 1;
}
