import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ....diagnosis.tensors import exact
from ....emulator.scanner import outline, split_commas, without_comments, without_directives
from ....toolchain import compilers
from ...checkers.cpp.answers import built_function
from ...checkers.cuda.launcher import require_gpu_memory
from ...trial import Trial, Wrong

_CELL = '''\
SOFTSIGN = """
#include <ATen/Dispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <tutorial_ops/launch.h>

template <typename T>
__global__ void softsign_kernel(const T* x, T* y, int64_t n) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) y[i] = T(float(x[i]) / (1 + fabsf(float(x[i]))));
}

at::Tensor softsign(const at::Tensor& x, int64_t threads) {
  CHECK_DEVICE(x);
  DEVICE_GUARD(x);
BODY
  return y;
}
"""
launcher = ops.load_inline(
    "launcher",
    cpp_sources=HEADERS + "at::Tensor softsign(const at::Tensor& x, int64_t threads);",
    cuda_sources=SOFTSIGN,
    functions=["softsign"],
    no_implicit_headers=True,
)
'''

STUB = _CELL.replace(
    "BODY",
    """\
  at::Tensor y = at::empty_like(x);
  const int64_t n = x.numel();
  softsign_kernel<<<n / threads, threads>>>(
      x.const_data_ptr<float>(), y.mutable_data_ptr<float>(), n);""",
)

SOLUTION = _CELL.replace(
    "BODY",
    """\
  const at::Tensor dense = x.contiguous();
  at::Tensor y = at::empty_like(dense);
  const int64_t n = x.numel();
  if (n == 0) return y;
  const int64_t blocks = (n + threads - 1) / threads;
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "softsign", [&] {
    softsign_kernel<<<blocks, threads, 0, CURRENT_STREAM()>>>(
        dense.const_data_ptr<scalar_t>(), y.mutable_data_ptr<scalar_t>(), n);
  });
  CHECK_LAUNCH();""",
)

THREADS = 32
Launcher = Callable[[Tensor, int], Tensor]


def _right(softsign: Launcher, x: Tensor, threads: int = THREADS) -> Tensor:
    """Which elements of the result are right."""
    before = x.clone()
    y = softsign(x, threads)
    if not torch.equal(x, before):
        raise Wrong("`x` was changed, and the caller still needs it. Write to a new tensor.")
    if not isinstance(y, Tensor) or (y.shape, y.dtype, y.device) != (x.shape, x.dtype, x.device):
        raise Wrong("The result should be a tensor with the shape, dtype and device of `x`.")
    return (exact(y) - F.softsign(exact(x))).abs() <= 4 * torch.finfo(x.dtype).eps


def _wrong_layout(softsign: Launcher, x: Tensor, trial: Trial) -> Iterator[str]:
    def launch(x: Tensor) -> Tensor:
        return softsign(x, THREADS)

    try:
        trial.probe("input layouts", launch, {"x": x})
    except Wrong:
        if {"clone", "copy_"} & set(trial.calls(launch, x.T)):
            yield (
                "For a transposed `x`, input and output are laid out differently. `empty_like` "
                "keeps its argument's order in memory, so give it the tensor that the kernel reads."
            )
        else:
            yield "The result is wrong for `x[:, ::2]`. The kernel needs memory that is dense."
    trial.trying("")  # the other faults have nothing to do with the last layout


