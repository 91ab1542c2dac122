"""Read the flags that a caller gives for a compiler."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

PathLike = str | os.PathLike[str]

_LONG_NAMES = {
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--include-path": "-I",
    "--system-include": "-isystem",
    "--pre-include": "-include",
    "--compiler-options": "-Xcompiler",
    "--optimize": "-O",
    "--std": "-std",
    "--gpu-architecture": "-arch",
    "--gpu-code": "-code",
    "--generate-code": "-gencode",
}
_TAKE_A_PATH = ("-I", "-L", "-isystem", "-iquote", "-idirafter", "-include")
_TAKE_A_VALUE = (
    *_TAKE_A_PATH,
    *("-D", "-U", "-std", "-arch", "-code", "-gencode", "-Xcompiler", "-Xptxas", "-Xlinker"),
    "-l",
)
_PREPROCESSOR = ("-D", "-U", "-I", "-isystem", "-iquote", "-idirafter", "-include")
_CUDA_LIBRARY = re.compile(r"cuda|cudart(?:_static)?|cublas(?:Lt)?|nvToolsExt|(?:c10|torch)_cuda")
_LINKABLE = re.compile(r"[^-/].*\.(?:o|a|so[.\d]*|dylib)")  # by a relative path


def strings(keyword: str, value: object) -> tuple[str, ...]:
    if value is None or value == "":
        return ()
    if isinstance(value, str):
        return (value,)
    if isinstance(value, Sequence) and all(isinstance(item, str) for item in value):
        return tuple(value)
    raise TypeError(f"{keyword} must be a string or a list of strings, not {value!r:.60}.")


def paths(keyword: str, value: PathLike | Sequence[PathLike] | None) -> list[str]:
    items = [value] if isinstance(value, str | os.PathLike) else () if value is None else value
    try:
        return [os.path.abspath(os.fsdecode(item)) for item in items]
    except TypeError:
        raise TypeError(
            f"{keyword} must be a path or a list of paths, not {value!r:.60}."
        ) from None


def split(keyword: str, value: Sequence[str] | None) -> list[str]:
    """The flags as words, with their paths absolute, since compilers run in another folder."""
    try:
        # torch hands the flags to a shell, so one string may hold several, and quotes are removed.
        words = shlex.split(" ".join(strings(keyword, value)))
    except ValueError as error:
        raise ValueError(f"{keyword} must be written as for a shell. {error}.") from None
    found = []
    for option, argument, written in _read(words):
        if option in _TAKE_A_PATH and os.path.exists(argument):
            written = _spelled(option, os.path.abspath(argument))
        elif _LINKABLE.fullmatch(option) and os.path.isfile(option):
            written = [os.path.abspath(option)]
        found += written
    return found


def values(flags: Sequence[str], *options: str) -> list[str]:
    """What follows each of these options, however it is spelled: "N=4" for "-D"."""
    return [argument for option, argument, _ in _read(flags) if option in options]


def linked_files(ldflags: Sequence[str]) -> list[Path]:
    """The files that these flags give by path, and the static libraries that they give by name."""
    archives = [
        name[1:] if name.startswith(":") else f"lib{name}.a" for name in values(ldflags, "-l")
    ]
    named = [Path(folder, archive) for folder in values(ldflags, "-L") for archive in archives]
    return [path for path in [*map(Path, ldflags), *named] if path.is_absolute() and path.is_file()]


def for_preprocessor(nvcc_flags: Sequence[str]) -> list[str]:
    """Those of nvcc's flags that define macros or find headers, as a C++ compiler takes them."""
    kept = []
    for option, argument, _ in _read(nvcc_flags):
        # To nvcc a comma separates two values, unless a backslash comes before it.
        items = [item.replace("\\,", ",") for item in re.split(r"(?<!\\),", argument)]
        if option == "-Xcompiler":
            kept += for_preprocessor([word for item in items for word in item.split()])
        elif option in _PREPROCESSOR:
            whole = option in _TAKE_A_PATH and os.path.exists(argument)
            kept += [w for item in ([argument] if whole else items) for w in _spelled(option, item)]
    return kept


def for_emulator(nvcc_flags: Sequence[str]) -> list[str]:
    """Of nvcc's flags, those that change what the source means. The rest are about a GPU's code."""
    kept = toolkit_last(for_preprocessor(nvcc_flags))
    if any(flag.endswith("-extended-lambda") for flag in nvcc_flags):
        kept.append("-D__CUDACC_EXTENDED_LAMBDA__")
    # The emulator's own headers need C++17.
    standards = [name for name in values(nvcc_flags, "-std") if name[-2:] >= "17"]
    unoptimised = values(nvcc_flags, "-O")[-1:] == ["0"]  # which builds sooner
    targets = " ".join(values(nvcc_flags, "-arch", "-gencode"))
    if numbers := re.findall(r"(?:sm|compute)_(\d+)", targets):
        kept.append(f"-DEMULATOR_CUDA_ARCH={max(map(int, numbers))}0")
    return [*kept, *(f"-std={name}" for name in standards), *["-O0"] * unoptimised]


def without_cuda_libraries(ldflags: Sequence[str]) -> list[str]:
    """For the emulator, whose headers stand in for them. The machine need not have them."""
    return [
        word
        for option, argument, written in _read(ldflags)
        if not (option == "-l" and _CUDA_LIBRARY.fullmatch(argument))
        for word in written
    ]


def is_toolkit(folder: str) -> bool:
    """Whether CUDA's own headers are there, for which the emulator's stand in."""
    return os.path.isabs(folder) and os.path.isfile(Path(folder, "driver_types.h"))


def toolkit_last(flags: Sequence[str]) -> list[str]:
    """Keep an include path from putting CUDA's own headers before the emulator's."""
    kept = []
    for _, argument, written in _read(flags):
        kept += ["-idirafter", argument] if is_toolkit(argument) else written
    return kept


def without(flags: Sequence[str], *options: str) -> list[str]:
    return [
        word for option, _, written in _read(flags) if option not in options for word in written
    ]


def names_an_architecture(nvcc_flags: Sequence[str]) -> bool:
    return list(nvcc_flags) != without_architecture(nvcc_flags)


def without_architecture(nvcc_flags: Sequence[str]) -> list[str]:
    return without(nvcc_flags, "-arch", "-code", "-gencode")


def overriding(defaults: Sequence[str], nvcc_flags: Sequence[str]) -> list[str]:
    """Both lists, without a default that the caller also sets: nvcc refuses to get it twice."""
    given = tuple(option for option in ("-O", "-std") if values(nvcc_flags, option))
    return [*(flag for flag in defaults if not flag.startswith(given)), *nvcc_flags]


def _spelled(option: str, argument: str) -> list[str]:
    return [option + argument] if len(option) == 2 else [option, argument]


def _read(flags: Sequence[str]) -> Iterator[tuple[str, str, list[str]]]:
    """For each flag: its short name, its value, and the words that it was written in."""
    words = iter(flags)
    for word in words:
        name, equals, value = word.partition("=")
        option = _LONG_NAMES.get(name, name)
        if option not in _TAKE_A_VALUE and name not in _LONG_NAMES:
            joined = re.fullmatch(r"(-[DUILOl]|-isystem|-iquote)(.+)", word, re.DOTALL)
            yield (joined[1], joined[2], [word]) if joined else (word, "", [word])
        elif equals:
            yield option, value, [word]
        else:
            following = next(words, None)
            yield option, following or "", [word] if following is None else [word, following]
