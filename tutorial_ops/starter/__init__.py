"""The project that `python -m tutorial_ops new` writes.

Its files are in `template/`. Each ends in `.in`, so that no tool takes it for our own source, and
has `@NAME@` where the project's name goes.
"""
