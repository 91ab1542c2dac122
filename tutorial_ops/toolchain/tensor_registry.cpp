// Remembers the tensors from which a sanitized extension takes pointers, and hands its launches to
// guarded_launches.py. It is a library apart, as the emulator's runtime knows nothing of PyTorch.
#include <c10/core/TensorImpl.h>
#include <dlfcn.h>
#include <emulator/guarded.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <mutex>
#include <vector>

namespace {

// `_Lent` of guarded_launches.py.
struct Lent {
  const char* name;
  uintptr_t start, end, storage_start, storage_end;
  size_t item_size;
  int64_t launch, caller;  // the first launch after it was lent, or 0, and the call from Python
  bool is_alive;
  bool is_new;  // it was lent since the previous launch, and so was held until this one
};

struct Record {
  Lent lent;
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;
};

constexpr size_t kMostRecords = 4096, kMostHeld = 64;

struct Registry {
  std::mutex mutex;
  std::vector<Record> records;
  // Kept until the next launch, so that no other tensor takes the address of a freed one.
  std::vector<c10::Storage> held;
  int64_t launches = 0;
  PyObject* handler = nullptr;
};
Registry& registry = *new Registry;  // never destroyed, as Python goes first

// Host code may call this from any thread and without the GIL, so it lets go of no storage.
void lend(const void* tensor, const char* name) {
  const auto& impl = *static_cast<const c10::TensorImpl*>(tensor);
  if (!impl.has_storage()) return;
  const c10::Storage& storage = impl.storage();
  TORCH_CHECK(storage.device_type() != c10::kCUDA, name, " is on a GPU, but this code was built ",
              "for the sanitizer, which runs on the CPU. Pass CPU tensors.");
  const auto first = reinterpret_cast<uintptr_t>(storage.data());
  if (!first || impl.numel() == 0) return;
  int64_t last = 0;
  for (int64_t d = 0; d < impl.dim(); ++d) last += (impl.size(d) - 1) * impl.stride(d);
  const size_t item_size = impl.itemsize();
  const uintptr_t start = first + impl.storage_offset() * item_size;
  const Lent lent{
      name, start, start + (last + 1) * item_size, first, first + storage.nbytes(), item_size, 0, 0,
      true, true};

  std::lock_guard lock(registry.mutex);
  auto& records = registry.records;
  for (auto r = records.rbegin(); r != records.rend() && !r->lent.launch; ++r) {
    if (r->lent.start == lent.start && r->lent.end == lent.end && !r->storage.expired()) return;
  }
  if (records.size() == 2 * kMostRecords)
    records.erase(records.begin(), records.begin() + kMostRecords);
  records.push_back({lent, storage.getWeakStorageImpl()});
  if (registry.held.size() < kMostHeld) registry.held.push_back(storage);
}

// What Python raises passes through the host code as an exception, and comes out unchanged.
void launch(const emulator::GuardedLaunch& request) {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(request.body), &library);
  pybind11::gil_scoped_acquire gil;
  try {
    pybind11::handle(registry.handler)(uintptr_t(&request), pybind11::bytes(library.dli_fname));
  } catch (pybind11::error_already_set& error) {
    if (request.may_throw || !error.matches(PyExc_KeyboardInterrupt)) throw;
    // An interrupt that came during host code is raised before the handler can catch it. ctypes
    // cannot take an exception, so the launch fails, and Python gets the interrupt again later.
    *request.shape->failure = {cudaErrorLaunchFailure, false};
    PyErr_SetInterrupt();
  }
}

}  // namespace

extern "C" __attribute__((visibility("default"))) void tutorial_ops_guard_with(PyObject* handler) {
  Py_INCREF(handler);
  registry.handler = handler;
  emulator_guard = {lend, launch};
}

// Called once for each launch. The result, oldest first, is valid until this thread's next call.
extern "C" __attribute__((visibility("default"))) const Lent* tutorial_ops_lent_tensors(
    int64_t caller, size_t* count) {
  std::vector<c10::Storage> held;
  {
    std::lock_guard lock(registry.mutex);
    held.swap(registry.held);
  }
  held.clear();

  thread_local std::vector<Lent> list;
  list.clear();
  std::lock_guard lock(registry.mutex);
  auto& records = registry.records;
  const int64_t launch = ++registry.launches;
  std::vector<Lent> fresh;
  for (Record& record : records) {
    if (record.lent.launch) continue;
    record.lent.launch = launch;
    record.lent.caller = caller;
    fresh.push_back(record.lent);
  }
  // One name stands for one tensor at a time, and a freed one matters only during its own call.
  auto is_stale = [&](const Record& record) {
    const Lent& old = record.lent;
    auto replaces = [&](const Lent& lent) {
      return lent.start < old.end && old.start < lent.end && !strcmp(lent.name, old.name);
    };
    if (old.launch == launch) return false;
    if (record.storage.expired() && (old.caller != caller || launch - old.launch > 16)) return true;
    return std::any_of(fresh.begin(), fresh.end(), replaces);
  };
  records.erase(std::remove_if(records.begin(), records.end(), is_stale), records.end());
  for (Record& record : records) {
    // Not by lock(), which may have to wait for the GIL. resize_ moves a storage's memory.
    record.lent.is_alive =
        !record.storage.expired() &&
        uintptr_t(record.storage._unsafe_get_target()->data()) == record.lent.storage_start;
    record.lent.is_new = record.lent.launch == launch;
    list.push_back(record.lent);
  }
  *count = list.size();
  return list.data();
}
