"""Disks that refuse to be written, whether or not the tests run as root."""

import contextlib
import os
import resource
import sys

# Put before a command. Root ignores a file's permissions unless it gives up these capabilities.
_DROPPED = "-dac_override,-dac_read_search"
BOUND_BY_PERMISSIONS = (
    ["setpriv", f"--bounding-set={_DROPPED}", f"--inh-caps={_DROPPED}"] if os.geteuid() == 0 else []
)


@contextlib.contextmanager
def room_for(size):
    """No file can grow beyond `size` bytes, here or in a child: a disk that fills in mid-write.

    Use it with `capsys`, since pytest otherwise captures into a file.
    """
    limits, caching = resource.getrlimit(resource.RLIMIT_FSIZE), sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # Python would keep half a .pyc
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        sys.dont_write_bytecode = caching
