"""Each answer is a build, and the stretch task's is three."""

from . import Answer

PADDED = "partial[t] = i < n ? x[i] : -INFINITY;"
ROUND = "if (t < half) partial[t] = fmaxf(partial[t], partial[t + half]);"
HALVING = "for (int half = blockDim.x / 2; half > 0; half /= 2) {"
SHUFFLE = "sum += __shfl_xor_sync(0xffffffff, sum, distance);"
DISTANCES = "int distance = 16; distance > 0; distance /= 2"
BY_LANE = "int64_t j = lane; j < columns; j += 32"
BY_WARP = "int64_t row = warp; row < rows; row += warps"
GATHER = "for (int other = 1; other < warps; ++other) sum += partial[other][lane];"
BY_THREAD = "int64_t j = threadIdx.x; j < columns; j += blockDim.x"

WRONG = {
    "kernel-block-max": [
        Answer(
            "Spare threads bring 0",
            {"-INFINITY": "0"},
            "beats every negative number",
            reply="What is the largest of −3, −5 and the value that your spare threads hold?",
        ),
        Answer("pads with a low number", {"-INFINITY": "-1e9f"}, "lower still"),
        Answer("pads with +inf", {"-INFINITY": "INFINITY"}, "has got through"),
        Answer(
            "Spare threads store nothing",
            {PADDED: "if (i < n) partial[t] = x[i];"},
            "fill its slot too",
            reply="Another thread reads that slot in the first round. What does the slot hold?",
        ),
        Answer(
            "The barrier ends each round",
            {f"__syncthreads();\n    {ROUND}": f"{ROUND}\n    __syncthreads();"},
            "needs a barrier",
            reply="In the first round, what makes thread 0 wait for its partner's slot to be "
            "filled?",
        ),
        Answer(
            "a chain",
            {HALVING: "for (int half = 1; half < blockDim.x; ++half) {", "t < half": "t == 0"},
            "goes through shared memory alone",
        ),
        Answer(
            "Thread 0 goes through all the slots",
            {"if (t < half) partial": "if (t == 0) for (int t = 0; t < half; ++t) partial"},
            "a thread of its own",
            reply="The result is right. What are the other threads doing while thread 0 works?",
        ),
        Answer(
            "thread 0 scans",
            {
                HALVING: "__syncthreads();\n  for (int half = 1; half < blockDim.x; ++half) {",
                f"__syncthreads();\n    {ROUND}": ROUND.replace("t < half", "t == 0"),
            },
            "a thread of its own",
        ),
        Answer(
            "pads with FLT_MIN",
            {"-INFINITY": "FLT_MIN", "<cmath>": "<cmath>\n#include <cfloat>"},
            "beats every negative number",
        ),
    ],
    "kernel-repair-softmax": [
        Answer(
            "Keeps the early return",
            {"  const int64_t i =": "  if (!inside) return;\n  const int64_t i ="},
            "which threads do not get to this line",
            reply="A barrier waits for the whole block. Which threads never arrive?",
        ),
        Answer(
            "No barrier between the two reductions",
            {"__syncthreads();  //": "//"},
            "refilling `partial`",
            reply="A fast thread starts the second call while a slow thread is still in the "
            "first. Which slot do they both use?",
        ),
        Answer(
            "Spare threads carry 0",
            {"-INFINITY": "0"},
            "their exponentials join the sum",
            reply="Follow a spare thread to the second reduction. What does it add to the sum?",
        ),
        Answer(
            "Removes the return and guards nothing",
            {"if (inside) y": "y"},
            "must touch neither",
            reply="Spare threads must reach the barriers. Which load and which store must they "
            "skip?",
        ),
    ],
    "kernel-row-dots": [
        Answer(
            "lane 0 does it all",
            {BY_LANE: "int64_t j = 0; lane == 0 && j < columns; ++j"},
            "by itself",
        ),
        Answer("any length", {"float sum =": "float own[columns], sum ="}, "a constant"),
        Answer("never set", {"float sum = 0;": "float sum;"}, "depends on `sum`"),
        Answer(
            "`j += blockDim.x`",
            {"j += 32": "j += blockDim.x"},
            "Columns are skipped",
            reply="How many threads share one row here?",
        ),
        Answer("steps by one", {"j += 32": "++j"}, "repeat each other's columns"),
        Answer(
            "Calls the shuffle and ignores its result",
            {"sum += __shfl": "__shfl"},
            "lane 0's part alone",
            reply="A shuffle only returns a value. What does your code do with that value?",
        ),
        Answer(
            "Lanes beyond the row return",
            {"row >= rows": "row >= rows || lane >= columns"},
            "even those with no column left",
            reply="The mask says that all 32 lanes take part. Which value could a spare lane pass?",
        ),
        Answer(
            "Every lane stores",
            {"xor": "down", "if (lane == 0) ": ""},
            "let one lane store",
            reply="How many lanes write that address, and do they all hold the total?",
        ),
        Answer(
            "through shared memory",
            {
                SHUFFLE: "__shared__ float slots[1024]; slots[threadIdx.x] = sum; __syncwarp();\n"
                "    sum += slots[threadIdx.x ^ distance]; __syncwarp();"
            },
            "travel through memory",
        ),
        Answer(
            "one lane at a time",
            {
                f"for ({DISTANCES})": "const float own = sum;\n  for (int k = 1; k < 32; ++k)",
                SHUFFLE: "sum += __shfl_sync(0xffffffff, own, k);",
            },
            "Five for each are enough",
        ),
    ],
    "kernel-column-sums": [
        Answer(
            "The lanes still differ in their row",
            {
                "row = warp; row < rows; row += warps) sum += x[row * columns + column]": (
                    "k = warp; k < rows; k += warps) sum += x[(k + lane) % rows * columns + column]"
                )
            },
            "neighbouring lanes take neighbouring columns",
            reply="Look at a single load. Which addresses do lanes 0 and 1 read?",
        ),
        Answer(
            "One warp does all the rows",
            {BY_WARP: "int64_t row = 0; warp == 0 && row < rows; ++row"},
            "by itself",
            reply="The loads are coalesced. What are the other warps doing?",
        ),
        Answer(
            "A halving tree over the warps",
            {GATHER: GATHER.replace("other < warps", "other < (warps == 3 ? 2 : warps)")},
            "need not be a power of two",
            reply="Run your tree by hand for three warps.",
        ),
        Answer(
            "half of the warps",
            {BY_WARP: "int64_t row = warp; 2 * warp < warps && row < rows; row += (warps + 1) / 2"},
            "only 4 of 8 warps",
        ),
        Answer(
            "no size",
            {"__shared__ float partial[32]": "extern __shared__ float partial[]"},
            "this launch gives it none",
        ),
        Answer(
            "Each warp stores its own sum",
            {"warp == 0 && ": "", GATHER: ""},
            "only a part",
            reply="The threads of a column are now in different warps. How can they combine "
            "their sums?",
        ),
        Answer(
            "atomics on stale memory",
            {
                "warp == 0 && ": "",
                GATHER: "",
                "sums[column] = sum": "atomicAdd(sums + column, sum)",
            },
            "held before",
        ),
    ],
    "kernel-rms-norm-backward": [
        Answer(
            "`warp_sum` for `block_sum`",
            {"block_sum": "warp_sum"},
            "its own part of the sum",
            reply="This works with 32 threads. With 64, how much of the row does each warp add up?",
        ),
        Answer(
            "Multiplies two `T` values, and then converts",
            {"h * x_hat;": "float(grad[start + j] * x[start + j]) * float(weight[j]) * r;"},
            "overflows float16",
            reply="In which type is that product formed?",
        ),
        Answer(
            "sums in half",
            {"sum += h * x_hat;": "sum = float(T(sum + h * x_hat));"},
            "overflows float16",
        ),
        Answer(
            "grad times weight in half",
            {"float(grad[start + j]) * float(weight[j])": "float(grad[start + j] * weight[j])"},
            "overflows float16",
        ),
        Answer(
            "normalises in half",
            {"float(x[start + j]) * r": "float(x[start + j] * T(r))"},
            "not the nearest float16",
        ),
        Answer(
            "`x` where x̂ belongs",
            {"h - x_hat * mean": "h - x_hat / r * mean"},
            "lacks a factor",
            reply="Scale x by 10. By how much should each term change?",
        ),
        Answer("no mean", {" / columns": ""}, "to make a mean"),
        Answer(
            "Each thread takes a run of neighbours",
            {
                "  float sum": "  const int64_t run = columns / blockDim.x + 1;\n  float sum",
                BY_THREAD: "int j = threadIdx.x * run; j < columns && j / run == threadIdx.x; ++j",
            },
            "sectors on average",
            reply="That order suits a CPU. Which address does the next lane read at the same "
            "moment?",
        ),
    ],
}

