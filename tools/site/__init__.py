"""The site and the slides, made from the stored lessons, the docs and the docstrings."""
