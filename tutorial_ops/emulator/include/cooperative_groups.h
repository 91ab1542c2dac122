// Cooperative groups: a block, and tiles of up to a warp. Each call becomes the barrier or the warp
// operation that it is on a GPU, so the sanitizer checks it in the same way.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <emulator/device.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <type_traits>

namespace emulator {

inline unsigned flat_index(uint3 index, dim3 size) {
  return (index.z * size.y + index.y) * size.x + index.x;
}
inline unsigned rank_in_block() { return flat_index(threadIdx, blockDim); }
inline unsigned threads_in_block() { return blockDim.x * blockDim.y * blockDim.z; }

// The lanes of the calling thread's tile.
inline unsigned tile_mask(unsigned size) {
  return ~0u >> (32 - size) << (rank_in_block() % 32 / size * size);
}

// A value of any type crosses between lanes 4 bytes at a time.
template <typename T>
T shuffle_in_tile(WarpOperation operation, T value, unsigned operand, unsigned size) {
  static_assert(std::is_trivially_copyable_v<T>, "a shuffle takes only a trivially copyable type");
  static_assert(sizeof(T) <= 32, "a shuffle takes a type of at most 32 bytes");
  unsigned char* bytes = reinterpret_cast<unsigned char*>(&value);
  for (unsigned first = 0; first < sizeof(T); first += 4) {
    const unsigned count = sizeof(T) - first < 4 ? sizeof(T) - first : 4;
    unsigned word = 0;
    __builtin_memcpy(&word, bytes + first, count);
    word = shuffle(operation, tile_mask(size), word, operand, size);
    __builtin_memcpy(bytes + first, &word, count);
  }
  return value;
}

}  // namespace emulator

namespace cooperative_groups {

// A block, or a tile whose size need not be a constant.
class thread_group {
 public:
  unsigned long long size() const {  // the block's last tile may be short
    const unsigned from_here = emulator::threads_in_block() - emulator::rank_in_block();
    return tile_ && tile_ < thread_rank() + from_here ? tile_ : thread_rank() + from_here;
  }
  template <bool defined = false>
  unsigned long long num_threads() const {
    static_assert(defined, "CUDA's headers never define this for a thread_group. Call its size()");
    return size();
  }
  unsigned long long thread_rank() const { return emulator::rank_in_block() & (tile_ - 1); }
  void sync() const { tile_ ? __syncwarp(emulator::tile_mask(tile_)) : __syncthreads(); }

 protected:
  explicit thread_group(unsigned tile) : tile_(tile) {}

 private:
  friend thread_group tiled_partition(const thread_group& parent, unsigned size);
  unsigned tile_;  // its size, or 0 for the block
};

inline thread_group tiled_partition(const thread_group& parent, unsigned size) {
  if (size == 0 || size > 32 || (size & (size - 1))) __trap();  // as on a GPU
  return thread_group(parent.tile_ && parent.tile_ < size ? parent.tile_ : size);
}

class thread_block : public thread_group {
 public:
  static void sync() { __syncthreads(); }
  static unsigned num_threads() { return emulator::threads_in_block(); }
  static unsigned size() { return num_threads(); }
  static unsigned thread_rank() { return emulator::rank_in_block(); }
  static dim3 group_index() { return dim3(blockIdx.x, blockIdx.y, blockIdx.z); }
  static dim3 thread_index() { return dim3(threadIdx.x, threadIdx.y, threadIdx.z); }
  static dim3 dim_threads() { return blockDim; }
  static dim3 group_dim() { return blockDim; }

