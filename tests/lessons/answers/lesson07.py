"""Each answer with vectors in it is a build of three seconds, so those exercises have few."""

from . import Answer

ZERO = "  for (int64_t p = 0; p < pixels; ++p) out[p] = 0;\n"
COUNT = "std::min<int64_t>(Vec::size(), size - i)"
SQUARE = "x[c * pixels + p] * x[c * pixels + p]"
BY_CHANNEL = "for (int64_t c = 0; c < channels; ++c) {\n    for (int64_t p = 0; p < pixels; ++p)"
BY_PIXEL = "for (int64_t p = 0; p < pixels; ++p) {\n    for (int64_t c = 0; c < channels; ++c)"
BY_IMAGE = {
    "(0, channels, 1,": "(0, images, 1,",
    "c = begin; c < end; ++c": "c = 0; c < channels; ++c",
    "n = 0; n < images; ++n": "n = begin; n < end; ++n",
}
THREADS = "  at::parallel_for("
BY_CHANNELS = "at::parallel_for(0, channels, 1, [&](int64_t begin, int64_t end) {"
PIXELS = "for (int64_t p = 0; p < pixels; ++p) sum +="
GRAD = "grad[(n * channels + c) * pixels + p]"
SERIAL = {BY_CHANNELS: "{ const int64_t begin = 0, end = channels;", "  });": "  }"}
CHANNELS = "for (int64_t c = begin;"
OMP_FOR = "#pragma omp parallel for"
SUM_GY = "          (Vec::loadu(&sum_gy[p], n) + g * v)"

