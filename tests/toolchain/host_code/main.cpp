// The usual spellings of a device check. The CUDA code adds 1, and the CPU's adds 2.
#include <ATen/ops/ones.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/cuda.h>
#include <torch/library.h>

#include <cassert>
#include <variant>

#include "checks.h"

at::Tensor marked_cpu(const at::Tensor& x) {
  CHECK_CPU(x);
  TORCH_CHECK(x.is_cpu() && x.device().type() == at::kCPU);
  if (x.device().type() != at::DeviceType::CPU) throw std::runtime_error("not on the CPU");
  return x.add(2);
}

void check_in_every_way(const at::Tensor& x, const std::optional<at::Tensor>& maybe) {
  CHECK_CUDA(x);
  TORCH_CHECK(x.is_cuda() && x.type().is_cuda() && maybe->is_cuda() && !x.is_cpu());
  TORCH_CHECK(x.options().device().type() == c10::kCUDA && at::kCUDA == x.device().type());
  TORCH_CHECK(x.get_device() == 0 && x.device().index() == 0 && torch::cuda::is_available());
  if (!(x.is_cuda() && maybe.value().is_cuda())) TORCH_CHECK(false, "not on a GPU");
  if (x.device().type() != c10::DeviceType::CUDA) throw std::runtime_error("not on a GPU");
  if (x.is_cpu()) throw std::runtime_error("not implemented on the CPU");
  for (const at::Tensor& made :
       {at::ones({2}, at::kCUDA), at::ones({2}, x.options().device(at::kCUDA, 0)), x.cuda(),
        x.to(at::kCUDA), x.to(at::Device("cuda:0")), x.pin_memory()}) {
    TORCH_CHECK(made.is_cuda() && made.device() == x.device());
  }
  torch::cuda::synchronize();
}

// Names that are PyTorch's too, on types that are not.
namespace own {
enum DeviceType { kCPU = 1, kCUDA = 0 };
struct Build {
  bool is_cuda() const { return false; }
};
}  // namespace own

bool leaves_other_types_alone() {
  const own::DeviceType type = own::kCUDA;
  return type == own::kCUDA && !own::Build().is_cuda() && std::variant<int, char>('a').index() == 1;
}

std::vector<at::Tensor> choose_in_every_way(const at::Tensor& x) {
  std::vector<at::Tensor> results{x.is_cuda() ? marked_cuda(x) : marked_cpu(x),
                                  x.device().is_cpu() ? marked_cpu(x) : marked_cuda(x),
                                  x.device().type() == at::kCPU ? marked_cpu(x) : marked_cuda(x)};
  switch (x.device().type()) {
    case at::kCPU:
      results.push_back(marked_cpu(x));
      break;
    case at::kCUDA:
      results.push_back(marked_cuda(x));
      break;
    default:
      TORCH_CHECK(false);
  }
  return results;
}

void require_vector(const at::Tensor& x) { assert(x.dim() == 1); }

// Its backward overruns a tensor.
struct Overrunning : torch::autograd::Function<Overrunning> {
  static at::Tensor forward(torch::autograd::AutogradContext*, const at::Tensor& x) {
    return marked_cuda(x);
  }
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext*,
                                                 torch::autograd::variable_list gradients) {
    return {launch("direct", gradients[0].contiguous(), 1)};
  }
};

TORCH_LIBRARY(host_code, m) {
  m.def("both(Tensor x) -> Tensor");
  m.def("composite(Tensor x) -> Tensor", &marked_cpu);
  m.def("in_place(Tensor(a!) x) -> ()");
  m.def("overrunning(Tensor x) -> Tensor");
  m.def("launch(str how, Tensor x, int extra) -> Tensor");
  m.impl("launch", c10::kCUDA, &launch);
}

TORCH_LIBRARY_IMPL(host_code, CPU, m) { m.impl("both", &marked_cpu); }

TORCH_LIBRARY_IMPL(host_code, AutogradCUDA, m) {
  m.impl("overrunning", [](const at::Tensor& x) { return Overrunning::apply(x); });
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("marked_cpu", &marked_cpu);
  m.def("marked_cuda", &marked_cuda);
  m.def("check_in_every_way", &check_in_every_way);
  m.def("leaves_other_types_alone", &leaves_other_types_alone);
  m.def("choose_in_every_way", &choose_in_every_way);
  m.def("require_vector", &require_vector);
  m.def("through_torch_headers", &through_torch_headers);
  m.def("launch", &launch);
  m.def("wrapped_launch", torch::wrap_pybind_function(launch));
  m.def("fill_address", &fill_address);
}
