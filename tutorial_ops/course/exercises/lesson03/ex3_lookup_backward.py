from typing import Any

import torch
from torch import Tensor

from ...checkers.python.functions import require_any_dtype
from ...checkers.python.loops import require_no_loop
from ...trial import Operator, Trial, Wrong

STUB = """\
def lookup_backward(grad, ids, table_rows):
    return ...
"""

SOLUTION = """\
def lookup_backward(grad, ids, table_rows):
    rows = grad.reshape(-1, grad.shape[-1])
    grad_table = grad.new_zeros(table_rows, grad.shape[-1])
    return grad_table.index_add_(0, ids.flatten(), rows)
"""


def reference(grad: Tensor, ids: Tensor, table_rows: int) -> Tensor:
    table = grad.new_zeros(table_rows, grad.shape[-1])
    return table.index_put_((ids,), grad, accumulate=True)


def _averaged(grad: Tensor, ids: Tensor, table_rows: int) -> Tensor:
    uses = ids.flatten().bincount(minlength=table_rows).clamp_min(1)
    return reference(grad, ids, table_rows) / uses[:, None]


def _overwritten(grad: Tensor, ids: Tensor, table_rows: int) -> Tensor:
    return grad.new_zeros(table_rows, grad.shape[-1]).index_put_((ids,), grad)


AVERAGED = "A row that was used several times gets the sum of its gradients, not their average."
OVERWRITTEN = (
    "Where an id occurs more than once, only one of its gradients survives. With `table[ids] "
    "+= grad`, a later write to a row replaces an earlier one. The same happens with "
    "assignment and with `scatter_`. Use an operator that adds every value to its row."
)


def verify(answer: Any, trial: Trial) -> None:
    backward = trial.function(answer)

    def draw(*batch: int, table_rows: int = 7, width: int = 11) -> dict[str, Any]:
        # The last row is never used, so the size of the table cannot be read from the ids.
        ids = torch.randint(table_rows - 1, batch, generator=trial.generator).to(trial.device)
        grad = trial.randn(*batch, width, requires_grad=False)
        return {"grad": grad, "ids": ids, "table_rows": table_rows}

    def compare(inputs: dict[str, Any], suspects: dict[str, Operator]) -> None:
        trial.compare(backward, reference, inputs, suspects=suspects, situation="a table of 7 rows")

    for batch in ((13,), (3, 5), (2, 3, 5)):
        inputs = draw(*batch)
        try:
            compare(inputs, {AVERAGED: _averaged})
        except Wrong as fault:
            if AVERAGED not in str(fault):
                # Which of several writes survives is up to the device, so make them all equal.
                equal = trial.randn(7, 11, requires_grad=False)[inputs["ids"]]
                compare({**inputs, "grad": equal}, {OVERWRITTEN: _overwritten})
            raise
    trial.compare(backward, reference, draw(), situation="a single id, with no batch dimension")
    inputs = draw(3, 5)
    inputs |= {name: inputs[name].transpose(0, 1) for name in ("grad", "ids")}
    trial.compare(backward, reference, inputs, situation="transposed batch dimensions")

    small, large = draw(2, 3), draw(23, 25, table_rows=41, width=37)
    because = "That is the backward pass of `nn.Embedding`, and the exercise is to write it."
    shortcuts = {"embedding_dense_backward", "embedding"}
    trial.trying("2 sequences of 3 ids")
    trial.forbid(shortcuts, backward, *small.values(), because=because)
    advice = "One operator call can add every row of `grad` to the right row of the table."
    require_no_loop(backward, small, large, trial, advice)
    require_any_dtype(backward, small, trial)


NAME = "lookup-backward"
HINTS = (
    "Flatten `ids` to a vector and `grad` to a matrix, with one row for each id. What should "
    "happen when the same id occurs twice?",
    "One way is to compare the ids with `torch.arange(table_rows)`, on the same device. That gives "
    "a matrix of zeros and ones, which you multiply by the rows of `grad`. For a large table that "
    "matrix is huge, so it is better to use an operator that needs no mask.",
    "Start from `grad.new_zeros(...)`, and look up `Tensor.index_add_`.",
)
PRAISE = "Repeated ids add up, for any batch shape, in a fixed number of calls."