WRONG = {
    "roofline-bound": [
        Answer("shorter", {"max(": "min("}, "the shorter of the two"),
        Answer(
            "Adds the two times",
            {"max(": "(", "peak, 2": "peak + 2", "peak, 3": "peak + 3"},
            "both at once",
            reply="Does the processor stop computing while it waits for memory?",
        ),
        Answer(
            "Two tensors in backward",
            {"3 * n": "2 * n"},
            "needs the saved input",
            reply="Backward computes the derivative at `x`. Where does it get `x` from?",
        ),
        Answer(
            "Counts saving as a write",
            {"2 * n": "3 * n"},
            "copies nothing",
            reply="Does `save_for_backward` copy anything?",
        ),
        Answer(
            "Leaves out `itemsize`",
            {" * itemsize": ""},
            "it counts elements",
            reply="What are the units of `bandwidth`?",
        ),
        Answer(
            "one maximum",
            {
                "forward + backward": "max(n * (forward_flops + backward_flops) / peak, "
                "5 * n * itemsize / bandwidth)"
            },
            "each needs its own",
        ),
        Answer("no memory", {"itemsize / bandwidth": "0"}, "only the arithmetic"),
    ],
    "loop-order": [
        Answer(
            "`out[p] +=` from the start",
            {ZERO: ""},
            "start each sum from zero",
            reply="What is in `out` when you get it?",
        ),
        Answer(
            "Changes the index to `p * channels + c`",
            {"c * pixels + p": "p * channels + c"},
            "keep the index",
            reply="You changed the order of the reads. Did the layout of the data in memory "
            "change?",
        ),
        Answer(
            "Keeps the channels inside",
            {BY_CHANNEL: BY_PIXEL},
            "jump to another cache line",
            reply="Write down the first three addresses that you read.",
        ),
        Answer(
            "same order, on a copy",
            {
                BY_CHANNEL: BY_PIXEL,
                ZERO: f"{ZERO}std::vector<float> copy(x, x + channels * pixels); x = copy.data();",
            },
            "a temporary as large as `x`",
        ),
        Answer("one too far", {"c < channels": "c <= channels"}, "reads `x[2107]`"),
        Answer(
            "backwards",
            {
                "c = 0; c < channels; ++c": "c = channels; c--;",
                "0; p < pixels; ++p": "pixels; p--;",
            },
            "reads `x` backwards",
        ),
        Answer("threads over planes", {ZERO: f"{ZERO}{OMP_FOR}\n"}, "One thread writes `out[0]`"),
        Answer("two indices", {"c * pixels + p": "c, p"}, "takes one index"),
        Answer("doubled", {"+= x": "+= 2 * x"}, "The first is `out[0]`"),
        Answer("memset too far", {ZERO: "memset(out, 0, 8 * pixels);"}, "writes `out[301]`"),
        Answer("no semicolon", {"out[p] = 0;": "out[p] = 0"}, "needs a `;`"),
        Answer("no brace", {"  }\n}": "}"}, "on line 4 has no `}`"),
    ],
    "vector-tail": [
        Answer(
            "Counts the loads and not the store",
            {"store(y + i, n)": "store(y + i)"},
            "writes `y[203]`",
            reply="There are two loads and one store. Which of them can overwrite other memory?",
        ),
        Answer(
            "Stops at the last whole vector",
            {"i < size;": "i + Vec::size() <= size;"},
            "after the last whole vector",
            reply="With 203 elements and 8 lanes, which code handles the last 3 elements?",
        ),
        Answer(
            "Passes `size - i` as the count",
            {COUNT: "size - i"},
            "must be from 0 to `Vec::size()`",
            reply="What is that count in the first iteration?",
        ),
        Answer("eight lanes", {"i += Vec::size()": "i += 8"}, "relies on the number 8"),
        Answer("one lane", {COUNT: "1", "i += Vec::size()": "++i"}, "only 0% of `x` in vectors"),
        Answer(
            "last vector steps back",
            {COUNT: "Vec::size();\n    i = std::min(i, size - n)"},
            "gone below 0",
        ),
    ],
    "parallel-bias-gradient": [
        Answer(
            "Still divides the images",
            BY_IMAGE,
            "One thread writes `out[0]`",
            reply="Which elements of `out` does each thread write? Give each thread different "
            "elements.",
        ),
        Answer(
            "a lock",
            {
                **BY_IMAGE,
                THREADS: f"std::mutex lock;\n{THREADS}",
                "out[c] += sum": "std::lock_guard<std::mutex> held(lock); out[c] += sum",
            },
            "Do without `mutex`",
        ),
        Answer("serial", SERIAL, "by one thread at a time"),
        Answer(
            "Raises the grain until the race goes",
            {"channels, 1,": "channels, 32768,"},
            "One thread does all",
            reply="How many threads are working now?",
        ),
        Answer("whole range", {"c = begin; c < end": "c = 0; c < channels"}, "reads the whole"),
        Answer(
            "Declares `sum` outside the lambda",
            {"float sum = 0;": "sum = 0;", THREADS: f"  float sum;\n{THREADS}"},
            "declared outside the lambda",
            reply="With `[&]`, the lambda uses the outer variable itself. How many copies of "
            "`sum` are there?",
        ),
    ],
    "tiled-backward": [
        Answer(
            "Sums for the means",
            {"1.0f / channels": "1.0f"},
            "where the formula has means",
            reply="What does E stand for in the formula?",
        ),
        Answer(
            "a pass for each sum",
            {
                SUM_GY: "}); }\nfor (int64_t c = 0; c < channels; ++c) {\n"
                "for_each_vector(width, [&](int64_t p, int64_t n) {\n"
                "const int64_t i = c * pixels + start + p;\n"
                f"const Vec g = Vec::loadu(grad + i, n), v = Vec::loadu(y + i, n);\n{SUM_GY}"
            },
            "Fuse the passes",
        ),
        Answer(
            "Two passes over a whole piece",
            {"tile = 256": "tile = pixels"},
            "Work in tiles",
            reply="When the second pass starts, is the first pixel still in the cache?",
        ),
        Answer(
            "Stores whole vectors into the running sums",
            {"store(&sum_g[p], n)": "store(&sum_g[p])"},
            "`std::vector` of its",
            reply="Your arrays of sums also have a tail. What does the last `store` write?",
        ),
    ],
}

