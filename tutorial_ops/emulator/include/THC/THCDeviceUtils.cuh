// Only the CUDA builds of torch ship this header.
#pragma once

#include <ATen/cuda/DeviceUtils.cuh>
