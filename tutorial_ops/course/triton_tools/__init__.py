"""Triton for the lessons. Importing this package does not import Triton: see `mode`."""
