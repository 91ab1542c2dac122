"""Each answer to a `load_inline` exercise is a build, so those two have few."""

from . import Answer

ELEMENT = "in[i * x.stride(0) + j * x.stride(1)]"
INDEX = "int64_t(blockIdx.x) * blockDim.x + threadIdx.x"
SLOPE = "(s + v * s * (1 - s))"
LOOP = "for (int64_t i = first; i < rows * columns; i += step) {"
SIGMOID = "1 / (1 + expf(-v))"
PLACE = "const int64_t row = i / columns, column = i % columns;"
OFFSET = "row * row_stride + column * column_stride"
TANH = "tanhf(0.7978845608f * (v + 0.044715f * v * v * v))"

WRONG = {
    "cpp-row-sums": [
        Answer(
            "`in[i * columns + j]`",
            {ELEMENT: "in[i * columns + j]"},
            "as if its rows lay end to end",
            reply="Print `stride()` of a transposed matrix. How far is one step to the right?",
        ),
        Answer(
            "`in[i, j]`",
            {"(0) + j": "(0), j"},
            "A pointer takes one index",
            reply="In C++ that comma throws `i` away. A pointer knows no shape, so work out one "
            "offset.",
        ),
        Answer(
            "Calls `contiguous()`",
            {ELEMENT: "x.contiguous().data_ptr<float>()[i * columns + j]"},
            "copies",
            reply="A copy gives the right sums, but this exercise asks you to follow the strides.",
        ),
        Answer("any rank", {"x.dim() == 2": "x.dim() >= 2"}, "accepts three dimensions"),
    ],
    "kernel-add-bias": [
        Answer(
            "`i = threadIdx.x`",
            {INDEX: "threadIdx.x"},
            "one block's worth",
            reply="What is `i` for thread 0 of block 1?",
        ),
        Answer(
            "`gridDim.x` for `blockDim.x`",
            {"blockDim.x": "gridDim.x"},
            "the blocks overlap",
            reply="`gridDim.x` counts blocks, and `blockDim.x` counts the threads in a block. "
            "How many elements does one block cover?",
        ),
        Answer("one too far", {"i < rows": "i <= rows"}, "lets a spare thread through"),
        Answer(
            "`bias[i]`",
            {"i % columns": "i"},
            "one element for each column",
            reply="How long is `bias`, and how large does `i` get?",
        ),
        Answer(
            "`bias[i / columns]`",
            {"i % columns": "i / columns"},
            "Its column is the remainder",
            reply="With 3 columns, in which column is element 7?",
        ),
        Answer("by rows", {"i % columns": "i % rows"}, "not after `rows`"),
        Answer(
            "serial",
            {"if (i < rows * columns)": "for (int64_t i = 0; i < rows * columns; ++i)"},
            "the first thread alone",
        ),
        Answer("no semicolon", {"threadIdx.x;": "threadIdx.x"}, "did not compile"),
        Answer("adds to y", {"y[i] =": "y[i] +="}, "held before"),
        Answer("chained", {"i < rows": "0 <= i < rows"}, "does not chain comparisons"),
        Answer(
            "column of the thread",
            {"i % columns": "threadIdx.x % columns"},
            "Find the column from `i`",
        ),
    ],
    "cuda-launcher": [
        Answer(
            "Copies the input, but keeps `empty_like(x)`",
            {"empty_like(dense)": "empty_like(x)", "  if (n == 0) return y;\n": ""},
            "laid out differently",
            reply="`x` is transposed. Which strides does `y` get, and in which order does the "
            "kernel fill it?",
        ),
        Answer(
            "Takes the pointer of `x` as it comes",
            {"x.contiguous()": "x"},
            "memory that is dense",
            reply="The kernel reads `x[0]`, `x[1]` and so on. Which tensors store their "
            "elements in that order?",
        ),
        Answer(
            "Mends the layout and stops",
            {
                "(n + threads - 1) / threads": "n / threads",
                "_AND_HALF": "",
                ", 0, CURRENT_STREAM()": "",
                "  CHECK_LAUNCH();\n": "",
            },
            "the caller is not told",
            reply="Go down the task's list: any size, float16, the stream, a refused launch. "
            "Point to the line for each.",
        ),
        Answer(
            "insists on a CPU tensor",
            {"CHECK_DEVICE(x)": "TORCH_CHECK(x.is_cpu())"},
            "Nothing refuses a tensor that is not on a GPU",
        ),
        Answer(
            "the last element on the host",
            {
                "  });": "    scalar_t* out = y.mutable_data_ptr<scalar_t>();\n"
                "    const scalar_t* in = dense.const_data_ptr<scalar_t>();\n"
                "    out[n - 1] = float(in[n - 1]) / (1 + fabsf(float(in[n - 1])));\n  });"
            },
            "The launcher runs on the CPU",
        ),
        Answer(
            "no device, a count of 32 bits, and stream 0",
            {
                "ops/empty_like.h": "ops/empty.h",
                "empty_like(dense)": "empty(x.sizes(), x.scalar_type())",
                "const int64_t n =": "const int n =",
                "0, CURRENT_STREAM()": "0, 0",
            },
            "into a tensor on the CPU",
        ),
    ],
    "kernel-silu-backward": [
        Answer(
            "No `if (i < n)`",
            {"  if (i >= n) return;\n": ""},
            "spare threads",
            reply="1,000 elements, in blocks of 256: what do the last 24 threads do?",
        ),
        Answer(
            "Stores the slope",
            {"float(grad[i]) * ": ""},
            "the slope alone",
            reply="Which parameter have you not used?",
        ),
        Answer(
            "The slope σ(x)",
            {SLOPE: "s"},
            "gives a second term",
            reply="SiLU is a product. Differentiate each factor in turn.",
        ),
        Answer("no brackets", {SLOPE: SLOPE[1:-1]}, "Put brackets"),
        Answer("sign", {"expf(-v)": "expf(v)"}, "with a minus sign"),
        Answer(
            "σ′ as `expf(-x) * s * s`",
            {"s * (1 - s)": "expf(-v) * s * s"},
            "An exponential overflows",
            reply="Work that out for x = −100, in float. Can you write σ′ with σ alone?",
        ),
        Answer(
            "last product in half",
            {f"T(float(grad[i]) * {SLOPE})": f"grad[i] * T{SLOPE}"},
            "not the nearest float16",
        ),
        Answer(
            "clamps only the sigmoid",
            {"expf(-v)": "expf(-fmaxf(v, -15))"},
            "it gives a slope of",
        ),
        Answer("loads as half", {"float(x[i])": "__half2float(x[i])"}, "`__half2float` is for one"),
        Answer("stores as half", {"= T(": "= __float2half("}, "`__float2half` is for one"),
    ],
    "kernel-bias-gelu": [
        Answer(
            "One element for each thread",
            {LOOP: "if (const int64_t i = first; i < rows * columns) {"},
            "each has to loop",
            reply="The grid may be a single thread. Who does element 1?",
        ),
        Answer(
            "Steps by `blockDim.x`",
            {"int64_t(gridDim.x) * ": ""},
            "the first thread alone",
            reply="With two blocks, which elements get done twice?",
        ),
        Answer(
            "Reads `x[i]`",
            {"row * row_stride + column * column_stride": "i"},
            "use the two strides",
            reply="Two parameters are unused. Turn `i` into a row and a column, and multiply "
            "each by its stride.",
        ),
        Answer(
            "bias last", {" + bias[column]": "", "v)));": "v))) + bias[column];"}, "before GELU"
        ),
        Answer("32-bit offset", {OFFSET: f"int({OFFSET})"}, "cut to 32 bits"),
        Answer(
            "two blocks take the same elements",
            {
                "int64_t(blockIdx.x) * blockDim.x + t": "blockIdx.x / 2 * blockDim.x + t",
                "int64_t(gridDim.x) *": "(gridDim.x + 1) / 2 *",
            },
            "threads each compute",
        ),
        Answer(
            "helper without __device__",
            {
                "__global__": "float squash(float u) { return tanhf(u); }\n__global__",
                "1 + tanhf": "1 + squash",
            },
            "Write __device__ before it",
        ),
        Answer(
            "tanh by exponentials",
            {
                TANH: "(e - 1) / (e + 1)",
                "y[i] =": f"const float e = expf(2 * {TANH[5:]});\n    y[i] =",
            },
            "overflows above 88",
        ),
    ],
}

