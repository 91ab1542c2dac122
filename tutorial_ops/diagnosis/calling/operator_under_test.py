"""The user's operator and its reference, as functions of an `Example`."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..examples import Example
from ..tensors import copy_of, is_dense, is_inexact, leaves_behind
from .containers import Nest, held_by, tensors_in

Operator = Callable[..., Any]


def module_of(operator: Operator | None) -> nn.Module | None:
    while isinstance(operator, functools.partial):
        operator = operator.func
    owner = operator if isinstance(operator, nn.Module) else getattr(operator, "__self__", None)
    return owner if isinstance(owner, nn.Module) else None


def _argument_names(operator: Operator, count: int) -> list[str]:
    owner, skip = getattr(operator, "__self__", None), 0
    if isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
        operator = owner.forward
        skip = owner.setup_context is torch.autograd.Function.setup_context  # forward takes ctx
    elif isinstance(operator, nn.Module):
        operator = operator.forward
    try:
        parameters = list(inspect.signature(operator).parameters.values())[skip:]
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[i] if i < len(names) else f"args[{i}]" for i in range(count)]


class _State:
    """Parameters, buffers and other tensors that are no arguments, in which values can be put.

    All but buffers keep their identity and get new data. So a closure over them, or a backward
    pass that calls the Module again, sees the values of the example too.
    """

    def __init__(self, module: nn.Module | None) -> None:
        self.parameters: dict[str, Tensor] = {}
        self.buffers: dict[str, tuple[nn.Module, str]] = {}  # the owner, and its name there
        self.given: dict[str, Tensor] = {}
        if module is not None:
            self.add_module(module, "")

    @property
    def names(self) -> dict[int, str]:
        """By the identity of the user's tensor, which changes on the way to another process."""
        return {id(tensor): name for name, tensor in (self.given | self.parameters).items()}

    def _unused(self, name: str) -> str:
        while name in self.given:
            name += "'"
        return name

    def add(self, name: str, tensor: Tensor) -> None:
        if id(tensor) not in self.names:
            name = self._unused(name)
            self.parameters[name], self.given[name] = tensor, tensor.data

    def add_module(self, module: nn.Module, prefix: str) -> None:
        for name, parameter in module.named_parameters():
            self.add(prefix + name, parameter)
        for path, buffer in module.named_buffers():
            if is_dense(buffer) and id(buffer) not in self.names:
                name, (owner, _, key) = self._unused(prefix + path), path.rpartition(".")
                self.buffers[name], self.given[name] = (module.get_submodule(owner), key), buffer

    def buffer(self, name: str) -> Tensor | None:
        owner, key = self.buffers[name]
        return owner._buffers.get(key)

    def put(self, name: str, tensor: Tensor, requires_grad: bool) -> Tensor:
        if name in self.buffers:
            owner, key = self.buffers[name]
            owner._buffers[key] = tensor
            return tensor
        parameter = self.parameters[name]
        parameter.grad = None
        parameter.data = tensor
        return parameter.requires_grad_(requires_grad)

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """On leaving, the Module holds its own tensors again."""
        before = {name: (p.requires_grad, p.grad) for name, p in self.parameters.items()}
        try:
            yield
        finally:
            for name, tensor in self.given.items():
                self.put(name, tensor, name in before and before[name][0])
            for name, (_, grad) in before.items():
                self.parameters[name].grad = grad


