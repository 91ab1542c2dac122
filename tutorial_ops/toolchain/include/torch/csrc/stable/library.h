// Found before PyTorch's header of this name, to defer its STABLE_TORCH_LIBRARY blocks, and to
// check the error codes that it drops: a block would go on with a library that was never made,
// or, in torch 2.11, without the operator that was refused.
#pragma once

#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/stable/c/shim.h>
#include <torch/csrc/stable/version.h>
#include <tutorial_ops/registration.h>

#include <stdexcept>
#include <string>

#pragma GCC visibility push(hidden)
namespace tutorial_ops::registration {

inline AOTITorchError checked(AOTITorchError code, const char* step, const char* subject) {
  if (code == AOTI_TORCH_SUCCESS) return code;
#if defined(TORCH_VERSION_2_13_0) && TORCH_FEATURE_VERSION >= TORCH_VERSION_2_13_0
  const char* reason = torch_exception_get_what_without_backtrace();
#else
  const char* reason = "PyTorch has written its reason to standard error.";
#endif
  throw std::runtime_error(std::string(step) + " '" + subject + "' failed. " + reason);
}

}  // namespace tutorial_ops::registration
#pragma GCC visibility pop

#define TUTORIAL_OPS_CHECKED ::tutorial_ops::registration::checked
#define aoti_torch_library_init_def(ns, ...) \
  TUTORIAL_OPS_CHECKED(aoti_torch_library_init_def(ns, __VA_ARGS__), "Claiming the namespace", ns)
#define aoti_torch_library_init_fragment(ns, ...) \
  TUTORIAL_OPS_CHECKED(aoti_torch_library_init_fragment(ns, __VA_ARGS__), "Extending", ns)
#define aoti_torch_library_init_impl(ns, key, ...) \
  TUTORIAL_OPS_CHECKED(aoti_torch_library_init_impl(ns, key, __VA_ARGS__), "Using the key", key)
#define aoti_torch_library_def(library, schema) \
  TUTORIAL_OPS_CHECKED(aoti_torch_library_def(library, schema), "Defining", schema)
#define aoti_torch_library_impl(library, name, ...) \
  TUTORIAL_OPS_CHECKED(aoti_torch_library_impl(library, name, __VA_ARGS__), "Implementing", name)
#define torch_library_impl(library, name, ...) \
  TUTORIAL_OPS_CHECKED(torch_library_impl(library, name, __VA_ARGS__), "Implementing", name)

#include_next <torch/csrc/stable/library.h>

#undef torch_library_impl
#undef aoti_torch_library_impl
#undef aoti_torch_library_def
#undef aoti_torch_library_init_impl
#undef aoti_torch_library_init_fragment
#undef aoti_torch_library_init_def
#undef TUTORIAL_OPS_CHECKED

namespace torch::stable::detail {
using DeferredLibraryInit = tutorial_ops::registration::Deferred<StableTorchLibraryInit>;
}
#define StableTorchLibraryInit DeferredLibraryInit
