"""`python -m tutorial_ops COMMAND`."""

import argparse
import io
import sys
from collections.abc import Sequence

from tutorial_ops.bench import command as bench
from tutorial_ops.handout import doctor, notebooks
from tutorial_ops.handout.material import Problem
from tutorial_ops.starter import command as new

# Each is a module with a docstring, `add_arguments(parser)` and `run(options, parser) -> status`.
COMMANDS = {"notebooks": notebooks, "doctor": doctor, "bench": bench, "new": new}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status. Bad options exit with status 2."""
    parser = argparse.ArgumentParser(prog="python -m tutorial_ops")
    subparsers = parser.add_subparsers(dest="command", required=True, title="commands")
    for name, command in COMMANDS.items():
        summary = command.__doc__
        command.add_arguments(subparsers.add_parser(name, help=summary, description=summary))
    options = parser.parse_args(arguments)
    try:
        return COMMANDS[options.command].run(options, subparsers.choices[options.command])
    except Problem as problem:
        print(problem, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nInterrupted. What was finished is kept.", file=sys.stderr)
        return 130


if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path may not fit the terminal
    sys.exit(main())
