// Marks what `empty` returns as unwritten, whether Python or C++ called it. Its relatives, such as
// `empty_like` and `new_empty`, all come down to these two CPU kernels.
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_cpu_dispatch.h>
#include <ATen/ops/empty_strided_cpu_dispatch.h>
#include <torch/library.h>

extern "C" void emulator_start_marking();
extern "C" void emulator_mark_unwritten(void* memory, size_t bytes);

namespace {

using std::optional;

at::Tensor marked(at::Tensor tensor) {
  emulator_mark_unwritten(tensor.storage().mutable_data(), tensor.storage().nbytes());
  return tensor;
}

at::Tensor empty(c10::SymIntArrayRef size, optional<at::ScalarType> dtype,
                 optional<at::Layout> layout, optional<at::Device> device, optional<bool> pinned,
                 optional<at::MemoryFormat> format) {
  return marked(at::cpu::empty_symint(size, dtype, layout, device, pinned, format));
}

at::Tensor empty_strided(c10::SymIntArrayRef size, c10::SymIntArrayRef stride,
                         optional<at::ScalarType> dtype, optional<at::Layout> layout,
                         optional<at::Device> device, optional<bool> pinned) {
  return marked(at::cpu::empty_strided_symint(size, stride, dtype, layout, device, pinned));
}

// PyTorch warns when one of its kernels is replaced.
struct Silence : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace

extern "C" __attribute__((visibility("default"))) void tutorial_ops_mark_empty_tensors() {
  emulator_start_marking();
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);
  // It is never deleted, as that would take the kernels away again.
  auto* library =
      new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CPU, __FILE__, __LINE__);
  library->impl("empty.memory_format", TORCH_FN(empty));
  library->impl("empty_strided", TORCH_FN(empty_strided));
}
