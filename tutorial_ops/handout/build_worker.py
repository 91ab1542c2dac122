"""Run cells as a notebook's kernel would, without Jupyter:  python -P build_worker.py JOB LOG

JOB holds `sys.path` and the cells. LOG gets a line as each begins, and another if it fails.
"""

import json
import linecache
import signal
import sys
from pathlib import Path
from types import ModuleType


def main(job: str, log: str) -> None:
    sys.path[:], cells = json.loads(Path(job).read_bytes())
    # Lesson 03 interrupts itself, which does nothing if a shell's `&` has left SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    notebook = sys.modules["__main__"] = ModuleType("__main__")
    with open(log, "w", buffering=1) as events:
        for number, (label, code) in enumerate(cells):
            print(json.dumps([label, None]), file=events)
            name = str(Path(job).with_name(f"cell{number}.py"))
            # Where IPython keeps a cell, and so where Triton looks for a kernel's source.
            linecache.cache[name] = (len(code), None, f"{code}\n".splitlines(True), name)
            try:
                exec(compile(code, name, "exec"), vars(notebook))
            except Exception as error:
                print(json.dumps([label, f"{type(error).__name__}: {error}"]), file=events)


if __name__ == "__main__":
    main(*sys.argv[1:])