 private:
  friend thread_block this_thread_block();
  thread_block() : thread_group(0) {}
};

inline thread_block this_thread_block() { return thread_block(); }

// Only for counting: blocks run one after another here, so they cannot wait for each other.
class grid_group {
 public:
  static unsigned long long num_blocks() { return 1ull * gridDim.x * gridDim.y * gridDim.z; }
  static unsigned long long block_rank() {
    return (1ull * blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  }
  static unsigned long long num_threads() { return num_blocks() * thread_block::size(); }
  static unsigned long long size() { return num_threads(); }
  static unsigned long long thread_rank() {
    return block_rank() * thread_block::size() + thread_block::thread_rank();
  }
  static dim3 block_index() { return thread_block::group_index(); }
  static dim3 dim_blocks() { return gridDim; }
  static dim3 group_dim() { return gridDim; }
  template <bool supported = false>
  void sync() const {
    static_assert(supported, "the CPU emulator does not support a barrier for the whole grid");
  }
};

inline grid_group this_grid() { return {}; }

template <unsigned Size, typename Parent = void>
class thread_block_tile;

template <unsigned Size, typename Parent>
thread_block_tile<Size, Parent> tiled_partition(const Parent& parent);

template <unsigned Size>
class thread_block_tile<Size, void> : public thread_group {
  static_assert(Size && !(Size & (Size - 1)), "the size of a tile is a power of two");
  static_assert(Size <= 32, "the CPU emulator does not support tiles of over 32 threads");
  using Operation = emulator::WarpOperation;

 public:
  static constexpr unsigned num_threads() { return Size; }
  static constexpr unsigned size() { return Size; }
  static unsigned thread_rank() { return emulator::rank_in_block() % Size; }
  unsigned meta_group_rank() const { return rank_; }
  unsigned meta_group_size() const { return count_; }
  static void sync() { __syncwarp(mask()); }

  template <typename T>
  T shfl(T value, int source) const {
    return emulator::shuffle_in_tile(Operation::shuffle, value, source, Size);
  }
  template <typename T>
  T shfl_up(T value, unsigned delta) const {
    return emulator::shuffle_in_tile(Operation::up, value, delta, Size);
  }
  template <typename T>
  T shfl_down(T value, unsigned delta) const {
    return emulator::shuffle_in_tile(Operation::down, value, delta, Size);
  }
  template <typename T>
  T shfl_xor(T value, unsigned lane_mask) const {
    return emulator::shuffle_in_tile(Operation::butterfly, value, lane_mask, Size);
  }

  int any(int predicate) const { return __any_sync(mask(), predicate); }
  int all(int predicate) const { return __all_sync(mask(), predicate); }
  unsigned ballot(int predicate) const { return by_rank(__ballot_sync(mask(), predicate)); }
  template <typename T>
  unsigned match_any(T value) const {
    return by_rank(__match_any_sync(mask(), value));
  }
  template <typename T>
  unsigned match_all(T value, int& all) const {
    return by_rank(__match_all_sync(mask(), value, &all));
  }

 protected:
  thread_block_tile(unsigned rank, unsigned count)
      : thread_group(Size), rank_(rank), count_(count) {}

 private:
  friend thread_block_tile<1> this_thread();
  static unsigned mask() { return emulator::tile_mask(Size); }
  static unsigned by_rank(unsigned lanes) { return lanes >> __builtin_ctz(mask()); }
  unsigned rank_, count_;  // among the tiles of the parent
};

template <unsigned Size, typename Parent>
class thread_block_tile : public thread_block_tile<Size, void> {
  friend thread_block_tile tiled_partition<Size, Parent>(const Parent& parent);
  explicit thread_block_tile(const Parent& parent)
      : thread_block_tile<Size, void>(parent.thread_rank() / Size,
                                      (parent.size() + Size - 1) / Size) {}
};

template <unsigned Size, typename Parent>
thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
  if constexpr (!std::is_same_v<Parent, thread_block>) {
    static_assert(Size < Parent::size(), "a tile of a tile must be smaller than that tile");
  }
  return thread_block_tile<Size, Parent>(parent);
}

inline thread_block_tile<1> this_thread() { return {0, 1}; }

template <typename Group>
void sync(const Group& group) {
  group.sync();
}
// One thread of the group, which CUDA does not name, makes the call.
template <typename Group, typename Function, typename... Arguments>
void invoke_one(const Group& group, Function&& function, Arguments&&... arguments) {
  if (group.thread_rank() == 0) function(std::forward<Arguments>(arguments)...);
}
template <typename Group>
auto thread_rank(const Group& group) {
  return group.thread_rank();
}
template <typename Group>
auto group_size(const Group& group) {
  return group.num_threads();
}

}  // namespace cooperative_groups
