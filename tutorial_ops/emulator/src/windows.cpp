// Gives each tensor a copy in the middle of a vast unmapped range, for the length of one launch.
//
// A large tensor is copied a piece at a time, when the kernel first touches that piece. So a view
// whose few rows lie gigabytes apart costs no more than those rows.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <tuple>

#include "state.h"

namespace emulator {
namespace {

// Address space, not memory: a quarter of what a 64-bit process has, or as much as is allowed.
constexpr size_t kArenaBytes = size_t{1} << 45;
constexpr size_t kCopiedAtOnce = 64 << 20;
constexpr size_t kMaxPieces = 8192;  // of one tensor. Each may be a mapping, which are limited.

// Only bytes that changed go back, so read-only memory and other threads' writes are left alone.
void write_back(char* home, const char* before, const char* after, size_t size) {
  constexpr size_t kChunk = 4096;
  for (size_t start = 0; start < size; start += kChunk) {
    const size_t count = std::min(kChunk, size - start);
    if (memcmp(before + start, after + start, count) == 0) continue;
    for (size_t i = start; i < start + count; ++i) {
      if (before[i] != after[i]) home[i] = after[i];
    }
  }
}

// Few pages of a large one are used, so it must count neither as promised nor against a limit.
char* room_for(size_t size) {
  if (size <= kCopiedAtOnce) return static_cast<char*>(malloc(size));
  void* area =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANON | MAP_NORESERVE, -1, 0);
  return area == MAP_FAILED ? nullptr : static_cast<char*>(area);
}

char* relocate(char* pointer, const Call& call) {
  for (int i = 0; i < call.window_count; ++i) {
    const Window& window = call.windows[i];
    const size_t offset = uintptr_t(pointer) - uintptr_t(window.home);
    if (offset < window.size) return window.base + offset;
  }
  return pointer;
}

}  // namespace

Windows* current_windows;

const Window* window_holding(Range memory) {
  for (int i = 0; i < current_call->window_count; ++i) {
    const Window& window = current_call->windows[i];
    if (Range{uintptr_t(window.base), window.size}.holds(memory.start, memory.size)) return &window;
  }
  return nullptr;
}

Windows::Windows(const Call& call) : call_(call) {
  current_windows = this;
  const size_t page = sysconf(_SC_PAGESIZE);
  size_t largest = 0, most_pieces = 0;
  for (int i = 0; i < call.window_count; ++i) {
    largest = std::max(largest, call.windows[i].size);
    most_pieces += call.windows[i].size > kCopiedAtOnce ? kMaxPieces + 1 : 1;
  }
  if (largest == 0) {
    ok_ = true;
    return;
  }
  pieces_.reserve(most_pieces);  // a signal handler adds to it

  // Slots are an odd number of pages apart, so no round index leads from one tensor into another.
  size_t slot = 0;
  for (size_t bytes = kArenaBytes; !arena_; bytes /= 2) {
    slot = ((bytes / call.window_count / page * 15 / 17) | 1) * page;
    if (slot < largest + 8 * page) return;
    arena_size_ = slot * call.window_count;
    void* area = mmap(nullptr, arena_size_, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (area != MAP_FAILED) arena_ = static_cast<char*>(area);
  }

  for (int i = 0; i < call.window_count; ++i) {
    Window& window = call.windows[i];
    const size_t misalignment = uintptr_t(window.home) % 256;  // kept, since kernels test for it
    window.reach = (slot - window.size) / 2 / page * page - page;
    char* first_page = arena_ + i * slot + window.reach;
    window.base = first_page + misalignment;
    originals_.push_back(room_for(window.size));
    if (!originals_.back()) return;
    if (window.size <= kCopiedAtOnce && !copy(i, first_page, misalignment + window.size)) return;
  }
  for (int i = 0; i < call.pointer_count; ++i)
    *call.pointers[i] = relocate(*call.pointers[i], call);
  ok_ = true;
}

// Maps these pages, and fills in the part of the window that lies in them.
bool Windows::copy(int index, char* pages, size_t bytes) {
  const Window& window = call_.windows[index];
  if (mprotect(pages, bytes, PROT_READ | PROT_WRITE) != 0) return false;
  char* start = std::max(pages, window.base);
  const size_t offset = start - window.base;
  const size_t size = std::min(pages + bytes, window.base + window.size) - start;
  const Piece piece{window.home + offset, originals_[index] + offset, start, size};
  memcpy(piece.original, piece.home, size);
  memcpy(piece.copy, piece.original, size);
  pieces_.push_back(piece);
  return true;
}

bool Windows::copy_on_demand(uintptr_t address) {
  constexpr size_t kUnit = 64 << 10;  // a whole number of pages on every system
  for (int i = 0; i < call_.window_count; ++i) {
    const Window& window = call_.windows[i];
    if (window.size <= kCopiedAtOnce || address - uintptr_t(window.base) >= window.size) continue;
    if (pieces_.size() == pieces_.capacity()) return false;
    char* first_page = window.base - uintptr_t(window.base) % 256;
    const size_t bytes = (window.size / kMaxPieces / kUnit + 1) * kUnit;
    char* pages = first_page + (address - uintptr_t(first_page)) / bytes * bytes;
    auto is_it = [&](const Piece& piece) { return piece.copy == std::max(pages, window.base); };
    if (std::any_of(pieces_.begin(), pieces_.end(), is_it)) return false;  // it is another fault
    return copy(i, pages, std::min<size_t>(bytes, window.base + window.size - pages));
  }
  return false;
}

Windows::Contents Windows::contents() const {
  Contents all;
  for (const Piece& piece : pieces_) all.emplace_back(piece.copy, piece.copy + piece.size);
  return all;
}

// A piece that was copied later than `contents` were taken had its original bytes then.
const char* Windows::bytes_in(const Contents& contents, size_t piece) const {
  return piece < contents.size() ? contents[piece].data() : pieces_[piece].original;
}

uintptr_t Windows::first_difference(const Contents& contents, const Excuse& excuse) const {
  for (size_t i = 0; i < pieces_.size(); ++i) {
    const char *now = pieces_[i].copy, *end = now + pieces_[i].size, *then = bytes_in(contents, i);
    for (;; ++now, ++then) {
      std::tie(now, then) = std::mismatch(now, end, then);
      if (now == end) break;
      if (!excuse || !excuse(uintptr_t(now), *then, *now)) return uintptr_t(now);
    }
  }
  return 0;
}

void Windows::restore(const Contents& contents) {
  for (size_t i = 0; i < pieces_.size(); ++i) {
    memcpy(pieces_[i].copy, bytes_in(contents, i), pieces_[i].size);
  }
}

Windows::~Windows() {
  current_windows = nullptr;
  for (const Piece& piece : pieces_) {
    if (ok_) write_back(piece.home, piece.original, piece.copy, piece.size);
  }
  if (arena_) munmap(arena_, arena_size_);
  for (size_t i = 0; i < originals_.size(); ++i) {
    const size_t size = call_.windows[i].size;
    if (size <= kCopiedAtOnce) {
      free(originals_[i]);
    } else if (originals_[i]) {
      munmap(originals_[i], size);
    }
  }
}

}  // namespace emulator
