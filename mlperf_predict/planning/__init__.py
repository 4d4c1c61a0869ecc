"""What to ask a scheduler for, and what to measure next."""
