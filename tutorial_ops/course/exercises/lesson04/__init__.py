"""04: Stability in float16."""
