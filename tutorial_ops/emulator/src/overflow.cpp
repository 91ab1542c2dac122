// Finds an offset that wraps in 32 bits, which it can only do in a tensor that spans over 2 GiB.
//
// Arithmetic is not watched, as a hash wraps on purpose. The addresses are. An offset grows in a
// straight line with a stride and with the index of the block, and a wrap is a step of exactly 2^32
// elements down from that line. To see the line, the launch runs again with each argument smaller.
#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <unordered_set>

#include "state.h"

namespace emulator {
namespace {

constexpr int64_t kWrap = int64_t{1} << 32;
constexpr size_t kMaxVisits = 1 << 20;

// The `turn`-th time that a thread makes the access at one place in the source.
struct Visit {
  uint64_t place, block, thread, turn;

  uint64_t key() const {
    uint64_t hash = place;
    for (uint64_t part : {block, thread, turn}) {
      hash = (hash ^ hash >> 29) * 0x9e3779b97f4a7c15 + part;
    }
    return hash;
  }
};

struct Noted {
  Visit visit;
  Range memory;
  Access access;
};

struct Log {
  std::vector<Noted> accesses;
  std::unordered_map<uint64_t, int64_t> addresses;  // by visit
  std::unordered_map<uint64_t, uint64_t> turns;     // by first visit
  std::unordered_map<uint64_t, Calls> places;
  std::vector<char> arguments;

