// Ends a launch that crashes or is interrupted, and keeps the process alive.
//
// Jumping out of a signal handler is sound here because device code holds no lock and owns no
// resource, and because it runs on stacks of its own, where it cannot overwrite its caller.
#define _XOPEN_SOURCE 700
#define _DARWIN_C_SOURCE

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "state.h"

namespace emulator {

Fault fault;

namespace {

constexpr int kSignals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT, SIGINT};

struct sigaction previous[NSIG];
sigjmp_buf exit_point;
pthread_t launching_thread;
volatile sig_atomic_t running, interrupted, held_back;

[[noreturn]] void stop_for_interrupt() { fail(blame("interrupted", "was running")); }

void on_signal(int number, siginfo_t* info, void*) {
  if (number == SIGINT) {
    interrupted = true;
    if (in_kernel() && !held_back) stop_for_interrupt();
    if (running && !in_kernel()) pthread_kill(launching_thread, SIGINT);
    return;
  }
  if (!in_kernel()) {  // another thread crashed, and that is not ours to hide
    sigaction(number, &previous[number], nullptr);
    raise(number);
    return;
  }
  if (number == SIGFPE) fail(blame("division-by-zero", "divided an integer by zero"));
  if (number != SIGSEGV && number != SIGBUS) fail(blame("crash", "trapped or aborted"));
  auto address = reinterpret_cast<uintptr_t>(info->si_addr);
  if (current_windows && current_windows->copy_on_demand(address)) return;
  if (just_below_stack(address)) {
    fail(blame("crash", "ran out of stack: look for endless recursion or a huge local array"));
  }
#ifdef SI_KERNEL
  if (info->si_code == SI_KERNEL) fail(blame("out-of-bounds", "used a wild or misaligned address"));
#endif
  fail(at(blame("out-of-bounds", "accessed {place}"), {address, 0}));
}

// Takes over the signals for one launch. The handler needs a stack too, if the kernel's is full.
class Handlers {
 public:
  Handlers() {
    static char handler_stack[256 << 10];
    stack_t stack{};
    stack.ss_sp = handler_stack;
    stack.ss_size = sizeof handler_stack;
    sigaltstack(&stack, &previous_stack_);

    struct sigaction action = {};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaddset(&action.sa_mask, SIGINT);
    for (int number : kSignals) {
      sigaction(number, nullptr, &previous[number]);
      if (number != SIGINT || previous[number].sa_handler != SIG_IGN) {
        sigaction(number, &action, nullptr);
      }
    }
  }

  ~Handlers() {
    for (int number : kSignals) sigaction(number, &previous[number], nullptr);
    sigaltstack(&previous_stack_, nullptr);
    if (interrupted) raise(SIGINT);  // Python turns it into KeyboardInterrupt
  }

 private:
  stack_t previous_stack_;
};

}  // namespace

bool in_kernel() { return running && pthread_equal(pthread_self(), launching_thread); }

void leave_kernel() {
  running = false;
  siglongjmp(exit_point, 1);
}

Uninterrupted::Uninterrupted() {
  held_back = held_back + 1;
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

Uninterrupted::~Uninterrupted() {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  held_back = held_back - 1;
  if (interrupted && !held_back && in_kernel()) stop_for_interrupt();
}

void run_trapped() {
  fault = suspect = {};
  interrupted = held_back = false;
  launching_thread = pthread_self();
  Handlers handlers;
  if (sigsetjmp(exit_point, /*savemask=*/1) == 0) {
    running = true;
    if (interrupted) stop_for_interrupt();
    run_grid();
  }
}

}  // namespace emulator

extern "C" void emulator_assert_fail(const char* condition, const char* file, unsigned line,
                                     const char*) {
  using namespace emulator;
  if (in_kernel()) {
    fail(blame("assertion", "failed assert(%s) on line %u of %s", condition, line, file));
  }
  fprintf(stderr, "Host code failed assert(%s) on line %u of %s\n", condition, line, file);
  abort();
}

extern "C" void emulator_apple_assert_fail(const char* function, const char* file, int line,
                                           const char* condition) {
  emulator_assert_fail(condition, file, line, function);
}
