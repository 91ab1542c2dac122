#pragma once

#include <ATen/core/Tensor.h>

#define CHECK_CUDA(x) TORCH_CHECK(x.device().is_cuda(), #x " must be a CUDA tensor")
#define CHECK_CPU(x) TORCH_CHECK(!(x).is_cuda(), #x " must be a CPU tensor")

at::Tensor marked_cuda(const at::Tensor& x);
at::Tensor through_torch_headers(const at::Tensor& x);
at::Tensor launch(const std::string& how, at::Tensor x, int64_t extra);
void fill_address(int64_t address, int64_t count);