  int64_t address_of(const Visit& visit) const {  // or 0
    const auto found = addresses.find(visit.key());
    return found == addresses.end() ? 0 : found->second;
  }
};
Log this_run;

bool is_vast(const Window& window) { return window.size > size_t(kWrap / 2); }

const Window* vast_window_near(uintptr_t address) {
  for (int i = 0; i < current_call->window_count; ++i) {
    const Window& window = current_call->windows[i];
    const Range around{uintptr_t(window.base) - window.reach, window.size + 2 * window.reach};
    if (is_vast(window) && around.holds(address, 1)) return &window;
  }
  return nullptr;
}

// Sets the fault if `count_wraps` gives a number that leads to an element of the tensor.
// The unit is what the offset counts: elements, or bytes or vectors after a cast of the pointer.
template <typename Wraps>
bool report_wrap(const Log& log, const Noted& noted, Wraps count_wraps) {
  const Window* window = vast_window_near(noted.memory.start);
  if (!window) return false;
  for (int64_t unit : std::initializer_list<int64_t>{window->item_size, 1, 2, 4, 8, 16}) {
    const int64_t wraps = count_wraps(*window, unit);
    if (wraps < 1 || wraps > int64_t(window->size) / kWrap + 1) continue;
    const Range meant{noted.memory.start + wraps * kWrap * unit, noted.memory.size};
    if (window_holding(meant) != window) continue;
    const int64_t offset = noted.memory.start - uintptr_t(window->base);
    fault = at(blame("index-overflow",
                     "means {place}, but the offset wraps in 32 bits, so it %s element %lld. Work "
                     "the offset out in int64_t, and convert a factor before multiplying, as in "
                     "int64_t(row) * stride: a product of 32-bit numbers wraps whatever it is "
                     "assigned to",
                     verb(noted.access), static_cast<long long>(offset / window->item_size)),
               meant);
    fault.culprit = party(noted.visit.block, noted.visit.thread, log.places.at(noted.visit.place));
    fault.other = {};
    return true;
  }
  return false;
}

Log run_with(const Call& call, Windows& windows, size_t offset, size_t size, int64_t value) {
  Plan other;
  other.changed_argument = {offset, size, value};
  replay(call, windows, other);
  return std::move(this_run);
}

// Takes the number at this offset in the arguments for a stride. A small change to it shows how
// many times each address includes it, and a large change whether the address keeps to that.
// Adds the places whose addresses it moves far to `explained`.
bool vary_stride(const Call& call, Windows& windows, const Log& first, size_t offset, size_t size,
                 std::unordered_set<uint64_t>& explained) {
  int64_t stride = 0;
  memcpy(&stride, first.arguments.data() + offset, size);
  auto could_be_in = [&](const Window& w) { return is_vast(w) && uint64_t(stride) < w.size; };
  if (stride < (size == 4 ? 48 : kWrap)) return false;
  if (std::none_of(call.windows, call.windows + call.window_count, could_be_in)) return false;

  // Both are multiples of 16, which keeps the rows aligned.
  const int64_t little = stride > 1024 ? 16 * 17 : 16, much = (stride - stride / 64 - 16) / 16 * 16;
  const Log near = run_with(call, windows, offset, size, stride - little);
  const Log far = run_with(call, windows, offset, size, stride - much);
  return std::any_of(first.accesses.begin(), first.accesses.end(), [&](const Noted& noted) {
    const int64_t address = noted.memory.start;
    const int64_t nearby = near.address_of(noted.visit), distant = far.address_of(noted.visit);
    if (!nearby || !distant) return false;
    if (address - distant >= kWrap / 4) explained.insert(noted.visit.place);
    return report_wrap(first, noted, [&](const Window& window, int64_t unit) -> int64_t {
      const int64_t moved = int32_t((address - nearby) / unit), times = moved / little;
      if ((address - nearby) % unit || moved % little || times < 1) return 0;
      if (times > int64_t(window.size) / unit / stride) return 0;
      const int64_t lost = times * much * unit - (address - distant);
      const int64_t meant = address + lost - int64_t(window.base);
      return lost % (kWrap * unit) || meant < times * stride * unit ? 0 : lost / (kWrap * unit);
    });
  });
}

// For a stride that is a constant: the address has risen evenly from the first block or thread on.
bool follow_index(const Log& log, const Noted& noted) {
  const dim3 grid = current_grid->blocks, block = current_grid->threads;
  const struct {
    uint64_t Visit::* index;
    uint64_t step, count;
  } axes[] = {{&Visit::block, 1, grid.x},
              {&Visit::block, grid.x, grid.y},
              {&Visit::block, uint64_t(grid.x) * grid.y, grid.z},
              {&Visit::thread, 1, block.x},
              {&Visit::thread, block.x, block.y}};
  return std::any_of(std::begin(axes), std::end(axes), [&](const auto& axis) {
    const int64_t position = noted.visit.*axis.index / axis.step % axis.count;
    auto address_at = [&](int64_t earlier) {
      Visit visit = noted.visit;
      visit.*axis.index -= (position - earlier) * axis.step;
      return log.address_of(visit);
    };
    if (position < 2) return false;
    const int64_t start = address_at(0), rise = address_at(1) - start;
    const int64_t lost = start + position * rise - int64_t(noted.memory.start);
    if (!start || rise < 1 || lost < kWrap) return false;
    for (int64_t earlier = 2; earlier < position; ++earlier) {
      if (address_at(earlier) != start + earlier * rise) return false;
    }
    return report_wrap(log, noted, [&](const Window&, int64_t unit) {
      return lost % (kWrap * unit) ? 0 : lost / (kWrap * unit);
    });
  });
}

}  // namespace

bool watching_offsets;

void reset_overflow() {
  this_run = {};
  watching_offsets =
      sanitizing && std::any_of(current_call->windows,
                                current_call->windows + current_call->window_count, is_vast);
  if (!watching_offsets) return;
  char* arguments = reinterpret_cast<char*>(current_grid->closure.start);
  this_run.arguments.assign(arguments, arguments + current_grid->closure.size);
  const auto& change = plan.changed_argument;
  memcpy(arguments + change.offset, &change.value, change.size);
}

void restore_arguments() {
  std::copy(this_run.arguments.begin(), this_run.arguments.end(),
            reinterpret_cast<char*>(current_grid->closure.start));
}

void note_offset(Range memory, Access access) {
  if (!vast_window_near(memory.start)) return;
  if (this_run.accesses.size() >= kMaxVisits && window_holding(memory)) return;
  const Calls calls = current_calls();
  Uninterrupted guard;
  Visit visit{hash_of(calls), current_block, uint64_t(current_thread), 0};
  this_run.places.try_emplace(visit.place, calls);
  visit.turn = this_run.turns[visit.key()]++;
  this_run.accesses.push_back({visit, memory, access});
  this_run.addresses[visit.key()] = memory.start;
}

bool find_overflow(const Call& call, Windows& windows) {
  const Log first = std::move(this_run);
  if (first.accesses.empty()) return false;

  // The arguments' types are not known here, so try each number of 4 or 8 bytes among them.
  std::unordered_set<uint64_t> explained;
  for (size_t start = 0; start + 4 <= first.arguments.size(); start += 8) {
    uintptr_t pointer = 0;
    const size_t bytes = std::min<size_t>(8, first.arguments.size() - start);
    memcpy(&pointer, first.arguments.data() + start, bytes);
    if (window_holding({pointer, 1}) || is_library_data(pointer)) continue;
    if (vary_stride(call, windows, first, start, 4, explained)) return true;
    if (bytes < 8) continue;
    if (vary_stride(call, windows, first, start + 4, 4, explained)) return true;
    if (vary_stride(call, windows, first, start, 8, explained)) return true;
  }
  for (const Noted& noted : first.accesses) {
    if (!explained.count(noted.visit.place) && follow_index(first, noted)) return true;
  }
  // A signed offset that has just wrapped lies far before the tensor, where no small slip leads.
  const Noted& last = first.accesses.back();
  return report_wrap(first, last, [&](const Window& window, int64_t unit) -> int64_t {
    const int64_t before = (int64_t(window.base) - int64_t(last.memory.start)) / unit;
    return !explained.count(last.visit.place) && before > kWrap / 8 && before <= kWrap / 2;
  });
}

}  // namespace emulator
