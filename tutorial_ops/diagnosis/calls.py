"""One call of an operator on an example: while its graph is alive, and what came of it."""

import contextlib
import dataclasses
import random
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from .examples import Example
from .subject import Operator, Subject


class Key(NamedTuple):
    """Names one result: an output by its position, or the gradient of an example's value."""

    is_gradient: bool
    position: int


@dataclass
class Outcome:
    results: dict[Key, Tensor] = field(default_factory=dict)  # a missing gradient has no entry
    has_graph: list[bool] = field(default_factory=list)  # for each output
    returned: Any = None  # what came back, if it was not a tensor or a collection of them
    forward_error: Exception | None = None
    backward_error: Exception | None = None

    @property
    def error(self) -> Exception | None:
        return self.forward_error or self.backward_error

    @property
    def outputs(self) -> list[Tensor]:
        return [tensor for key, tensor in self.results.items() if not key.is_gradient]


def seed_everything(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index or 0].manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def nodes_behind(outputs: Iterable[Tensor]) -> Iterator[Any]:
    """Every node of the graph behind `outputs`, once."""
    seen, waiting = set(), [output.grad_fn for output in outputs]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [previous for previous, _ in node.next_functions]
            yield node


def _tensors_in(returned: Any) -> list[Tensor]:
    if dataclasses.is_dataclass(returned):
        returned = vars(returned)
    return [leaf for leaf in tree_leaves(returned) if isinstance(leaf, Tensor)]


def _release_frames(error: BaseException | None) -> None:
    """Drop the variables of the calls that `error` ended, since it is kept while others are made.

    One may be a generator that waits inside a `with`. That of `checkpoint`, in torch 2.11, would
    leave its hooks on every tensor that a later call saves.
    """
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__ or error.__context__


class Call:
    """A forward pass, made on creation, after which backward passes can be run.

    A Module holds one example's parameters at a time, so a call is over once another begins,
    unless that one shares its `state`.
    """

    def __init__(
        self,
        subject: Subject,
        example: Example,
        operator: Operator,
        state: dict[int, Tensor] | None = None,
    ) -> None:
        self.example = example
        if state is None:
            state = subject.install(example, for_reference=operator is not subject.operator)
        self.state = state
        leaves, arguments = subject.hand_over(example)
        self.handed: dict[int, Any] = dict(enumerate(arguments)) | state
        self.leaves = {i: leaves.get(i, self.handed[i]) for i in example.wanted}
        self.nodes_before = {i: self.handed[i].grad_fn for i in example.wanted}
        torch.clear_autocast_cache()  # it would take a parameter with new data for the old one
        with contextlib.ExitStack() as stack:
            if example.autocast:
                stack.enter_context(torch.autocast(example.device.type, example.autocast))
            try:
                self.returned = subject.call(operator, arguments)
            except Exception as error:
                _release_frames(error)
                raise
        self.outputs = _tensors_in(self.returned)

    def incoming(self) -> dict[int, Tensor]:
        """A gradient for each output that has a graph and that the example uses."""
        usable = ((i, y) for i, y in enumerate(self.outputs) if y.requires_grad)
        grads = {i: self.example.incoming(i, y) for i, y in usable}
        return {i: grad for i, grad in grads.items() if grad is not None}

    def backward(
        self, incoming: dict[int, Tensor] | None = None, **options: bool
    ) -> dict[Key, Tensor]:
        incoming = self.incoming() if incoming is None else incoming
        roots = [self.outputs[i] for i in incoming]
        found = backpropagate(roots, list(incoming.values()), self.leaves, **options)
        return {Key(True, i): grad for i, grad in found.items()}


def backpropagate(
    roots: list[Tensor], grads: list[Tensor], leaves: dict[int, Tensor], retain_graph: bool = True
) -> dict[int, Tensor]:
    """The gradients of `leaves`, through `backward()` as in training, leaving every `.grad` alone.

    `autograd.grad` would prune nodes that training runs, and reentrant checkpoints refuse it.
    """
    reached = (node.variable for node in nodes_behind(roots) if hasattr(node, "variable"))
    before = [(leaf, leaf.grad) for leaf in (*reached, *leaves.values())]
    try:
        for leaf, _ in before:
            leaf.grad = None
        if roots:
            torch.autograd.backward(roots, grads, retain_graph=retain_graph)
        # Autograd may store a gradient without a copy, and the operator may reuse its memory.
        return {i: leaf.grad.clone() for i, leaf in leaves.items() if leaf.grad is not None}
    finally:
        for leaf, grad in before:
            leaf.grad = grad


def complete(subject: Subject, example: Example, operator: Operator, backward: bool) -> Outcome:
    try:
        call = Call(subject, example, operator)
    except Exception as error:
        return Outcome(forward_error=error)
    outcome = Outcome(
        {Key(False, i): output.detach().clone() for i, output in enumerate(call.outputs)},
        [output.requires_grad for output in call.outputs],
        None if call.outputs else call.returned,
    )
    try:
        outcome.results |= call.backward() if backward else {}
    except Exception as error:
        outcome.backward_error = error
    return outcome
