"""A read-only home, a full disk, and paths with spaces and letters beyond ASCII."""

import errno
import os
import shutil
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import pytest

from tests.support.disks import BOUND_BY_PERMISSIONS, room_for
from tools.lessons import ROOT
from tutorial_ops import load_inline
from tutorial_ops.toolchain import BuildError
from tutorial_ops.toolchain.cache import cached

A_SITTING = """
import sys
import tutorial_ops as ops
from tutorial_ops.__main__ import main
from tutorial_ops.course import check, progress, setup

print("notebooks:", main(["notebooks", "~/lessons"]), flush=True)
print("build:", main(["doctor", "--build", "gelu"]), flush=True)
setup()
print(check("softsign", lambda x: x / (1 + x.abs())), progress().solved)
print(ops.load_inline("answer", "int answer;", is_python_module=False, no_implicit_headers=True))
"""


def test_with_a_read_only_home_the_lessons_work_and_each_loss_is_named(tmp_path):
    (home := tmp_path / "Zoë Müller").mkdir(mode=0o555)
    (scratch := tmp_path / "scratch für 2").mkdir()
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "TUTORIAL_OPS_"))}
    done = subprocess.run(
        [*BOUND_BY_PERMISSIONS, sys.executable, "-c", A_SITTING],
        env=inherited | {"HOME": str(home), "TMPDIR": str(scratch), "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    for printed in ("notebooks: 1", "! cache", "! progress", "build: 1", "✓ softsign: passed"):
        assert printed in done.stdout
    assert "('softsign',)" in done.stdout
    assert done.stdout.splitlines()[-1].startswith(str(scratch))
    for warned in (
        f"{home}/lessons cannot be written (Permission denied)",
        "Nothing was built.",
        "Your progress could not be saved",
        "builds last only as long as this process",
    ):
        assert warned in done.stderr
    assert not list(home.iterdir())


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TUTORIAL_OPS_CACHE", str(tmp_path / "a cäche"))
    return tmp_path / "a cäche"


def build(source="char large[100000] = {1};"):
    return load_inline("large", source, is_python_module=False, no_implicit_headers=True)


@pytest.mark.parametrize("size", [10, 50_000], ids=["for the source", "for the compiler"])
def test_a_full_disk_is_not_blamed_on_the_source_and_leaves_no_entry(cache, capsys, size):
    with (
        room_for(size),
        pytest.raises(BuildError, match=r"no room in .*a cäche.*TUTORIAL_OPS_CACHE"),
    ):
        build()
    assert not [path for path in cache.iterdir() if path.suffix != ".lock"]
    assert os.path.exists(build())


def test_a_compiler_that_had_no_room_even_to_complain(cache, monkeypatch):
    def attempt():
        cached("thing", "key", lambda folder: folder.run(["false"]), what="it", sources={})

    with pytest.raises(BuildError, match="The compiler ended with 1"):
        attempt()
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=4096))
    with pytest.raises(BuildError, match="no room"):
        attempt()
    with pytest.raises(BuildError, match="line 1: error"):
        build("a mistake")


def test_with_nowhere_at_all_to_build(cache, monkeypatch):
    def nowhere():
        raise FileNotFoundError(errno.ENOENT, "No usable temporary directory found")

    cache.touch()
    monkeypatch.setattr(tempfile, "gettempdir", nowhere)
    with pytest.warns(UserWarning), pytest.raises(BuildError, match="Nothing can be built"):
        build()
