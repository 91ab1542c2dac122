"""Let the sanitizer tell memory from `torch.empty` apart from memory that has been written."""

import functools
from pathlib import Path

from tutorial_ops.toolchain import driver
from tutorial_ops.toolchain.targets import emulator_runtime

_SOURCE = Path(__file__).with_suffix(".cpp")


@functools.cache
def mark_empty_tensors() -> None:
    """From now on, what `empty` and its relatives or `cudaMalloc` return holds a marker."""
    emulator_runtime()
    # Not TORCH_HEADERS, whose own torch/library.h is for registrations that can be replaced.
    headers = "-isystem", str(driver.TORCH / "include")
    compiler = driver.host(driver.TORCH_STANDARD, "-O0", "-fvisibility=hidden", *headers)
    units = [driver.Unit(compiler, _SOURCE.name, _SOURCE.read_text(encoding="utf-8"))]
    what = "the sanitizer's check of torch.empty"
    link = driver.linker(*driver.TORCH_LIBRARIES)
    entry = driver.build("empty_tensors", units, link, what=what, quiet_for=3.0)
    driver.load(entry.path, what).tutorial_ops_mark_empty_tensors()
