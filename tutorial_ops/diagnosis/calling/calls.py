"""One call of an operator on an example: while its graph is alive, and what came of it."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..examples import Example
from ..tensors import copy_of, is_dense, leaves_behind
from .containers import tensors_in
from .operator_under_test import Operator, OperatorUnderTest

# Makes the context in which each pass runs, and which sees what that pass raises.
Watch = Callable[[], contextlib.AbstractContextManager[None]]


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


class _Handed(torch.autograd.Function):
    """A copy with the same strides that is no leaf, so that an operator may work in place on it."""

    @staticmethod
    def forward(ctx: Any, leaf: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        return copy_of(leaf)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Tensor | None:
        return grads[0]


class Call:
    """A forward pass, made on creation, after which backward passes can be run.

    A Module holds one example's parameters at a time, so a call is over once another begins,
    unless that one shares its `state`.
    """

    def __init__(
        self,
        tested: OperatorUnderTest,
        example: Example,
        operator: Operator,
        watch: Watch,
        state: dict[int, Tensor] | None = None,
    ) -> None:
        self.example, self.watch = example, watch
        if state is None:
            state = tested.install(example, for_reference=operator is not tested.operator)
        self.state = state
        self.leaves = {  # they collect the gradients
            i: state[i] if i in state else example.values[i].detach().requires_grad_()
            for i in example.wanted
        }
        arguments = [
            _Handed.apply(self.leaves[i]) if i in self.leaves else copy_of(v) if is_dense(v) else v
            for i, v in enumerate(example.values[: example.arguments])
        ]
        self.handed: dict[int, Any] = dict(enumerate(arguments)) | state
        self.nodes_before = {i: self.handed[i].grad_fn for i in example.wanted}
        torch.clear_autocast_cache()  # it would take a parameter with new data for the old one
        cast = example.autocast and torch.autocast(example.device.type, example.autocast)

        def flat(*values: Any) -> Any:
            return tested.call(operator, list(values))

        with cast or contextlib.nullcontext(), watch():
            around = example.around
            self.returned = around(flat, arguments, state) if around else flat(*arguments)
        self.outputs = tensors_in(self.returned)

    def copy_inputs(self) -> dict[int, Tensor]:
        return {i: self.handed[i].detach().clone() for i, _ in self.example.tensors()}

    def copy_outputs(self) -> dict[Key, Tensor]:
        return {Key(False, i): output.detach().clone() for i, output in enumerate(self.outputs)}

    def incoming(self) -> dict[int, Tensor]:
        """A gradient for each output that has a graph and that the example uses."""
        usable = ((i, y) for i, y in enumerate(self.outputs) if y.requires_grad)
        grads = {i: self.example.incoming(i, y) for i, y in usable}
        return {i: grad for i, grad in grads.items() if grad is not None}

    def backward(self, incoming: dict[int, Tensor] | None = None) -> dict[Key, Tensor]:
        incoming = self.incoming() if incoming is None else incoming
        roots = [self.outputs[i] for i in incoming]
        with self.watch():
            found = backpropagate(roots, list(incoming.values()), self.leaves)
        return {Key(True, i): grad for i, grad in found.items()}


def backpropagate(
    roots: list[Tensor], grads: list[Tensor], leaves: dict[int, Tensor]
) -> dict[int, Tensor]:
    """The gradients of `leaves`, through `backward()` as in training, leaving every `.grad` alone.

    `autograd.grad` would prune nodes that training runs, and reentrant checkpoints refuse it.
    """
    before = [(leaf, leaf.grad) for leaf in (*leaves_behind(roots), *leaves.values())]
    try:
        for leaf, _ in before:
            leaf.grad = None
        if roots:
            torch.autograd.backward(roots, grads, retain_graph=True)
        # Autograd may store a gradient without a copy, and the operator may reuse its memory.
        return {i: leaf.grad.clone() for i, leaf in leaves.items() if leaf.grad is not None}
    finally:
        for leaf, grad in before:
            leaf.grad = grad


def complete(make_call: Callable[[], Call], backward: bool) -> Outcome:
    try:
        call = make_call()
    except Exception as error:
        return Outcome(forward_error=error)
    has_graph = [output.requires_grad for output in call.outputs]
    outcome = Outcome(call.copy_outputs(), has_graph, None if call.outputs else call.returned)
    try:
        outcome.results |= call.backward() if backward else {}
    except Exception as error:
        outcome.backward_error = error
    return outcome
