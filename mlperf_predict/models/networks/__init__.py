"""What the batched optimiser needs of a network."""
