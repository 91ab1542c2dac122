// translate() puts this in place of a library that is not emulated, and refuses each use of the
// library instead. Code often counts on the headers that such a library brings with it.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cassert>
#include <cfloat>
#include <cstdint>
#include <cstdio>