RIGHT = {
    "kernel-block-max": [
        Answer(
            "neighbours first, padded with the last element",
            {
                PADDED: "partial[t] = x[i < n ? i : n - 1];",
                HALVING: "for (int half = 1; half < blockDim.x; half *= 2) {",
                "t < half": "t % (2 * half) == 0",
            },
        ),
        Answer(
            "the last warp goes on alone",
            {"__syncthreads();": "if (half >= 32) __syncthreads(); else __syncwarp();"},
        ),
        Answer(
            "shuffles, and then every thread reads each warp's result",
            {
                PADDED: "float v; v = i < n ? x[i] : -INFINITY;",
                HALVING: "for (int d = 16; d; d /= 2) v = fmaxf(v, __shfl_xor_sync(~0u, v, d));\n"
                "  if (t % 32 == 0) partial[t / 32] = v;\n  {",
                ROUND: "for (int w = 0; w < blockDim.x / 32; ++w) v = fmaxf(v, partial[w]);",
                "= partial[0]": "= v",
            },
        ),
    ],
    "kernel-repair-softmax": [
        Answer(
            "waits before it refills",
            {
                "__syncthreads();  //": "//",
                "  partial[t] = value;": "  __syncthreads();\n  partial[t] = value;",
            },
        )
    ],
    "kernel-row-dots": [
        Answer(
            "a run of columns for each lane, since coalescing comes later",
            {BY_LANE: "int64_t j = columns * lane / 32; j < columns * (lane + 1) / 32; ++j"},
        ),
        Answer(
            "shuffles down, and spare warps stay",
            {
                "xor": "down",
                "if (row >= rows) return;": "",
                "j < columns;": "j < columns && row < rows;",
                "lane == 0": "lane == 0 && row < rows",
            },
        ),
    ],
    "kernel-column-sums": [
        Answer(
            "a band of rows for each warp",
            {BY_WARP: "int64_t row = rows * warp / warps; row < rows * (warp + 1) / warps; ++row"},
        ),
        Answer(
            "tiles of 32 rows",
            {
                BY_WARP: "int64_t top = 32 * warp; top < rows; top += 32 * warps)\n"
                "      for (int64_t row = top; row < top + 32 && row < rows; ++row"
            },
        ),
    ],
    "kernel-rms-norm-backward": [
        Answer(
            "scales at the end",
            {"h * x_hat;": "h * float(x[start + j]);", "/ columns": "* r / columns"},
        ),
        Answer(
            "a tree in shared memory",
            {
                "  const float mean = block_sum(sum)": "  __shared__ float slots[1024];\n"
                "  const int t = threadIdx.x;\n  slots[t] = sum;\n  __syncthreads();\n"
                "  for (int half = 512; half; half /= 2) {\n"
                "    if (t < half && t + half < blockDim.x) slots[t] += slots[t + half];\n"
                "    __syncthreads();\n  }\n  const float mean = slots[0]"
            },
        ),
    ],
}

NOTES = {
    "kernel-block-max": (
        "The sanitizer names two threads and two lines. Have the learner say what each "
        "thread was doing."
    ),
    "kernel-repair-softmax": (
        "The sanitizer stops at the first bug. Tell learners that a new message means progress."
    ),
    "kernel-column-sums": "The picture after the check is drawn from the learner's own source.",
}
