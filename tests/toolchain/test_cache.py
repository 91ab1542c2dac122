import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import filelock
import pytest
import torch

from tests.support.cuda_builds import ROOT
from tutorial_ops import load_kernels
from tutorial_ops.toolchain import cache, workspace
from tutorial_ops.toolchain.cache import OUTPUT, cached

pytestmark = pytest.mark.usefixtures("empty_cache")


class Builder:
    def __init__(self):
        self.builds = 0

    def __call__(self, key="key", script="true", **options):
        def build(folder):
            self.builds += 1
            folder.run(["sh", "-c", f"{script}; echo library > {OUTPUT}"])
            return {"answer": 42}

        return cached("thing", key, build, what="the thing", sources={}, **options)


@pytest.fixture
def build():
    return Builder()


def test_a_hit_is_silent_and_builds_nothing(build, capsys):
    first = build()
    started, finished = capsys.readouterr().out.splitlines()
    assert started == "~ Building the thing..."
    assert finished.startswith("~ Built the thing in")
    assert build() == first
    assert (build.builds, first.details, capsys.readouterr().out) == (1, {"answer": 42}, "")


def test_a_quick_build_can_be_silent_and_a_long_one_shows_life(build, capsys, monkeypatch):
    build(quiet_for=1000)
    assert capsys.readouterr().out == ""
    monkeypatch.setattr(workspace, "_SECONDS_BETWEEN_NOTES", 0.05)
    build("other", "sleep 0.5")
    assert "~ Still building the thing" in capsys.readouterr().out


def test_the_key_and_torch_and_the_environment_tell_entries_apart(build, monkeypatch):
    build()
    build("other")
    monkeypatch.setattr(torch, "__version__", "9.9")
    build()
    monkeypatch.setenv("CPATH", "somewhere")
    build()
    assert build.builds == 4


def test_the_default_place(monkeypatch, tmp_path):
    monkeypatch.delenv("TUTORIAL_OPS_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.cache_directory() == tmp_path / "tutorial_ops"


@pytest.mark.parametrize(
    "damage",
    [
        lambda library: library.write_bytes(b"lib"),
        lambda library: library.unlink(),
        lambda library: library.with_name("manifest.json").write_bytes(b"\xff{"),
        lambda library: library.with_name("manifest.json").write_text("[]"),
        lambda library: library.with_name("manifest.json").unlink(),
    ],
)
def test_a_damaged_entry_is_rebuilt(build, damage):
    damage(build().path)
    assert build().path.read_text() == "library\n"
    assert build.builds == 2


def test_an_unwritable_cache_costs_a_warning(build, empty_cache):
    empty_cache.write_text("a file, where a folder should be")
    with pytest.warns(UserWarning, match="TUTORIAL_OPS_CACHE"):
        entry = build()
    assert build() == entry
    assert build.builds == 1


def test_an_edited_header_or_another_compiler_rebuilds(tmp_path, monkeypatch):
    header = tmp_path / "my header #1.h"
    source = f'#include "{header}"\n__global__ void k(int* x) {{ *x = VALUE; }}'

    def result():
        load_kernels(source).k[1, 1](x := torch.zeros(1, dtype=torch.int32))
        return x.item()

    header.write_text("#define VALUE 1\n")
    assert result() == 1
    header.write_text("#ifndef VALUE\n#define VALUE 2\n#endif\n")
    assert result() == 2
    monkeypatch.setenv("CXX", f"{os.environ.get('CXX', 'c++')} -DVALUE=3")
    assert result() == 3


# A build whose "compiler" has a child of its own, and waits until it is told to finish.
SLOW_BUILD = """
import signal, sys
from tutorial_ops.toolchain.cache import OUTPUT, cached
signal.signal(signal.SIGINT, signal.default_int_handler)
script = f'''echo half > {OUTPUT}
(while [ -d "$0" ] && [ ! -e "$0/go" ]; do sleep 0.05; done) & echo $! >> "$0/pids"
wait; echo library > {OUTPUT}'''
build = lambda folder: folder.run(["sh", "-c", script, sys.argv[1]])
print(cached("thing", "key", build, what="the thing", sources={}).path)
"""


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def start(tmp_path):
    processes, pids = [], tmp_path / "pids"

    def start():
        command = [sys.executable, "-c", SLOW_BUILD, tmp_path]
        processes.append(subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True))
        wait_until(lambda: pids.exists() and pids.read_text())
        return processes[-1]

    yield start
    (tmp_path / "go").touch()
    for process in processes:
        process.kill()
        process.wait()
        process.stdout.close()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_an_interrupt_stops_the_compilers_and_leaves_nothing(start, tmp_path, empty_cache):
    process, pid = start(), int((tmp_path / "pids").read_text())
    assert is_running(pid)
    process.send_signal(signal.SIGINT)
    assert process.wait() != 0
    wait_until(lambda: not is_running(pid))
    assert not [path for path in empty_cache.iterdir() if path.suffix != ".lock"]


def test_an_interrupted_process_does_not_keep_the_lock(empty_cache):
    def interrupted(folder):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as traceback_that_a_notebook_keeps:
        cached("thing", "key", interrupted, what="the thing", sources={})
    with filelock.FileLock(empty_cache / f"{cache._folder_name('thing', 'key')}.lock", timeout=0):
        assert traceback_that_a_notebook_keeps.traceback


def test_a_killed_process_leaves_no_compiler_and_no_folder(start, tmp_path, empty_cache):
    process, pid = start(), int((tmp_path / "pids").read_text())
    assert list(empty_cache.glob("*.building-*"))
    process.kill()
    wait_until(lambda: not is_running(pid) and not list(empty_cache.glob("*.building-*")))


KILLED_AS_IT_STARTS_ONE = """
import os, runpy, subprocess

def die(process):
    print(process.pid, flush=True)
    os.kill(os.getpid(), 9)

keeper = runpy.run_path("tutorial_ops/isolation/keeper.py")["Keeper"]()
keeper.adopt = die
keeper.start(["sleep", "150"], stdout=subprocess.DEVNULL)
"""


def test_nor_does_one_that_is_killed_just_as_it_starts_a_compiler():
    command = [sys.executable, "-c", KILLED_AS_IT_STARTS_ONE]
    pid = int(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE).stdout)
    wait_until(lambda: not is_running(pid))


def test_what_a_power_cut_left_is_cleared_away(build, empty_cache):
    (empty_cache / f"{cache._folder_name('thing', 'key')}.building-x").mkdir(parents=True)
    assert build().path.read_text() == "library\n"
    assert not list(empty_cache.glob("*.building-*"))


def test_a_header_that_is_saved_during_a_build_makes_it_out_of_date(build, tmp_path):
    (header := tmp_path / "mine.h").write_text("old")
    build(script=f"sleep 0.05; echo new > {header}", inputs=[header])
    build(inputs=[header])
    build(inputs=[header])
    assert build.builds == 2


def test_two_processes_build_once(start, tmp_path):
    first, second = start(), start()
    assert "Waiting for another process" in second.stdout.readline()
    (tmp_path / "go").touch()
    paths = {process.stdout.read().splitlines()[-1] for process in (first, second)}
    assert [Path(path).read_text() for path in paths] == ["library\n"]
    assert len((tmp_path / "pids").read_text().split()) == 1
