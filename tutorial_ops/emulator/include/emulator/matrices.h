// What mma.h tells the runtime about a call of load_matrix_sync, store_matrix_sync or mma_sync.
#pragma once

#include <emulator/warps.h>
#include <stddef.h>

namespace emulator {

enum class Element { none, f16, bf16, tf32, f32, f64, s8, u8, s32 };

struct FragmentType {
  Element element;
  int element_bytes, rows, columns;
  int slots;    // num_elements. Those of __half operands hold some elements more than once.
  int variant;  // 0 for an accumulator, and 1 to 4 for each operand in each layout
};

struct Fragment {
  const FragmentType* type;
  const void* x;
};

struct MatrixCall {
  Fragment fragments[4];  // d, a, b and c. A load or a store has only the first.
  const void* memory;
  unsigned ldm;
  bool by_columns, saturate;
};

}  // namespace emulator

#pragma GCC visibility push(default)
extern "C" void emulator_matrix(emulator::WarpOperation operation,
                                const emulator::MatrixCall& call);
// translate() calls this after an accumulator is declared without a value.
extern "C" void emulator_leave_unfilled(void* fragments, size_t bytes);
#pragma GCC visibility pop
