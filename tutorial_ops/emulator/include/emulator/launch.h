// What `kernel<<<...>>>(...)` becomes, and the little of the runtime that kernels see.
#pragma once

#include <cuda_runtime.h>

#include <type_traits>

// For the lambda that calls a kernel, which may read a function pointer from the host's stack.
#define EMULATOR_UNWATCHED __attribute__((no_sanitize_address))
#define EMULATOR_NAME(...) #__VA_ARGS__

namespace emulator {

struct Position {
  uint3 thread, block;
  dim3 block_size, grid_size;
};

struct LaunchShape {
  dim3 blocks, threads;
  size_t shared_bytes, shared_limit;
  bool may_throw;
  Failure* failure;
  const void* kernel;  // null if it is not known, and for a launch without dynamic shared memory
};

#ifdef EMULATOR_CALLED_FROM_C
constexpr bool kMayThrow = false;
#else
constexpr bool kMayThrow = true;
#endif

using Thread = void (*)(const void* closure);

}  // namespace emulator

#pragma GCC visibility push(default)
extern "C" {
extern emulator::Position emulator_position;
void emulator_launch(emulator::LaunchShape shape, emulator::Thread body, const void* closure,
                     size_t closure_size);
void emulator_check_launch_bounds(unsigned most);
void* emulator_out_of_reach(const volatile void* host_address);
bool emulator_allows_pointer(int position, const volatile void* address);
}
#pragma GCC visibility pop

namespace emulator {

// The memory outside itself that an argument points to: as a pointer, or as an at::IntArrayRef or
// a std::vector does, or as an accessor does to its sizes.
template <typename T, std::enable_if_t<!std::is_function_v<T>, int> = 0>
const volatile void* pointee(T* pointer, int) {
  return pointer;
}
template <typename T, typename = typename T::value_type>
auto pointee(const T& array, int) -> decltype(static_cast<const void*>(array.data())) {
  return size_t(array.data()) - size_t(&array) < sizeof array ? nullptr : array.data();
}
template <typename T>
auto pointee(const T& accessor, long) -> decltype(pointee(accessor.sizes(), 0)) {
  return pointee(accessor.sizes(), 0);
}
template <typename T>
const void* pointee(const T&, ...) {
  return nullptr;
}

// host_pointers.py puts these two round an argument that points to the host's memory, or may.
template <typename T>
T* on_host(T* pointer) {
  return static_cast<T*>(emulator_out_of_reach(pointer));
}

// A std::vector, a std::array or the at::IntArrayRef of sizes(). An accessor has a data() too.
template <typename T, typename = void>
constexpr bool kHoldsHostMemory = false;
template <typename T>
constexpr bool kHoldsHostMemory<
    T, std::void_t<decltype(std::declval<T>().at(0)), typename T::const_reverse_iterator>> =
    std::is_pointer_v<decltype(std::declval<T>().data())>;

template <typename T>
decltype(auto) data_of(T&& container) {
  if constexpr (kHoldsHostMemory<std::decay_t<T>>) {
    return on_host(container.data());
  } else {
    return container.data();
  }
}

// Picks the function that a kernel's name stands for, even a template whose arguments are deduced.
template <typename... Arguments>
struct Pick {
  template <typename... Parameters>
  static const void* from(void (*kernel)(Parameters...), int) {
    return reinterpret_cast<const void*>(kernel);
  }
  static const void* from(void (*kernel)(Arguments...), long) {
    return reinterpret_cast<const void*>(kernel);
  }
};
#define EMULATOR_FINDER(...)                                                \
  [&](auto emulator_pick) -> decltype(emulator_pick.from(__VA_ARGS__, 0)) { \
    return emulator_pick.from(__VA_ARGS__, 0);                              \
  }

template <typename... Arguments, typename Finder>
auto address_of(const Finder& finder, int) -> decltype(finder(Pick<Arguments...>())) {
  return finder(Pick<Arguments...>());
}
template <typename... Arguments, typename Finder>
const void* address_of(const Finder&, long) {
  return nullptr;
}

template <typename Finder, typename Kernel>
struct Launch {
  Finder finder;
  Kernel kernel;
  LaunchShape shape;
  const char* name = "";

  Launch named(const char* text) const { return {finder, kernel, shape, text}; }

  // The arguments are evaluated once, and each thread gets its own copy of them.
  template <typename... Arguments>
  void operator()(Arguments... arguments) const {
    if (failure.is_told) failure = {};
    [[maybe_unused]] int position = 0;
    if (!(emulator_allows_pointer(position++, emulator::pointee(arguments, 0)) && ...)) return;
    auto thread = [kernel = kernel, arguments...] { kernel(arguments...); };
    auto body = [](const void* closure) { (*static_cast<const decltype(thread)*>(closure))(); };
    LaunchShape known = shape;
    known.kernel = address_of<Arguments...>(finder, 0);
#ifdef EMULATOR_GUARDS_TENSORS
    launch_guarded(name, known, body, thread);  // of guarded.h
#else
    emulator_launch(known, body, &thread, sizeof thread);
#endif
  }
};

// A launch ends before it returns, which is an order that every stream allows.
template <typename Finder, typename Kernel>
Launch<Finder, Kernel> launch(Finder finder, Kernel kernel, dim3 blocks, dim3 threads,
                              size_t shared_bytes = 0, cudaStream_t = nullptr) {
  const size_t limit = has_raised_shared_limit ? kMaxSharedBytesOnRequest : kMaxSharedBytes;
  return {finder, kernel, {blocks, threads, shared_bytes, limit, kMayThrow, &failure, nullptr}};
}

constexpr int first_bound(int most, int = 0, int = 0) { return most; }

// Initialised when the library is loaded.
template <int most>
EMULATOR_PER_LIBRARY const int noted_bound = least_launch_bound =
    most > 0 && most < least_launch_bound ? most : least_launch_bound;

// translate() starts a kernel that has __launch_bounds__ with this.
template <int most>
void launch_bounds() {
  (void)&noted_bound<most>;
  emulator_check_launch_bounds(most);
}

}  // namespace emulator
