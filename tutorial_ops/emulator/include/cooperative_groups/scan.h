// Scans over a tile.
#pragma once

#include <cooperative_groups/reduce.h>

namespace cooperative_groups {

template <unsigned Size, typename Parent, typename T, typename Operation = plus<T>>
T inclusive_scan(const thread_block_tile<Size, Parent>& tile, T value, Operation&& operation = {}) {
  for (unsigned step = 1; step < Size; step *= 2) {
    const T earlier = tile.shfl_up(value, step);
    if (step <= tile.thread_rank()) value = operation(value, earlier);
  }
  return value;
}

// The first thread gets T{}, whatever the operation.
template <unsigned Size, typename Parent, typename T, typename Operation = plus<T>>
T exclusive_scan(const thread_block_tile<Size, Parent>& tile, T value, Operation&& operation = {}) {
  const T earlier = tile.shfl_up(inclusive_scan(tile, value, operation), 1);
  return tile.thread_rank() == 0 ? T{} : earlier;
}

}  // namespace cooperative_groups
