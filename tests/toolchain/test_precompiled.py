"""A small header stands in for torch's, which would take a minute to precompile."""

import ctypes
import os

import pytest

from tests.support.cuda_builds import colab_gxx, required
from tests.toolchain.test_headers import write
from tutorial_ops import BuildError, load_inline
from tutorial_ops.toolchain import precompiled

SMALL = """\
#pragma once
#warning read as text
#ifndef N
#define N 1
#endif
inline int n() { return N; }
"""


@pytest.fixture
def build(tmp_path, empty_cache, monkeypatch, capsys):
    """Returns the answer, and whether the compiler read a precompiled header."""
    monkeypatch.setattr(precompiled, "_CHOICES", [("torch/small.h",)])
    monkeypatch.setattr(precompiled, "_has_room", lambda root: True)
    write(tmp_path, {"torch/small.h": SMALL})

    def build(value, before="", flags=(), **options):
        source = f'{before}#include <torch/small.h>\nextern "C" int f() {{ return n() + {value}; }}'
        options |= {"no_implicit_headers": True, "is_python_module": False, "verbose": True}
        capsys.readouterr()
        path = load_inline("small", source, extra_cflags=flags, **options)
        output = capsys.readouterr().out.rpartition(" -c main.cpp")[2]
        return ctypes.CDLL(path).f(), "read as text" not in output

    # As for torch's own, the folder is a library's: the compiler finds it, and we do not follow it.
    monkeypatch.setenv("CPATH", str(tmp_path))
    return build


COMPILERS = {"g++11": colab_gxx, "clang": lambda: str(required("CLANG_CXX"))}


@pytest.mark.parametrize(
    "compiler", ["default", *(pytest.param(name, marks=pytest.mark.slow) for name in COMPILERS)]
)
def test_the_second_build_precompiles_and_no_result_changes(
    build, compiler, tmp_path, empty_cache, monkeypatch
):
    if compiler in COMPILERS:
        monkeypatch.setenv("CXX", COMPILERS[compiler]())
    assert build(10) == (11, False)
    assert not [*empty_cache.glob("*/*.gch")]
    assert build(20) == (21, True)
    assert build(30, "// a comment\n#include <vector>\n") == (31, True)
    assert build(40, "#define N 2\n") == (42, False)
    assert build(50, flags=["-DN=3"]) == (53, False)
    with pytest.raises(BuildError, match=r"cpp_sources, line 2: .*oops"):
        build("oops")

    (header,) = empty_cache.glob("*/*.gch")
    whole = header.read_bytes()
    header.write_bytes(whole[:200].ljust(len(whole), b"\0"))
    assert build(60)[0] == 61
    # The compiler does not list what a precompiled header held, but an edit to that still counts.
    write(tmp_path, {"torch/small.h": SMALL.replace("N 1", "N 5")})
    assert build(20)[0] == 25


def test_those_used_longest_ago_are_deleted_and_builds_outlive_them(
    build, empty_cache, monkeypatch, capsys
):
    def headers():
        return {*empty_cache.glob("*/*.gch")}

    assert build(0, flags=["-DN=1"], use_pch=True) == (1, True)
    (first,) = headers()
    monkeypatch.setenv("TUTORIAL_OPS_PCH_GB", str(2.5 * first.stat().st_size / 1e9))
    build(0, flags=["-DN=2"], use_pch=True)
    (second,) = headers() - {first}
    os.utime(first.parent, (0, 0))
    os.utime(second.parent, (1, 1))
    assert build(1, flags=["-DN=1"]) == (2, True)
    build(0, flags=["-DN=3"], use_pch=True)
    assert first in headers() and second not in headers() and len(headers()) == 2
    libraries = {*empty_cache.glob("small-*/*.so")}
    assert build(0, flags=["-DN=2"], use_pch=True)[0] == 2
    assert {*empty_cache.glob("small-*/*.so")} == libraries and second not in headers()


def test_nothing_is_precompiled_without_room(tmp_path, monkeypatch):
    header = precompiled.Header(["torch/types.h"], ["false"], "", tmp_path)
    monkeypatch.setenv("TUTORIAL_OPS_PCH_GB", "0")
    assert precompiled.obtain([header] * 4, now=False, verbose=False) == {}
    assert not [*tmp_path.iterdir()]


GUARDED = '#line 1 "a.h"\n// Mine.\n#ifndef A_H\n#define A_H\n#include <torch/types.h>\n#endif\n'


@pytest.mark.parametrize(
    ("text", "flags", "chosen"),
    [
        ("#include <torch/types.h>\n#include <torch/extension.h>", [], "torch/extension.h"),
        ("#include <torch/types.h>\nint x;\n#include <torch/extension.h>", [], "torch/types.h"),
        ('/* a\nb */ #include "ATen/ATen.h"', [], "ATen/ATen.h"),
        ('#include "a.h"', [], "torch/types.h"),
        ('#include "a.h"', ["-DA_H"], None),
        ("#if 0\n#include <torch/types.h>\n#endif", [], None),
        ("#define NDEBUG\n#include <torch/types.h>", [], None),
        ("#include <tutorial_ops/borrowed_threads.h>\n#include <ATen/ATen.h>", [], None),
        ("#include <torch/csrc/Exceptions.h>", [], None),
    ],
)
def test_only_what_comes_before_the_users_code_is_precompiled(text, flags, chosen):
    header = precompiled.header_for(text, {"a.h": GUARDED}, ["c++", *flags], "", None)
    assert (header and header._names[0]) == chosen
