// The tensor cores: a warp loads, multiplies or stores a tile that is spread over its lanes.
//
// CUDA does not say which lane holds which element, or which lane moves it. Both are scrambled
// here, in a way that no GPU has and that differs between types of fragment. So a kernel that
// counts on either goes wrong. The lane that arrives last does the work of all 32.
#include <emulator/rounding.h>

#include <algorithm>
#include <cstring>

#include "state.h"

namespace emulator {
namespace {

constexpr int kMaxTileElements = 32 * 16, kMaxTileBytes = 1024;
constexpr size_t kTileAlignment = 32, kStrideAlignment = 16;

int scramble(const FragmentType& type, int n, int count) {
  return (77 * n + 5 * type.variant + 3 * int(type.element)) & (count - 1);
}

// Calls visit(a lane's slot, its element's place in the tile by rows) for every slot. Where an
// element has several slots, `one_copy` picks one of them, and not the same one in every lane.
template <typename Bits, typename Visit>
void each_slot(const WarpCalls& calls, int which, bool one_copy, Visit visit) {
  const FragmentType type = *calls[0]->fragments[which].type;
  const int count = type.rows * type.columns, share = count / kLanes, copies = type.slots / share;
  for (int lane = 0; lane < kLanes; ++lane) {
    Bits* x = static_cast<Bits*>(const_cast<void*>(calls[lane]->fragments[which].x));
    const int first = one_copy ? (lane & (copies - 1)) * share : 0;
    for (int i = first; i < (one_copy ? first + share : type.slots); ++i) {
      visit(x[i], scramble(type, lane * share + (i & (share - 1)), count));
    }
  }
}

void read_fragment(const WarpCalls& calls, int which, double* tile) {
  auto as = [&](auto bits, auto decode) {
    using Bits = decltype(bits);
    each_slot<Bits>(calls, which, true, [&](Bits x, int place) { tile[place] = decode(x); });
  };
  auto same = [](auto x) { return x; };
  switch (calls[0]->fragments[which].type->element) {
    case Element::f16:
      return as(uint16_t(), [](uint16_t x) { return Format<10>::decode(x); });
    case Element::bf16:
      return as(uint16_t(), [](uint16_t x) { return Format<7>::decode(x); });
    case Element::tf32:  // the tensor cores ignore the last 13 bits
      return as(float(), [](float x) { return bit_cast<float>(bit_cast<uint32_t>(x) & ~0x1fffu); });
    case Element::f32:
      return as(float(), same);
    case Element::s8:
      return as(int8_t(), same);
    case Element::u8:
      return as(uint8_t(), same);
    case Element::s32:
      return as(int32_t(), same);
    default:
      return as(double(), same);
  }
}

void write_result(const WarpCalls& calls, const double* tile) {
  auto as = [&](auto encode) {
    using Bits = decltype(encode(0.0));
    each_slot<Bits>(calls, 0, false, [&](Bits& x, int place) { x = encode(tile[place]); });
  };
  switch (calls[0]->fragments[0].type->element) {
    case Element::f16:
      return as([](double x) { return Format<10>::encode(x); });
    case Element::f32:
      return as([](double x) { return float(x); });
    case Element::s32:
      return as([saturate = calls[0]->saturate](double x) {
        return saturate ? to_integer<int32_t>(x, Rounding::rz) : int32_t(int64_t(x));
      });
    default:
      return as([](double x) { return x; });
  }
}

// Each sum is made in double and rounded once.
void multiply(const WarpCalls& calls) {
  using Pair [[gnu::vector_size(16), gnu::may_alias]] = double;
  alignas(Pair) static double a[kMaxTileElements], b[kMaxTileElements], sums[kMaxTileElements];
  read_fragment(calls, 1, a);
  read_fragment(calls, 2, b);
  read_fragment(calls, 3, sums);
  const int m = calls[0]->fragments[1].type->rows, k = calls[0]->fragments[1].type->columns;
  const int n = calls[0]->fragments[2].type->columns;
  for (int row = 0; row < m; ++row) {
    for (int column = 0; column < n; column += 8) {
      Pair* sum = reinterpret_cast<Pair*>(sums + row * n + column);
      Pair s0 = sum[0], s1 = sum[1], s2 = sum[2], s3 = sum[3];
      for (int i = 0; i < k; ++i) {
        const double left = a[row * k + i];
        const Pair* right = reinterpret_cast<const Pair*>(b + i * n + column);
        s0 += left * right[0], s1 += left * right[1], s2 += left * right[2], s3 += left * right[3];
      }
      sum[0] = s0, sum[1] = s1, sum[2] = s2, sum[3] = s3;
    }
  }
  write_result(calls, sums);
}

// The elements of a row or, in a column-major tile, of a column.
int line_length(const MatrixCall& call) {
  return call.by_columns ? call.fragments[0].type->rows : call.fragments[0].type->columns;
}

void check_tile(WarpOperation operation, const MatrixCall& call) {
  const int bytes = call.fragments[0].type->element_bytes;
  const char* line = call.by_columns ? "column" : "row";
  const uintptr_t address = uintptr_t(call.memory);
  if (call.ldm % (kStrideAlignment / bytes)) {
    fail(blame("misaligned",
               "calls %s with ldm = %u. That is the distance from one %s to the next, and must be "
               "a multiple of 16 bytes, which is %zu of these elements",
               name_of(operation), call.ldm, line, kStrideAlignment / bytes));
  }
  if (call.ldm < unsigned(line_length(call))) {
    fail(blame("misaligned",
               "calls %s with ldm = %u. That is the distance from one %s to the next, and must be "
               "at least the %d elements of a %s",
               name_of(operation), call.ldm, line, line_length(call), line));
  }
  if (address % kTileAlignment) {
    fail(at(blame("misaligned",
                  "calls %s on {place}. A tile needs an address that is a multiple of %zu, and "
                  "this one is %zu past",
                  name_of(operation), kTileAlignment, size_t(address % kTileAlignment)),
            {address, 1}));
  }
}

// Between memory and `tile`, which has the same order and no gaps. Each lane moves one piece.
void move_pieces(const MatrixCall& call, char* tile, Access access, Site site) {
  const FragmentType& type = *call.fragments[0].type;
  const int share = type.rows * type.columns / kLanes, length = line_length(call);
  const size_t bytes = share * type.element_bytes;
  const int own_thread = current_thread;
  for (int piece = 0; piece < kLanes; ++piece, tile += bytes) {
    const size_t offset = size_t(piece * share / length) * call.ldm + piece * share % length;
    const uintptr_t address = uintptr_t(call.memory) + offset * type.element_bytes;
    current_thread = own_thread / kLanes * kLanes + scramble(type, piece, kLanes);
    if (sanitizing) check_numbers({address, bytes}, access, site);
    void* memory = reinterpret_cast<void*>(address);
    access == Access::load ? memcpy(tile, memory, bytes) : memcpy(memory, tile, bytes);
    if (sanitizing) settle_races();
  }
  current_thread = own_thread;
}

// Bank conflicts do depend on which lane moves what, so these are the accesses that nvcc makes of
// a 16 x 16 x 16 tile of __half or float for sm_75 and sm_80. Other tiles are taken to go alike.
void count_banks(const MatrixCall& call, Access access, Site site, const SharedVariable& variable) {
  const FragmentType& type = *call.fragments[0].type;
  const int bytes = type.element_bytes, length = line_length(call);
  const bool is_sum = type.variant == 0, is_b = type.variant > 2;
  auto address = [&](int line, int place) {
    return uintptr_t(call.memory) + (size_t(line) * call.ldm + place) * bytes;
  };
  if (!is_sum && bytes <= 2) {  // `ldmatrix`: each pass takes 16 bytes from each of 8 lines
    const int lines = type.rows * type.columns / length, run = std::min(16 / bytes, length);
    for (int first = 0, pieces = lines * length / run; first < pieces; first += kLanes) {
      LaneAddresses addresses = {};
      for (int piece = first; piece < std::min(first + kLanes, pieces); ++piece) {
        addresses[piece - first] = address(piece % lines, piece / lines * run);
      }
      count_bank_request(addresses, run * bytes, site, access, variable);
    }
    return;
  }
  // Four lanes share a row (of matrix_b, a column). In an accumulator each has two neighbours.
  const int run = is_sum ? 2 : 1, at_once = call.by_columns ? 1 : run;
  const int height = is_b ? type.columns : type.rows, width = is_b ? type.rows : type.columns;
  for (int top = 0; top < height; top += 8) {
    for (int left = 0; left < width; left += 4 * run) {
      for (int step = 0; step < run; step += at_once) {
        LaneAddresses addresses;
        for (int lane = 0; lane < kLanes; ++lane) {
          const int down = top + lane / 4, along = left + lane % 4 * run + step;
          addresses[lane] = call.by_columns == is_b ? address(down, along) : address(along, down);
        }
        count_bank_request(addresses, at_once * bytes, site, access, variable);
      }
    }
  }
}

template <typename Bits>
void move_tile(const WarpCalls& calls, Access access, Site site) {
  static Bits tile[kMaxTileBytes / sizeof(Bits)];
  const MatrixCall& call = *calls[0];
  const int rows = call.fragments[0].type->rows, columns = call.fragments[0].type->columns;
  auto element = [&, by_columns = call.by_columns, shift = __builtin_ctz(columns)](int place) {
    return tile + (by_columns ? (place & (columns - 1)) * rows + (place >> shift) : place);
  };
  if (access == Access::store) {
    each_slot<Bits>(calls, 0, true, [&](Bits x, int place) { *element(place) = x; });
  }
  move_pieces(call, reinterpret_cast<char*>(tile), access, site);
  if (const SharedVariable* shared = shared_holding({uintptr_t(call.memory), 1})) {
    if (current_trace()) count_banks(call, access, site, *shared);
  }
  if (access == Access::load) {
    each_slot<Bits>(calls, 0, false, [&](Bits& x, int place) { x = *element(place); });
  }
}

bool finds_unfilled() { return sanitizing && current_call->finds_unwritten; }

void require_filled(WarpOperation operation, const Fragment& sum) {
  if (!has_unwritten_word(sum.x, sum.type->slots * sum.type->element_bytes)) return;
  fail(blame("uninitialised",
             "calls %s with an accumulator that was never filled. It starts with whatever was "
             "left in its registers, so call fill_fragment on it first",
             name_of(operation)));
}

}  // namespace

const char* differing_argument(const MatrixCall& a, const MatrixCall& b) {
  for (int i = 0; i < 4; ++i) {
    if (a.fragments[i].type != b.fragments[i].type) return "type of fragment";
  }
  return a.memory != b.memory           ? "pointer"
         : a.ldm != b.ldm               ? "ldm"
         : a.by_columns != b.by_columns ? "layout"
         : a.saturate != b.saturate     ? "satf"
                                        : nullptr;
}

void run_matrix_operation(WarpOperation operation, const WarpCalls& calls, Site site) {
  if (operation == WarpOperation::mma) return multiply(calls);
  const int own_thread = current_thread;
  current_thread = own_thread / kLanes * kLanes;  // a fault of the whole warp names its first lane
  check_tile(operation, *calls[0]);
  current_thread = own_thread;
  const Access access = operation == WarpOperation::load_matrix ? Access::load : Access::store;
  switch (calls[0]->fragments[0].type->element_bytes) {
    case 1:
      return move_tile<uint8_t>(calls, access, site);
    case 2:
      return move_tile<uint16_t>(calls, access, site);
    case 4:
      return move_tile<uint32_t>(calls, access, site);
    default:
      return move_tile<uint64_t>(calls, access, site);
  }
}

}  // namespace emulator

using namespace emulator;

extern "C" void emulator_matrix(WarpOperation operation, const MatrixCall& call) {
  if (in_kernel() && kernel_stack.holds(uintptr_t(call.memory), 1)) {
    fail(blame("out-of-bounds",
               "calls %s on a local array. A tile must be in shared or global memory",
               name_of(operation)));
  }
  if (in_kernel() && finds_unfilled() && operation != WarpOperation::load_matrix) {
    require_filled(operation, call.fragments[operation == WarpOperation::mma ? 3 : 0]);
  }
  emulator_collective(operation, ~0u, uintptr_t(&call), 0, kLanes);
}

extern "C" void emulator_leave_unfilled(void* fragments, size_t bytes) {
  if (in_kernel() && finds_unfilled()) emulator_mark_unwritten(fragments, bytes);
}
