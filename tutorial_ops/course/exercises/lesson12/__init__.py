"""12: the capstone."""