class OperatorUnderTest:
    def __init__(
        self,
        operator: Operator,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        reference: Operator | None,
        names: Sequence[str] | None = None,
    ) -> None:
        # The two are told apart by identity, also where an operator is its own reference.
        self.operator = operator
        self.reference = functools.partial(operator) if reference is operator else reference
        self.module = module_of(operator)
        self.state = _State(self.module)
        self.reference_state = _State(module_of(reference))
        heads = [*(names or _argument_names(operator, len(args))), *kwargs]
        self._keywords = list(kwargs)
        self._nests = [Nest(*pair) for pair in zip([*args, *kwargs.values()], heads, strict=False)]
        self._leaves = [pair for nest in self._nests for pair in nest.leaves]
        self._twins = self._match_reference_state()
        self.given = self._example()
        self.captured: list[int] = []  # the positions of what the operator holds, and is not handed
        self.untested: list[str] = []  # the tensors that need a gradient, and cannot be varied

    def _example(self) -> Example:
        values, state = [value for _, value in self._leaves], self.state
        flagged = [*values, *map(state.parameters.get, state.given)]
        return Example(
            values=(*(v.detach() if is_dense(v) else v for v in values), *state.given.values()),
            names=(*(label for label, _ in self._leaves), *state.given),
            arguments=len(values),
            wanted=tuple(i for i, v in enumerate(flagged) if is_inexact(v) and v.requires_grad),
        )

    def _positions(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.state.given, len(self._leaves))}

    def _match_reference_state(self) -> dict[str, int]:
        """For the reference Module's tensors, the positions of ours: by name, or else in order."""
        ours, theirs, position = self.state, self.reference_state, self._positions()
        pairs = [(name, name) for name in theirs.given if name in ours.given]
        shapes = [[p.shape for p in state.parameters.values()] for state in (ours, theirs)]
        if not set(theirs.parameters) <= set(ours.parameters) and shapes[0] == shapes[1]:
            pairs = list(zip(theirs.parameters, ours.parameters, strict=True))
        return {a: position[b] for a, b in pairs if theirs.given[a].shape == ours.given[b].shape}

    def include_held_tensors(self) -> None:
        """Count as inputs the tensors in Modules, closures, globals and the like.

        Call it in the process that runs the operator, which may have imported its own globals.
        """
        state, others = self.state, [(k, v) for k, v in self._leaves if not isinstance(v, Tensor)]
        handed = [pair for name, v in others for pair in held_by(v, name, through_code=True)]
        captured = held_by(self.operator, "self", through_code=True)
        everything = [*handed, *captured, *held_by(self.reference, "", through_code=True)]
        # A tensor that was computed beforehand would not follow a change to what it came from.
        fixed = {id(t) for t in leaves_behind(v for _, v in everything if isinstance(v, Tensor))}
        arguments = {id(value) for _, value in self._leaves if isinstance(value, Tensor)}
        data = {id(tensor) for _, value in others for tensor in tensors_in(value)}

        def include(found: list[tuple[str, Any]]) -> None:
            for name, value in found:
                if isinstance(value, nn.Module):
                    state.add_module(value, f"{name}.")
                elif id(value) in arguments or not (value.requires_grad or id(value) in data):
                    continue
                elif is_dense(value) and value.is_leaf and id(value) not in fixed:
                    state.add(name, value)
                elif value.requires_grad:
                    # `weight_norm` keeps a tensor that it makes afresh from its parameters.
                    sources = leaves_behind([value]) or [value]
                    if not all(id(source) in state.names for source in sources):
                        self.untested.append(name)

        include(handed)
        first = len(self._leaves) + len(state.given)
        include(captured)
        self.given = self._example()
        self.captured += range(first, len(self.given.values))
        self.untested += [
            name
            for name, value in self._leaves
            if isinstance(value, Tensor) and value.requires_grad and not is_dense(value)
        ]
        position, theirs = self._positions(), self.reference_state.names
        self._twins |= {theirs[i]: position[state.names[i]] for i in theirs if i in state.names}

    @property
    def hidden_from_reference(self) -> set[int]:
        """The values that the reference does not see as its own, though it may close over them."""
        return set(self._positions().values()) - set(self._twins.values())

    def buffers(self, for_reference: bool = False) -> dict[int, Tensor | None]:
        """What the buffers hold now, by their positions in an example."""
        state = self.reference_state if for_reference else self.state
        positions = self._twins if for_reference else self._positions()
        return {i: state.buffer(name) for name, i in positions.items() if name in state.buffers}

    def install(self, example: Example, for_reference: bool) -> dict[int, Tensor]:
        """Put copies of the example's parameters and buffers in the Module, and return them."""
        installed = {
            i: self.state.put(name, copy_of(example.values[i]), i in example.wanted)
            for i, name in enumerate(self.state.given, example.arguments)
        }
        theirs = self.reference_state
        for name, own in theirs.given.items() if for_reference else ():
            if (i := self._twins.get(name)) is not None:
                installed[i] = theirs.put(name, installed[i].data, i in example.wanted)
            else:
                wide = example.dtype == torch.float64 and own.is_floating_point()
                theirs.put(name, own.double() if wide else own.clone(), False)
        return installed

    def call(self, operator: Operator, arguments: list[Any]) -> Any:
        leaves = iter(arguments)
        values = [nest.rebuilt(leaves) for nest in self._nests]
        split = len(values) - len(self._keywords)
        return operator(*values[:split], **dict(zip(self._keywords, values[split:], strict=True)))
