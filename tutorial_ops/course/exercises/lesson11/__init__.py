"""11: Triton."""
