"""Record what a notebook builds, and put it through the real CUDA compilers.

An entry is a dict. Its "function" is "load_kernels", with the "source" and the names of the
"kernels" that were built from it, or "load_inline", with the fields of an `Extension`.
"""

import contextlib
import dataclasses
import json
import os
import re
import subprocess
from pathlib import Path
from unittest import mock

from tutorial_ops.toolchain import compilers, driver, extension, inline, kernel_library, targets
from tutorial_ops.toolchain.build_errors import labelled
from tutorial_ops.toolchain.cache import OUTPUT, cached

ROOT = Path(__file__).parents[2]
ARCHITECTURES = (75, 80, 90)


def record(path):
    """From now on append to `path` each build that loads, in this process or a fork of it."""
    path = os.path.abspath(path)
    build_library, load_extension = kernel_library.Library.__init__, inline.load_extension

    def append(entry):
        with open(path, "ab", buffering=0) as file:  # one write, so that forks do not interleave
            file.write(json.dumps(entry).encode() + b"\n")

    def recording_library(self, source, *args, **kwargs):
        build_library(self, source, *args, **kwargs)
        append({"function": "load_kernels", "source": source.text, "kernels": list(self.functions)})

    def recording_extension(request, *args, **kwargs):
        result = load_extension(request, *args, **kwargs)
        append({"function": "load_inline", **dataclasses.asdict(request)})
        return result

    kernel_library.Library.__init__ = recording_library
    inline.load_extension = recording_extension


def read(path):
    """The recorded entries without repeats, a source's template instances gathered into one."""
    entries = {}
    for line in Path(path).read_text().splitlines() if Path(path).exists() else ():
        entry = json.loads(line)
        if entry["function"] == "load_kernels":
            kernels = entries.setdefault(entry["source"], entry)["kernels"]
            kernels[:] = sorted({*kernels, *entry["kernels"]})
        else:
            entries[line] = entry
    return list(entries.values())


def has_cuda(entry):
    return entry["function"] == "load_kernels" or bool(entry["cuda_sources"])


def required(variable):
    """The path in one of the variables that `make test-all` sets."""
    value = os.environ.get(variable)
    assert value, f"Set {variable}, or run `make test-all`, which does."
    assert os.path.exists(value), f"{variable} is {value}, which does not exist."
    return Path(value).absolute()


def colab_gxx():
    return str(next(required("COLAB_COMPILERS").glob("bin/*-conda-linux-gnu-g++")))


@contextlib.contextmanager
def colab_compilers():
    """Make the toolchain use nvcc 12.8 and g++ 11, whichever CUDA this torch was built for."""
    with mock.patch.dict(os.environ, CXX=colab_gxx()):
        nvcc = compilers._nvcc_at(str(required("COLAB_COMPILERS") / "bin/nvcc"))
        assert nvcc and nvcc.release == (12, 8), "COLAB_COMPILERS should hold nvcc 12.8"
        with mock.patch.object(compilers, "nvcc", lambda: nvcc):
            yield


def compile_with_nvcc(entry, *, colab=False, architectures=ARCHITECTURES):
    """Compile an entry's CUDA with the package's own flags, or raise `BuildError`.

    Successes are cached. An extension without CUDA source has nothing to compile.
    """
    if not has_cuda(entry):
        return
    gencode = _gencode(architectures)
    with colab_compilers() if colab else contextlib.nullcontext():
        if entry["function"] == "load_kernels":
            sources = {kernel_library.LABEL: entry["source"]}
            text = _with_launchers(entry["source"], entry["kernels"])
            compiler, link = targets.nvcc_tools(gencode)
        else:
            request = _extension(entry)
            sources, text = request.sources, extension.cuda_file(request, emulate=False)[0]
            # A CPU build of torch lacks the header that this macro stands in for.
            flags = [*extension.nvcc_flags(request), "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE", *gencode]
            compiler, link = driver.gpu(*flags), driver.linker()
        units = [driver.Unit(compiler, "kernels.cu", text)]
        driver.build("nvcc-check", units, link, what="the source, under nvcc,", sources=sources)


