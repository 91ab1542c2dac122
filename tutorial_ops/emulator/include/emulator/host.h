// What host_code.py puts into an extension's files, so that a CPU tensor passes for a GPU's.
// It includes none of PyTorch's headers, since the stable ABI forbids most of them.
#pragma once

#include <stdint.h>
#include <stdlib.h>

#include <stdexcept>
#include <string>
#include <type_traits>

namespace c10 {
enum class DeviceType : int8_t;
}

#pragma GCC visibility push(default)
extern "C" {
extern bool emulator_poses_as_gpu;  // false inside cpu_kernels()
bool emulator_in_kernel();
}
#pragma GCC visibility pop

namespace emulator {

constexpr c10::DeviceType kCpuType{0}, kCudaType{1};

// For a comparison with a device's type.
inline c10::DeviceType swapped(c10::DeviceType type) {
  if (!emulator_poses_as_gpu) return type;
  return type == kCpuType ? kCudaType : type == kCudaType ? kCpuType : type;
}
template <typename Other>
constexpr Other swapped(Other value) {
  return value;
}

// For kCUDA as the place of a new tensor.
constexpr c10::DeviceType on_cpu(c10::DeviceType) { return kCpuType; }
template <typename Other>
constexpr Other on_cpu(Other value) {
  return value;
}

template <typename T>
auto is_on_cpu(const T& x, int) -> decltype(x.is_cuda() && x.is_cpu()) {
  return x.is_cpu();
}
template <typename T>  // for what the deprecated Tensor::type() returns
auto is_on_cpu(const T& x, long) -> decltype(x.is_cuda() && x.device_type() == kCpuType) {
  return x.device_type() == kCpuType;
}

// A tensor or a device, as it would answer on GPU 0.
template <typename T>
struct Posing {
  const T& real;

  bool poses() const { return emulator_poses_as_gpu && is_on_cpu(real, 0); }
  bool is_cuda() const { return poses() || real.is_cuda(); }
  bool is_cpu() const { return !poses() && real.is_cpu(); }
  auto index() const { return first_gpu(real.index()); }
  auto get_device() const { return first_gpu(real.get_device()); }
  auto get_device_index() const { return first_gpu(real.get_device_index()); }
  decltype(auto) cuda() const { return real.cpu(); }
  auto pin_memory() const { return real.clone(); }

  template <typename Index>
  Index first_gpu(Index index) const {
    return poses() ? 0 : index;
  }
};

template <typename T, typename = void>
constexpr bool has_device = false;
template <typename T>
constexpr bool has_device<T, std::void_t<decltype(is_on_cpu(std::declval<T>(), 0))>> = true;

template <typename T>
constexpr decltype(auto) posing(T&& x) {
  if constexpr (has_device<T>) {
    return Posing<std::decay_t<T>>{x};
  } else {
    return static_cast<T&&>(x);
  }
}

namespace torch_cuda {
inline bool is_available() { return true; }
inline int8_t device_count() { return 1; }
inline void synchronize(int64_t = -1) {}
}  // namespace torch_cuda

[[noreturn]] inline void refuse_to_end(const std::string& call, const char* file, int line) {
  throw std::runtime_error("The extension called " + call + " on line " + std::to_string(line) +
                           " of " + file + ". Outside the emulator, that ends Python.");
}

}  // namespace emulator

#ifdef EMULATOR_CALLED_FROM_C
#define EMULATOR_EXIT(status) exit(status)
#define EMULATOR_ABORT() abort()
#else
#define EMULATOR_EXIT(status) \
  ::emulator::refuse_to_end("exit(" + std::to_string(int(status)) + ")", __FILE__, __LINE__)
#define EMULATOR_ABORT() ::emulator::refuse_to_end("abort()", __FILE__, __LINE__)
#endif
