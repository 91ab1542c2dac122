// The qualifiers, and the runtime API.
#pragma once

#include <emulator/errors.h>
#include <emulator/memory.h>
#include <emulator/properties.h>
#include <emulator/streams.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <vector_types.h>

#include <utility>

#define __global__
#define __device__
#define __host__
#define __constant__
#define __managed__
#define __grid_constant__
#define __forceinline__ inline
#define __inline_hint__
#define __launch_bounds__(...)
#define __maxnreg__(count)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
