"""Which names a project can have.

The one name serves as a folder, a Python package, a distribution for pip, and a namespace of
operators, which is written as an identifier in C++.
"""

import importlib.metadata
import keyword
import re
import site
import sys
from importlib.machinery import PathFinder

import torch

_CPP_KEYWORDS = """
    alignas alignof and_eq asm auto bitand bitor bool case catch char char8_t char16_t char32_t
    co_await co_return co_yield compl concept const const_cast consteval constexpr constinit
    decltype default delete do double dynamic_cast enum explicit export extern false float friend
    goto inline int long mutable namespace new noexcept not_eq nullptr operator or_eq private
    protected public register reinterpret_cast requires short signed sizeof static static_assert
    static_cast struct switch template this thread_local throw true typedef typeid typename union
    unsigned using virtual void volatile wchar_t xor xor_eq
"""
# The first line has namespaces of C++. The second has those of operators that PyTorch registers
# only in some builds, or only once a feature is used.
_NAMESPACES = """
    at c10 std
    cuda debugprims fsdp inductor mkl mkldnn onednn onnx rngprims streams symm_mem
"""
# In lower case, since pip and some file systems do not tell the cases apart.
_RESERVED = {
    "It is a keyword of C++.": _CPP_KEYWORDS,
    "C++ compilers define it as a macro.": "linux unix",
    "Python's standard library has a module of that name.": " ".join(
        ["test", *sys.stdlib_module_names]
    ).lower(),
    "The project needs the package of that name.": (
        "ninja numpy pip pytest setuptools torch triton tutorial_ops wheel"
    ),
    "The project has a file or a folder of that name, which Python would import in its place.": (
        "benchmark conftest csrc setup src test_operator tests"
    ),
}


def objection(name: str) -> str | None:
    """Why a project cannot be called `name`, if it cannot."""
    if "/" in name or "\\" in name:
        return "Give a name and not a path. The project is written into the current folder."
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", name):
        words = "_".join(re.findall(r"[A-Za-z0-9]+", name))
        example = words if name.isascii() and words[:1].isalpha() and not objection(words) else None
        return (
            "It has to be a valid name for a Python module, in C++ and for pip: ASCII letters and "
            "digits, starting with a letter, with single underscores between words. "
            f"Try {example or 'my_op'}."
        )
    if keyword.iskeyword(name):
        return "It is a keyword of Python."
    for reason, names in _RESERVED.items():
        if name.lower() in names.split():
            return reason
    if name.isupper():
        return "In C++ a name in capitals may be a macro, as NULL and EOF are. Use lower case."
    if _is_pytorchs(name):
        return "PyTorch or C++ already has a namespace of that name."
    if _is_installed(name):
        return "A package of that name is installed, and installing the project would replace it."
    return None


def _is_pytorchs(name: str) -> bool:
    operators = torch._C._dispatch_get_all_op_names()
    return (
        name in _NAMESPACES.split()
        or any(operator.startswith(f"{name}::") for operator in operators)
        or not isinstance(getattr(torch.ops, name), type(torch.ops.aten))  # such as load_library
    )


def _is_installed(name: str) -> bool:
    """As a distribution, such as pillow, or as a module that one provides, such as PIL."""
    folders = [*site.getsitepackages(), site.getusersitepackages()]
    return bool(
        [*importlib.metadata.distributions(name=name)] or PathFinder.find_spec(name, folders)
    )
