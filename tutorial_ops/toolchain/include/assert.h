// Found before the C library's header, so that a failed assert in an extension's host code raises
// in Python and does not abort. Like that header, it takes effect each time that it is included.
#include_next <assert.h>

#if defined(__cplusplus) && !defined(NDEBUG) && !defined(__CUDACC__) && \
    !defined(EMULATOR_CALLED_FROM_C)

#ifndef TUTORIAL_OPS_ASSERT_AT
#define TUTORIAL_OPS_ASSERT_TEXT(line) #line
#define TUTORIAL_OPS_ASSERT_AT(line) " on line " TUTORIAL_OPS_ASSERT_TEXT(line) " of " __FILE__

#ifdef TUTORIAL_OPS_EMULATOR
#pragma GCC visibility push(default)
extern "C" bool emulator_in_kernel();
#pragma GCC visibility pop
#define TUTORIAL_OPS_IN_KERNEL() emulator_in_kernel()
#else
#define TUTORIAL_OPS_IN_KERNEL() false
#endif

extern "C++" {
#include <exception>

namespace tutorial_ops {

struct FailedAssertion : std::exception {
  const char* message;
  explicit FailedAssertion(const char* text) : message(text) {}
  const char* what() const noexcept override { return message; }
};

[[noreturn]] inline void fail_assertion(const char* message) { throw FailedAssertion(message); }

}  // namespace tutorial_ops
}
#endif

// In a kernel, the C library's function stands for the emulator's: see emulated() in driver.py.
#ifdef __APPLE__
#define TUTORIAL_OPS_KERNEL_ASSERT(text) __assert_rtn(__func__, __FILE__, __LINE__, text)
#else
#define TUTORIAL_OPS_KERNEL_ASSERT(text) __assert_fail(text, __FILE__, __LINE__, __func__)
#endif

#undef assert
#define assert(...)                                                             \
  (static_cast<bool>(__VA_ARGS__) ? void(0)                                     \
   : TUTORIAL_OPS_IN_KERNEL()                                                   \
       ? TUTORIAL_OPS_KERNEL_ASSERT(#__VA_ARGS__)                               \
       : ::tutorial_ops::fail_assertion("Host code failed assert(" #__VA_ARGS__ \
                                        ")" TUTORIAL_OPS_ASSERT_AT(__LINE__)))

#endif
