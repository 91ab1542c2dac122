from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...checkers.python.aten_calls import KernelCalls
from ...trial import Trial, Wrong, relative_error

_CELL = '''\
group_norm_source = """
#include <ATen/core/Tensor.h>
#include <ATen/ops/native_group_norm_backward.h>
#include <ATen/ops/native_group_norm_backward_native.h>
#include <torch/csrc/Exceptions.h>
using at::Tensor;

auto backward(Tensor grad, Tensor x, Tensor mean, Tensor rstd, Tensor weight, int64_t groups) {
  const int64_t N = x.size(0), C = x.size(1), HxW = x.size(2) * x.size(3);
  return CALL
}
"""
group_norm = ops.load_inline(
    "group_norm", group_norm_source, functions=["backward"], no_implicit_headers=True
)
'''

STUB = _CELL.replace(
    "CALL",
    """at::native::native_group_norm_backward(
      grad, x, mean, rstd, weight, N, C, HxW, groups, {true, true, true});""",
)

SOLUTION = _CELL.replace(
    "CALL",
    """at::native_group_norm_backward(
      grad.contiguous(), x.contiguous(), mean.contiguous(), rstd.contiguous(),
      weight.contiguous(), N, C, HxW, groups, {true, true, true});""",
)

SHAPE, GROUPS = (5, 6, 3, 7), 2
IN_SCHEMA = {"grad": "grad_out", "x": "input", "mean": "mean", "rstd": "rstd", "weight": "weight"}


def spaced_out(tensor: Tensor) -> Tensor:
    """The same values in every second cell of a storage. A dense read stays inside it."""
    return torch.stack([tensor, torch.full_like(tensor, torch.nan)], -1)[..., 0]


def attempt(backward: Any, tensors: dict[str, Tensor]) -> None:
    with KernelCalls("native_group_norm_backward") as calls:
        results = backward(*tensors.values(), GROUPS)
    if not calls.arguments:
        raise Wrong(
            "The dispatcher never saw a call of `native_group_norm_backward`. A function in "
            "`at::native::` is a kernel, and skips the dispatcher. Call the operator of the same "
            "name in `at::`."
        )
    for name, in_schema in IN_SCHEMA.items():
        given = calls.arguments[0][in_schema]
        if given is not None and not given.is_contiguous():
            raise Wrong(
                f"`{name}` reached the kernel with strides {given.stride()}, and some versions of "
                f"torch read it as if it were contiguous. Pass `{name}.contiguous()`. That call "
                "returns a tensor, and does not change the original. `clone()` is not enough, "
                "because it can keep the strides."
            )

    x, weight = (tensors[name].cpu().double().requires_grad_() for name in ("x", "weight"))
    bias = torch.zeros_like(weight, requires_grad=True)
    y = F.group_norm(x, GROUPS, weight, bias)
    expected = torch.autograd.grad(y, (x, weight, bias), tensors["grad"].cpu().double())
    if not (isinstance(results, tuple | list) and len(results) == 3):
        raise Wrong("`backward` should return three gradients: of `x`, the weight and the bias.")
    for name, actual, right in zip(("x", "weight", "bias"), results, expected, strict=True):
        if actual is None:
            raise Wrong(f"The gradient of `{name}` is missing. Ask for all three in the mask.")
        if actual.shape != right.shape:
            raise Wrong(
                f"The gradient of `{name}` has shape {tuple(actual.shape)}, and should have "
                f"{tuple(right.shape)}. Return the three in the order that the kernel gives them."
            )
        if relative_error(actual, right) > 256 * torch.finfo(torch.float32).eps:
            raise Wrong(
                f"The gradient of `{name}` is wrong, although the kernel got contiguous tensors. "
                "Compare the order of the arguments with the schema, and check that you changed "
                "no values."
            )


def verify(answer: Any, trial: Trial) -> None:
    backward = getattr(answer, "backward", None)
    if not callable(backward):
        raise Wrong("Hand `check` the module that `load_inline` returns, with its `backward`.")
    grad, x, weight = (trial.cpu_randn(*shape) for shape in (SHAPE, SHAPE, SHAPE[1:2]))
    variance, mean = torch.var_mean(x.view(SHAPE[0], GROUPS, -1), -1, correction=0)
    dense = {"grad": grad, "x": x, "mean": mean, "rstd": (variance + 1e-5).rsqrt()}
    dense["weight"] = weight
    trial.trying("dense tensors on the CPU")
    attempt(backward, dense)

    dense = {name: tensor.to(trial.device) for name, tensor in dense.items()}
    trial.trying("the gradient of a sum")
    attempt(backward, {**dense, "grad": dense["grad"][0, 0, 0, 0].expand(SHAPE)})
    for name, tensor in dense.items():
        views = {"as a slice of a larger tensor": spaced_out(tensor)}
        if tensor.dim() > 1:
            views["transposed"] = tensor.mT.contiguous().mT
        if tensor.dim() == 4:
            views["channels-last"] = tensor.contiguous(memory_format=torch.channels_last)
        for layout, view in views.items():
            trial.trying(f"`{name}` {layout}")
            attempt(backward, {**dense, name: view})


NAME = "group-norm-strides"
HINTS = (
    "You need to change which function is called, and the arguments that it gets. Compare the "
    "two routes in `routes_source`.",
    "`at::native_group_norm_backward` goes through the dispatcher, with the same arguments.",
    "The kernel takes a pointer from each of its five tensors. Pass `grad.contiguous()`, and do "
    "the same for the other four.",
)
PRAISE = "The call goes through the dispatcher, and the kernel gets only contiguous tensors."