RIGHT = {
    "kernel-add-bias": [
        Answer(
            "plain ints",
            {f"const int64_t i = {INDEX}": "int i = threadIdx.x + blockDim.x * blockIdx.x"},
        ),
        Answer("guards the row", {"i < rows * columns": "i / columns < rows"}),
    ],
    "cuda-launcher": [
        Answer(
            "without the macros",
            {
                "CURRENT_STREAM()": "c10::cuda::getCurrentCUDAStream()",
                "CHECK_LAUNCH()": "C10_CUDA_KERNEL_LAUNCH_CHECK()",
                "(n + threads - 1) / threads": "n / threads + 1",
                "  if (n == 0) return y;\n": "",
            },
        ),
        Answer(
            "a smaller block, a named stream, and a copy that lasts for the launch",
            {
                "ops/empty_like.h": "ops/empty.h",
                "const at::Tensor dense = x.contiguous();": "if (threads > 1024) threads = 1024;",
                "empty_like(dense)": "empty(x.sizes(), x.scalar_type()).to(x.device())",
                "0, CURRENT_STREAM()": "0, queue",
                "  AT_DISPATCH": "  const cudaStream_t queue = CURRENT_STREAM();\n  AT_DISPATCH",
                "dense.const": "x.contiguous().const",
            },
        ),
    ],
    "kernel-silu-backward": [
        Answer("by tanh", {SIGMOID: "0.5f + 0.5f * tanhf(v / 2)"}),
    ],
    "kernel-bias-gelu": [
        Answer(
            "a run for each thread",
            {
                LOOP: "const int64_t n = rows * columns, run = (n + step - 1) / step;\n"
                "  for (int64_t i = first * run; i < (first + 1) * run && i < n; ++i) {"
            },
        ),
        Answer(
            "a block for each row",
            {
                LOOP: "for (int64_t row = blockIdx.x; row < rows; row += gridDim.x)\n"
                "  for (int64_t column = threadIdx.x; column < columns; column += blockDim.x) {",
                PLACE: "const int64_t i = row * columns + column;",
            },
        ),
        Answer(
            "a thread for each column",
            {
                LOOP: "for (int column = first; column < columns; column += step)\n"
                "  for (int row = 0; row < rows; ++row) {",
                PLACE: "const int64_t i = row * columns + column;",
            },
        ),
    ],
}

NOTES = {
    "cpp-row-sums": (
        "Each build takes a while. Ask learners to fill both gaps before they run the cell."
    ),
    "kernel-add-bias": ("Draw two blocks of four threads on the board, and number them both ways."),
    "cuda-launcher": (
        "The check lists all the bugs that it finds, so ask learners to read to the end "
        "before they build again."
    ),
}
