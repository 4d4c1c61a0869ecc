"""Which column is the target, which are inputs, and which are other results."""
