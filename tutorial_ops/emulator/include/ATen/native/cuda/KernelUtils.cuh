// fastAtomicAdd, as a plain atomic. On a GPU it adds a zero to a half's neighbour, for speed alone.
#pragma once

#include <ATen/cuda/Atomic.cuh>

namespace at::native {

inline size_t idx(size_t plane, size_t height, size_t width, size_t row, size_t column) {
  return column + width * (row + height * plane);
}

inline size_t idx_cl(size_t image, size_t row, size_t column, size_t channel, size_t height,
                     size_t width, size_t channels) {
  return channel + channels * idx(image, height, width, row, column);
}

template <typename T, typename Index>
void fastSpecializedAtomicAdd(T* tensor, Index index, Index, T value) {
  gpuAtomicAddNoReturn(tensor + index, value);
}

template <typename T, typename Index>
void fastAtomicAdd(T* tensor, Index index, Index, T value, bool) {
  gpuAtomicAddNoReturn(tensor + index, value);
}

}  // namespace at::native
