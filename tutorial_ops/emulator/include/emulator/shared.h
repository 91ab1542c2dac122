// What a __shared__ declaration becomes. translate() turns `__shared__ float a[8], b;` into
//
//   struct EMULATOR_TAG(a) { float a[8], b; }; EMULATOR_SHARED(a, a) EMULATOR_SHARED(a, b)
//
// The struct lets the compiler work out the types, and each name becomes a reference to memory that
// the runtime owns. The reference is static so that a lambda need not capture it, as on a GPU.
#pragma once

#include <cuda_runtime.h>

#include <type_traits>

namespace emulator {

struct SharedVariable {
  const char* name;
  size_t size;  // 0 for an extern array, whose size is the launch's
  size_t item_size;
  size_t columns;  // of an array of two dimensions, and otherwise 0
  bool is_array, holds_numbers;
  char* address;
  unsigned long long launch;  // the last that used it
};

template <typename Declared, bool dynamic>
struct Shared {
  static_assert(dynamic || sizeof(Declared) <= kMaxSharedBytes,
                "this uses too much shared memory: a block can have 49152 bytes");
  using Item = std::remove_all_extents_t<Declared>;
  using Type = std::conditional_t<dynamic, std::remove_extent_t<Declared>[], Declared>;

  static constexpr SharedVariable describe(const char* name) {
    return {name,
            dynamic ? 0 : sizeof(Declared),
            sizeof(Item),
            std::rank_v<Declared> == 2 ? std::extent_v<Declared, 1> : 0,
            std::is_array_v<Declared>,
            !dynamic && std::is_arithmetic_v<Item> && sizeof(Item) > 1,
            nullptr,
            0};
  }
};

// g++ reports no access to a variable that it can see the whole of. Through this it cannot.
template <typename T>
__attribute__((noinline)) T& opaque(T& variable) {
  return variable;
}

}  // namespace emulator

#pragma GCC visibility push(default)
extern "C" {
void* emulator_place_shared(emulator::SharedVariable* variable);
bool emulator_use_shared(emulator::SharedVariable* variable);
}
#pragma GCC visibility pop

#define EMULATOR_PASTE(a, b) a##b
#define EMULATOR_TEXT(name) #name
#define EMULATOR_TAG(name) EMULATOR_PASTE(emulator_declares_, name)
#define EMULATOR_STORAGE(name) EMULATOR_PASTE(emulator_storage_, name)

#define EMULATOR_BIND(name, ...)                                                                 \
  static ::emulator::SharedVariable EMULATOR_STORAGE(name) =                                     \
      __VA_ARGS__::describe(EMULATOR_TEXT(name));                                                \
  static auto& name =                                                                            \
      *static_cast<typename __VA_ARGS__::Type*>(emulator_place_shared(&EMULATOR_STORAGE(name))); \
  [[maybe_unused]] const bool EMULATOR_PASTE(emulator_uses_, name) =                             \
      emulator_use_shared(&EMULATOR_STORAGE(name));
#define EMULATOR_SHARED(tag, name) \
  EMULATOR_BIND(name, ::emulator::Shared<decltype(EMULATOR_TAG(tag)::name), false>)
#define EMULATOR_EXTERN_SHARED(tag, name) \
  EMULATOR_BIND(name, ::emulator::Shared<decltype(EMULATOR_TAG(tag)::name), true>)

// What follows `__device__ int n = 0;`, once n has been renamed to EMULATOR_STORAGE(n).
#define EMULATOR_DEVICE_VARIABLE(name) \
  static auto& name = ::emulator::opaque(EMULATOR_STORAGE(name));
