// Finds two accesses to the same bytes that nothing puts in order, at least one of them a write,
// and reads of shared memory that no thread of the block has written.
//
// Two kinds of unordered pair give the same result either way round, and are let through: stores of
// one value, and a look at a variable ahead of atomicCAS, atomicMin or atomicMax on it.
#include <cstring>
#include <unordered_set>

#include "shadow.h"
#include "state.h"

namespace emulator {
namespace {

// A pair that can be judged only when the running thread's turn ends.
struct Doubt {
  Range memory;
  Site site;
  Record other;
  Access access;
  char before[16];  // for a store
};

Shadow reads, writes, atomics;  // of the writes, only the last is kept
bool has_signals;
std::vector<Doubt> doubts;
std::unordered_set<Site> peeking_sites;
std::vector<Record> first_stores;  // by site, in the last block that made one there

// Shared memory starts afresh in each block.
bool counts(const Record& record, const SharedVariable* shared) {
  return record.time && (!shared || record.block == uint32_t(current_block));
}

bool unordered(const Record& record, bool is_write, const SharedVariable* shared) {
  return counts(record, shared) && !happened_before(record, is_write);
}

template <typename Visit>
void each_unordered(Shadow& shadow, Range memory, const SharedVariable* shared, Visit visit) {
  shadow.each(memory, false, [&](Cell& cell, Range part) {
    for (const Record& other : {cell.oldest, cell.latest}) {
      if (unordered(other, &shadow != &reads, shared)) visit(part, other);
    }
  });
}

// Returns whether `memory` holds a signal, which any thread may read.
bool acquire_signal(Range memory, const SharedVariable* shared) {
  if (!has_signals) return false;
  bool found = false;
  for (Shadow* shadow : {&writes, &atomics}) {
    shadow->each(memory, false, [&](Cell& cell, Range) {
      if (!counts(cell.oldest, shared) || !cell.oldest.signals) return;
      acquire(cell.oldest);
      found = true;
    });
  }
  return found;
}

int distance(const Record& a, const Record& b) {
  return a.block != b.block ? 2 : a.thread / kLanes != b.thread / kLanes;
}

// Keeps the oldest access that is not behind us, and the one furthest from it. No later thread can
// be in order with both and not with those that were dropped, short of a partial __syncwarp.
void remember(Cell& cell, const Record& record, bool is_write, const SharedVariable* shared) {
  if (!unordered(cell.latest, is_write, shared)) cell.latest = {};
  if (!unordered(cell.oldest, is_write, shared)) {
    cell.oldest = cell.latest;
    cell.latest = {};
  }
  if (!cell.oldest.time) {
    cell.oldest = record;
  } else if (!cell.latest.time ||
             distance(record, cell.oldest) >= distance(cell.latest, cell.oldest)) {
    cell.latest = record;
  }
}

// Whether the block has made this store before, with a barrier since.
bool is_in_later_turn(Site site) {
  return site < first_stores.size() && is_before_barrier(first_stores[site]);
}

void note_store(const Record& record) {
  if (record.site >= first_stores.size()) {
    Uninterrupted guard;
    first_stores.resize(record.site + 1);
  }
  Record& first = first_stores[record.site];
  if (!first.time || first.block != record.block) first = record;
}

void report_race(Range memory, Site site, Access access, const Record& other, bool other_wrote) {
  if (plan.changed_argument.size || (suspect.kind && !is_kind(suspect, "uninitialised"))) return;
  const char* why = other.block != uint32_t(current_block) ? ". Blocks run in no set order"
                    : other.thread / kLanes == current_thread / kLanes
                        ? ", with no __syncthreads() or __syncwarp() in between"
                        : ", with no __syncthreads() in between";
  const char* did = other.atomic ? "atomically updated" : other_wrote ? "wrote" : "read";
  const bool overtakes = other.block == uint32_t(current_block) &&
                         (access == Access::load ? !other.atomic && is_in_later_turn(other.site)
                                                 : !other_wrote && is_in_later_turn(site));
  const char* advice = overtakes ? ". The write is that of a loop's next turn, and can overtake a "
                                   "thread that is still reading in this turn. Put a "
                                   "__syncthreads() after the last read, at the end of the loop's "
                                   "body"
                                 : "";
  suspect =
      at(blame("race", "%s {place}, which {other} %s%s%s", verb(access), did, why, advice), memory);
  suspect.culprit.calls = calls_of(site);
  suspect.other = party(other.block, other.thread, calls_of(other.site));
}

void doubt(Range memory, Site site, Access access, const Record& other) {
  Uninterrupted guard;
  doubts.push_back({memory, site, other, access, {}});
  memcpy(doubts.back().before, reinterpret_cast<void*>(memory.start), memory.size);
}

// A struct may have padding, which is copied and never set.
void check_initialised(Range memory, Site site, Access access, const SharedVariable& shared,
                       size_t written) {
  if (plan.changed_argument.size) return;
  if (suspect.kind || (shared.holds_numbers ? written == memory.size : written > 0)) return;
  const char* how =
      written ? "no thread of the block has written in full" : "no thread of the block has written";
  suspect = at(blame("uninitialised", "%s {place}, which %s", verb(access), how), memory);
  suspect.culprit.calls = calls_of(site);
}

}  // namespace

void reset_races() {
  reads.clear();
  writes.clear();
  atomics.clear();
  has_signals = false;
  doubts.clear();
  peeking_sites.clear();
  first_stores.clear();
}

void check_load(Range memory, Site site, const SharedVariable* shared) {
  if (acquire_signal(memory, shared)) return;
  size_t written = 0;
  writes.each(memory, false, [&](Cell& cell, Range part) {
    written += counts(cell.oldest, shared) * part.size;
    if (unordered(cell.oldest, true, shared))
      report_race(part, site, Access::load, cell.oldest, true);
  });
  each_unordered(atomics, memory, shared, [&](Range part, const Record& other) {
    if (doubts.empty() || doubts.back().site != site) doubt(part, site, Access::load, other);
  });
  if (shared) check_initialised(memory, site, Access::load, *shared, written);
  const Record record = record_now(Access::load, site);
  reads.each(memory, true, [&](Cell& cell, Range) { remember(cell, record, false, shared); });
}

void check_store(Range memory, Site site, const SharedVariable* shared, bool already_stored) {
  if (plan.races_on_flag && is_racing(site)) order_fence(true);
  const Record record = record_now(Access::store, site);
  note_store(record);
  has_signals |= record.signals;
  each_unordered(atomics, memory, shared, [&](Range part, const Record& other) {
    if (!(record.signals && other.signals)) report_race(part, site, Access::store, other, true);
  });
  atomics.each(memory, false, [&](Cell& cell, Range) { cell = {}; });
  bool maybe_same_value = false;
  writes.each(memory, true, [&](Cell& cell, Range part) {
    if (unordered(cell.oldest, true, shared)) {
      if (already_stored) report_race(part, site, Access::store, cell.oldest, true);
      if (!already_stored) doubt(part, site, Access::store, cell.oldest);
      maybe_same_value = true;
    }
    cell.oldest = record;
  });
  // Earlier readers read their own store of that value, or were waiting for this signal.
  if (maybe_same_value || record.signals) return;
  each_unordered(reads, memory, shared, [&](Range part, const Record& other) {
    report_race(part, site, Access::store, other, false);
  });
}

void check_atomic(Range memory, Site site, const SharedVariable* shared, bool device_wide) {
  signalling.atomics = true;
  signalling.about_to_poll = false;
  const bool is_data = plan.adds_fences && is_racing(site);
  if (plan.adds_fences && !is_data) order_fence(true);
  Record record = record_now(Access::atomic, site);
  record.signals &= !is_data;
  record.block_only = !device_wide;
  record.signals |= acquire_signal(memory, shared);  // the next atomic hears of it through this one
  has_signals |= record.signals;
  size_t written = 0;
  writes.each(memory, false, [&](Cell& cell, Range part) {
    written += counts(cell.oldest, shared) * part.size;
    if (!cell.oldest.signals && unordered(cell.oldest, true, shared)) {
      report_race(part, site, Access::atomic, cell.oldest, true);
    }
  });
  each_unordered(atomics, memory, shared, [&](Range part, const Record& other) {
    if (other.block != record.block && (other.block_only || record.block_only)) {
      report_race(part, site, Access::atomic, other, true);
    }
  });
  each_unordered(reads, memory, shared, [&](Range part, const Record& other) {
    if (!peeking_sites.count(other.site)) report_race(part, site, Access::atomic, other, false);
  });
  atomics.each(memory, true, [&](Cell& cell, Range) {
    if (record.signals) cell = {};
    remember(cell, record, true, shared);
  });
  if (shared) check_initialised(memory, site, Access::atomic, *shared, written);
}

bool was_stored(Range memory) {
  bool found = false;
  for (Shadow* shadow : {&writes, &atomics}) {
    shadow->each(memory, false, [&](Cell& cell, Range) { found |= cell.oldest.time != 0; });
  }
  return found;
}

void excuse_peek(Site site) {
  Uninterrupted guard;
  peeking_sites.insert(site);
}

void settle_races() {
  for (const Doubt& d : doubts) {
    const void* now_there = reinterpret_cast<void*>(d.memory.start);
    const bool harmless = d.access == Access::load ? peeking_sites.count(d.site)
                                                   : !memcmp(d.before, now_there, d.memory.size);
    if (!harmless) report_race(d.memory, d.site, d.access, d.other, true);
  }
  doubts.clear();
}

}  // namespace emulator