RIGHT = {
    "roofline-bound": [
        Answer("for each element", {"max(n * ": "n * max(", "* n * itemsize": "* itemsize"}),
    ],
    "loop-order": [
        Answer("first plane assigns", {ZERO: "", f"+= {SQUARE}": f"= (c ? out[p] : 0) + {SQUARE}"}),
    ],
    "vector-tail": [
        Answer(
            "four vectors a turn, and the tail through a buffer",
            {
                "for (int64_t i = 0; i < size; i += Vec::size()) {": """
                    const int lanes = Vec::size(), unroll = 4;
                    int64_t i = 0;
                    for (; i + unroll * lanes <= size;)
                      for (int k = 0; k < unroll; ++k, i += lanes)
                        (Vec::loadu(x + i) * Vec::loadu(gate + i)).store(y + i);
                    for (; i < size; i += lanes) {""",
                "product.store(y + i, n);": "float buffer[16]; product.store(buffer);"
                "std::memcpy(y + i, buffer, n * sizeof(float));",
            },
        ),
        Answer(
            "scalar tail",
            {
                "for (int64_t i = 0; i < size;": "int64_t i = 0;\nfor (; i + Vec::size() <= size;",
                COUNT: "Vec::size()",
                "  }\n}": "  }\n  for (; i < size; ++i) y[i] = x[i] * gate[i];\n}",
            },
        ),
    ],
    "parallel-bias-gradient": [
        Answer(
            "parallel_reduce",
            {
                **SERIAL,
                PIXELS: "sum = at::parallel_reduce(0, pixels, 64, 0.f, "
                "[&](int64_t p, int64_t last, float sum) { for (; p < last; ++p) sum +=",
                f"{GRAD};": f"{GRAD}; return sum; }}, std::plus<float>());",
            },
        ),
        Answer("OpenMP", {**SERIAL, CHANNELS: f"{OMP_FOR} schedule(static)\n{CHANNELS}"}),
        Answer("OpenMP's reduction", {**SERIAL, PIXELS: f"{OMP_FOR} reduction(+: sum)\n{PIXELS}"}),
        Answer(
            "OpenMP, with a barrier between two stages",
            {
                **BY_IMAGE,
                BY_CHANNELS.replace("channels", "images"): """
                    std::vector<float> parts(images * channels);
                    int64_t begin = 0, end = images, i;
                    #pragma omp parallel
                    {
                    #pragma omp for collapse(2)""",
                "out[c] += sum": "parts[n * channels + c] = sum",
                "  });": """
                    #pragma omp for
                    for (i = 0; i < channels; ++i)
                      for (int64_t n = 0; n < images; ++n) out[i] += parts[n * channels + i];
                    }""",
            },
        ),
        Answer(
            "scratch for each thread",
            {"float sum = 0;": "thread_local std::vector<float> s(1); float& sum = s[0] = 0;"},
        ),
        Answer(
            "a row of sums for each thread",
            {
                **BY_IMAGE,
                THREADS: f"std::vector<float> parts(at::get_num_threads() * channels);\n{THREADS}",
                "out[c] += sum": "parts[at::get_thread_num() * channels + c] += sum",
                "  });": "  });\n  for (size_t i = 0; i < parts.size(); ++i) "
                "out[i % channels] += parts[i];",
            },
        ),
    ],
    "tiled-backward": [
        Answer(
            "an atomic counter hands out the tiles",
            {
                THREADS: f"std::atomic<int64_t> next{{0}};\n{THREADS}",
                "start = begin; start < end; start += tile": "start; "
                "(start = next.fetch_add(tile, std::memory_order_relaxed)) < pixels;",
                "end - start": "pixels - start",
            },
        ),
        Answer(
            "threads over tiles, sums on the stack",
            {
                "(0, pixels, tile,": "(0, at::divup(pixels, tile), 1,",
                "start = begin; start < end;": "start = begin * tile; start < end * tile;",
                "end - start": "pixels - start",
                "std::vector<float>": "float",
                "sum_g(width), sum_gy(width)": "sum_g[256]{}, sum_gy[256]{}",
            },
        ),
    ],
}

NOTES = {
    "roofline-bound": (
        "No check in this lesson measures time, so a slow laptop is no disadvantage."
    ),
}
