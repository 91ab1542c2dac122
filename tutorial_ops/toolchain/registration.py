"""Register the operators of an extension's TORCH_LIBRARY blocks, in place of an earlier build's.

include/tutorial_ops/registration.h keeps the blocks from running as the library loads.
"""

import ctypes
import itertools
import re
from collections.abc import Iterator

import torch

from tutorial_ops.toolchain.build_errors import BuildError
from tutorial_ops.toolchain.cuda_key import Routes, operators_for_cuda

_REPORT = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
_RESTART = "Restart Python (in a notebook, the kernel), or use another namespace."
_TAKEN = re.compile(r"single TORCH_LIBRARY|Claiming the namespace|multiple times|C\+\+ signatures")


class _Blocks:
    """The TORCH_LIBRARY blocks of one library."""

    def __init__(self, name: str, library: ctypes.CDLL, emulated: bool) -> None:
        self.name = name
        self.emulated = emulated
        self.routes: Routes | None = None
        self.library = library
        self.namespaces: set[str] = set()
        self.owned: set[str] = set()
        library.tutorial_ops_namespace.restype = ctypes.c_char_p
        library.tutorial_ops_register.restype = ctypes.c_bool
        for index in itertools.count():
            owns = ctypes.c_bool()
            namespace = library.tutorial_ops_namespace(ctypes.c_size_t(index), ctypes.byref(owns))
            if namespace is None:
                break
            self.namespaces.add(namespace.decode())
            if owns:
                self.owned.add(namespace.decode())

    def replaces(self, other: "_Blocks") -> bool:
        edited = self.name == other.name and self.namespaces & other.namespaces
        return bool(edited or self.owned & other.owned)

    def register(self) -> str | None:
        """Return PyTorch's complaint, if it has one."""
        messages: list[bytes] = []
        others = operators_for_cuda()
        if self.library.tutorial_ops_register(_REPORT(messages.append)):
            self.routes = Routes(operators_for_cuda() - others) if self.emulated else None
            return None
        return messages[0].decode(errors="replace").partition("\nException raised from")[0].strip()

    def unregister(self) -> None:
        self.routes = None
        self.library.tutorial_ops_unregister()


_registered: list[_Blocks] = []

# Whoever has called an operator may still hold a handle to it, and a handle assumes that the
# operator exists and keeps its types. So each replaced one is kept alive, and its types noted.
_pins: dict[str, tuple[str, torch.library.Library]] = {}


def register(name: str, library: ctypes.CDLL, emulated: bool) -> bool:
    """Run the library's blocks, if it has any. If they fail, the operators stay as they were."""
    if not hasattr(library, "tutorial_ops_register"):
        return False
    if any(other.library._handle == library._handle for other in _registered):
        return True
    new = _Blocks(name, library, emulated)
    replaced = [other for other in _registered if new.replaces(other)]
    for old in replaced:
        _pin(old.namespaces)
    for old in replaced:
        old.unregister()

    problem = new.register()
    if problem and _TAKEN.search(problem):
        problem += f"\n{_RESTART}"
    if not problem and (problem := _changed_types(new.namespaces)):
        new.unregister()
    if problem:
        for old in replaced:
            old.register()
        raise BuildError(f"Extension {name!r} could not register its operators. {problem}")

    _registered[:] = [*(other for other in _registered if other not in replaced), new]
    for old in replaced:
        _forget_cached_operators(old.owned | (old.namespaces & new.namespaces))
    return True


def namespaces_of(name: str) -> set[str]:
    """Those in which the extension of this name has registered something."""
    return {each for blocks in _registered if blocks.name == name for each in blocks.namespaces}


def _operators(namespaces: set[str]) -> Iterator[tuple[str, str]]:
    """The name and the types of each operator that is defined in these namespaces."""
    for qualified in torch._C._dispatch_get_all_op_names():
        if qualified.partition("::")[0] in namespaces - {"aten"}:
            name, _, overload = qualified.partition(".")
            for schema in torch._C._jit_get_schemas_for_operator(name):
                if schema.overload_name == overload:
                    inputs = ", ".join(str(argument.type) for argument in schema.arguments)
                    outputs = ", ".join(str(result.type) for result in schema.returns)
                    yield qualified, f"({inputs}) -> ({outputs})"


def _pin(namespaces: set[str]) -> None:
    for qualified, types in _operators(namespaces):
        if qualified not in _pins:
            # The dispatcher keeps an operator while it has any kernel, even one never reached.
            pin = torch.library.Library(qualified.partition("::")[0], "IMPL")
            pin.impl(qualified, torch.library.fallthrough_kernel, "TESTING_ONLY_GenericWrapper")
            _pins[qualified] = types, pin


def _changed_types(namespaces: set[str]) -> str | None:
    for qualified, types in _operators(namespaces):
        if qualified in _pins and types != _pins[qualified][0]:
            return (
                f"{qualified} was {_pins[qualified][0]} and is now {types}. An operator's code can "
                f"be replaced in a running process, but not its types. {_RESTART}"
            )
    return None


def _forget_cached_operators(namespaces: set[str]) -> None:
    # torch.ops remembers each operator's overloads and default values.
    for namespace in (getattr(torch.ops, name) for name in namespaces - {"aten"}):
        for name in list(namespace):
            if name in vars(namespace):
                delattr(namespace, name)
        namespace._dir.clear()