def _wrong_values(softsign: Launcher, trial: Trial) -> Iterator[str]:
    """Each input is awkward in one way only, so that one fault does not hide another."""

    def draw(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return trial.randn(*shape, dtype=dtype, requires_grad=False)

    if not (right := _right(softsign, draw(7, THREADS))).all():
        raise Wrong(
            f"Only {int(right.sum())} of {right.numel()} elements are right for a contiguous "
            f"float32 tensor that fills 7 blocks of {THREADS} threads exactly. Check the number of "
            "blocks, which comes first in `<<<...>>>`, and the order of the kernel's arguments."
        )
    if not _right(softsign, draw(7, THREADS + 1)).all():
        yield "The last elements get no thread when `threads` does not divide n. Round up."
    elif not all(_right(softsign, draw(*shape), 5).all() for shape in ((2, 3, 61), (1,), ())):
        yield "It is right with 32 threads to a block, and not with 5. Use `threads` throughout."
    yield from _wrong_layout(softsign, draw(7, THREADS), trial)
    half = draw(7, THREADS, dtype=torch.float16)
    try:
        if not _right(softsign, half).all():
            yield "The values are wrong in float16. Ask for pointers to `scalar_t`, without a cast."
        elif "_to_copy" in trial.calls(softsign, half, THREADS):
            yield "It converts float16 to another dtype, in extra passes. The kernel can read it."
    except RuntimeError as error:
        if "Half" not in str(error):
            raise
        yield f"float16 is refused ({str(error).splitlines()[0]}). Dispatch on the dtype."


def _wrong_launches(softsign: Launcher, source: str, trial: Trial) -> Iterator[str]:
    # A refusal that nobody collects is raised by PyTorch's next kernel, so none may follow these.
    empty, x = (trial.randn(rows, 2048, requires_grad=False) for rows in (0, 3))
    try:
        softsign(empty, THREADS)
    except RuntimeError:
        yield "An empty tensor raises an error: a grid of no blocks is refused. Return before that."
    try:
        y = softsign(x, 2048)
    except (RuntimeError, ValueError):
        return
    # A launcher may prefer a smaller block to a refusal. Other refusals still have to be reported.
    asks = re.search(r">>>.*(CHECK_LAUNCH|LAUNCH_CHECK|cudaGetLastError)", source, re.DOTALL)
    if not (asks and torch.allclose(y.cpu(), F.softsign(x.cpu()))):
        yield "If a launch is refused, the caller is not told. Check it, after the launch."


def _wrong_in_the_source(source: str) -> Iterator[str]:
    """What would take a second stream, a second GPU or 2^31 elements to show."""
    launches = [split_commas(text) for text in re.findall(r"<<<(.*?)>>>", source, re.DOTALL)]
    if not launches:
        raise Wrong("Nothing here launches the kernel, and that is the launcher's job.")
    current = "CURRENT_STREAM|getCurrentCUDAStream"
    names = re.findall(rf"(\w+)\s*[=({{][^;=<]*?(?:{current})", source)
    stream = "|".join([current, *(rf"\b{name}\b" for name in names)])
    if not all(len(values) > 3 and re.search(stream, values[-1]) for values in launches):
        yield "The launch goes to the default stream. Pass PyTorch's as the fourth value."
    if not re.search(r"DEVICE_GUARD|CUDAGuard|DeviceGuard", source):
        yield "With `x` on a second GPU, the kernel would run on the first. Keep `DEVICE_GUARD(x)`."
    if not re.search(r"CHECK_DEVICE|is_cuda", source):
        yield "Nothing refuses a tensor that is not on a GPU. Keep `CHECK_DEVICE(x)`."
    if count := re.search(
        r"\b(?:int|unsigned|u?int32_t)\s+(\w+)\s*=\s*\w+\.numel\(\)\s*[;,]", source
    ):
        yield f"`{count[1]}` has 32 bits, too few for the largest tensors. Count in `int64_t`."


def _reads_on_the_host(source: str) -> Iterator[str]:
    """On the emulator a tensor's memory is the host's, so only the source shows this."""
    code = without_directives(source)
    for function in outline(code):
        body = code[function.body : function.end]
        if "<<<" not in body or re.search(r"\.cpu\(|kCPU|\.to\(", body):
            continue
        for name in re.findall(r"(\w+)\s*=\s*\w+\.\w*data_ptr", body):
            if re.search(rf"(?<![&\w]){name}\[", body):
                yield f"The launcher runs on the CPU, which cannot reach `{name}[...]` on a GPU."


def _require_gpu_memory(softsign: Launcher, trial: Trial) -> None:
    x = trial.randn(7, THREADS + 1, requires_grad=False)
    for layout, view in {"a contiguous `x`": x, "a transposed `x`": x.T}.items():
        trial.trying(f"{layout}, as if it were on a GPU")
        require_gpu_memory(lambda x: softsign(x, THREADS), view)
    trial.trying("")


def verify(answer: Any, trial: Trial) -> None:
    softsign = built_function(answer, "softsign")
    source = without_comments("\n".join(answer.__sources__))
    # A rebuild is slow, so the learner hears of all the faults at once.
    faults = [*_wrong_in_the_source(source), *_reads_on_the_host(source)]
    try:
        if trial.device.type == "cpu" and compilers.why_emulate():
            _require_gpu_memory(softsign, trial)
        faults += _wrong_values(softsign, trial)
        faults += _wrong_launches(softsign, source, trial)
    except Wrong as fault:  # after which there is no sense in running it again
        faults.insert(0, str(fault))
    if faults:
        raise Wrong("\n".join(faults))


NAME = "cuda-launcher"
HINTS = (
    "Fix these in order: the layout, an empty tensor, the number of blocks, the dtype, "
    "the stream, and the check after the launch.",
    "Name the contiguous copy, `const at::Tensor dense = x.contiguous();`, and make `y` with "
    "`at::empty_like(dense)`. Rounded up, n / threads is `(n + threads - 1) / threads`.",
    "Put the launch inside `AT_DISPATCH_FLOATING_TYPES_AND2` or "
    "`AT_DISPATCH_FLOATING_TYPES_AND_HALF`, and write `scalar_t` in place of `float`. "
    "The launch takes four values: `<<<blocks, threads, 0, CURRENT_STREAM()>>>`.",
)
PRAISE = "It handles any size and layout in both dtypes, uses the right stream, and checks errors."
