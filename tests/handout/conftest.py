import pytest

from tutorial_ops.__main__ import main


@pytest.fixture
def command(capsys):
    """Run `python -m tutorial_ops` in this process. Returns the status and all that it printed."""

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        return status, "".join(capsys.readouterr())

    return run
