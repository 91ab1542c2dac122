// How an extension that was built with sanitize=True tells the sanitizer of its tensors and its
// launches. toolchain/tensor_registry.cpp is at the other end.
#pragma once

#include <emulator/host.h>
#include <emulator/launch.h>

namespace emulator {

// `_Request` of guarded_launches.py.
struct GuardedLaunch {
  const char* kernel;
  const LaunchShape* shape;
  Thread body;
  void* closure;  // the kernel's arguments
  size_t closure_size;
  bool may_throw;
};

struct Guard {
  void (*lend)(const void* tensor_impl, const char* name);
  void (*launch)(const GuardedLaunch& request);
};

}  // namespace emulator

extern "C" __attribute__((visibility("default"))) emulator::Guard emulator_guard;

namespace emulator {

template <typename Tensor>
auto lend(const Tensor& x, const char* name, int) -> decltype(void(x.unsafeGetTensorImpl())) {
  emulator_guard.lend(x.unsafeGetTensorImpl(), name);
}
// The handle of the stable ABI is the address of an at::Tensor, which is one pointer.
template <typename Tensor>
auto lend(const Tensor& x, const char* name, long)
    -> decltype(x.get_device_index(), void(x.get())) {
  if (x.get()) emulator_guard.lend(*reinterpret_cast<const void* const*>(x.get()), name);
}
template <typename Other>
constexpr void lend(const Other&, const char*, ...) {}

// translate_host() turns `x.data_ptr()` into `lent(x, "x").data_ptr()`.
template <typename T>
constexpr T&& lent(T&& x, const char* name) {
  ::emulator::lend(x, name, 0);
  return static_cast<T&&>(x);
}

template <typename Closure>
void launch_guarded(const char* kernel, const LaunchShape& shape, Thread body, Closure& closure) {
#if __has_builtin(__builtin_clear_padding)
  // Ones in the padding, so that a number and the padding after it never look like an address.
  if constexpr (std::is_trivially_copyable_v<Closure>) {
    alignas(Closure) unsigned char mask[sizeof closure];
    __builtin_memset(mask, 0xff, sizeof mask);
    __builtin_clear_padding(reinterpret_cast<Closure*>(mask));
    auto* bytes = reinterpret_cast<unsigned char*>(&closure);
    for (size_t i = 0; i < sizeof mask; ++i) bytes[i] |= ~mask[i];
  }
#endif
  if (emulator_in_kernel()) return emulator_launch(shape, body, &closure, sizeof closure);
  emulator_guard.launch({kernel, &shape, body, &closure, sizeof closure, shape.may_throw});
}

}  // namespace emulator
