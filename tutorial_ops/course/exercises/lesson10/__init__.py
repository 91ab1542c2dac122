"""10: registering an operator with torch.library."""
