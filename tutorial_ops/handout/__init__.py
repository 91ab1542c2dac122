"""Get the course onto a machine: the commands `notebooks` and `doctor`."""
