// Putting a fault together: who did what, where in the source, and to which memory.
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "state.h"

namespace emulator {

Fault suspect;

Party party(uint64_t block, int thread, const Calls& calls) {
  return {position_in(current_grid->threads, thread), position_in(current_grid->blocks, block),
          calls};
}

Fault blame(const char* kind, const char* action, ...) {
  Fault report{};
  report.kind = kind;
  va_list values;
  va_start(values, action);
  vsnprintf(report.action, sizeof report.action, action, values);
  va_end(values);
  report.culprit = party(current_block, current_thread, sanitizing ? current_calls() : Calls{});
  return report;
}

Fault at(Fault report, Range memory) {
  report.address = memory.start;
  report.size = memory.size;
  describe_shared(memory, report.place, sizeof report.place);
  if (out_of_reach.holds(memory.start, 1)) {
    snprintf(
        report.place, sizeof report.place,
        "the host's memory, which a GPU cannot reach (an illegal memory access). Pass numbers by "
        "value, or copy them to the GPU with cudaMemcpy or as a tensor");
  }
  return report;
}

const char* verb(Access access) {
  return access == Access::load    ? "reads"
         : access == Access::store ? "writes"
                                   : "atomically updates";
}

bool is_kind(const Fault& report, const char* kind) {
  return report.kind && strcmp(report.kind, kind) == 0;
}

void fail(const Fault& report) {
  fault = suspect.kind ? suspect : report;
  leave_kernel();
}

}  // namespace emulator