def _gencode(architectures):
    return [f"-gencode=arch=compute_{n},code=sm_{n}" for n in architectures]


def _with_launchers(source, kernels):
    launcher = labelled("launcher.cuh", kernel_library.LAUNCHER.read_text())
    return launcher + labelled(kernel_library.LABEL, source) + kernel_library.exports(kernels)


@dataclasses.dataclass(frozen=True)
class MachineCode:
    """What nvcc made of one kernel for one architecture."""

    kernel: str  # with every template argument, as in "scale<float, 4>"
    architecture: int
    spilled_bytes: int
    instructions: list  # the distinct ones of its PTX, such as "ld.global.v4.f32"


_PTXAS = re.compile(
    r"Compiling entry function '(\w+)' for 'sm_(\d+)'.*?"
    r"(\d+) bytes spill stores, (\d+) bytes spill loads",
    re.DOTALL,
)


def machine_code(source, kernels, *, colab=False, architectures=ARCHITECTURES):
    """Compile `kernels` as the package would, and describe each on each architecture."""
    text = _with_launchers(source, kernels)
    with colab_compilers() if colab else contextlib.nullcontext():
        compiler, _ = targets.nvcc_tools(_gencode(architectures))

        def build(workspace):
            workspace.write("kernels.cu", text)
            files = ["-MMD", "-MF", "kernels.d", "-c", "kernels.cu", "-o", OUTPUT]
            verbose = [*compiler.program, *compiler.flags, *files, "--keep", "-Xptxas", "-v"]
            (log,) = workspace.run(verbose)
            found = []
            for symbol, number, stores, loads in _PTXAS.findall(log):
                suffix = f".compute_{number}" if len(architectures) > 1 else ""
                ptx = workspace.read(f"kernels{suffix}.ptx")
                body = ptx.partition(f".entry {symbol}(")[2].partition("\n}\n")[0]
                instructions = sorted({*re.findall(r"\b[a-z]+(?:\.\w+)+(?=\s)", body)})
                found.append([symbol, int(number), int(stores) + int(loads), instructions])
            for kept in list(workspace.path.glob("kernels*")):
                if kept.suffix != ".d":
                    kept.unlink()
            return found

        key = [text, compiler]
        sources = {kernel_library.LABEL: source}
        found = cached("nvcc-code", key, build, what="the source", sources=sources).details
    names = subprocess.check_output(["c++filt", "-p", *(row[0] for row in found)], text=True)
    return [MachineCode(n, *row[1:]) for n, row in zip(names.splitlines(), found, strict=True)]


_AS_IF_ON_A_T4 = """
import json, os, sys, torch
from tutorial_ops.toolchain import compilers, driver, extension, inline

assert torch.version.cuda, "CUDA_TORCH_PYTHON should have a CUDA build of torch"
torch.cuda.is_available = lambda: True
torch.cuda.device_count = lambda: 1
torch.cuda.get_device_capability = lambda device=None: (7, 5)
assert compilers.why_emulate() is None, compilers.why_emulate()

request = extension.Extension(**json.load(sys.stdin))
module = inline.load_extension(request)
assert all(callable(getattr(module, name)) for name in request.functions or ())
exec(sys.argv[1])
"""


def build_and_load_with_cuda_torch(entry, then=""):
    """Take a `load_inline` entry down the GPU path, in the interpreter `CUDA_TORCH_PYTHON`.

    The code in `then` runs afterwards and sees `module`. Returns what was printed.
    """
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    environment.pop("TUTORIAL_OPS_DEVICE", None)
    done = subprocess.run(
        [required("CUDA_TORCH_PYTHON"), "-c", _AS_IF_ON_A_T4, then],
        input=json.dumps(dataclasses.asdict(_extension(entry))),
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _extension(entry):
    return extension.Extension(**{key: entry[key] for key in entry if key != "function"})
