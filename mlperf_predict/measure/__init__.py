"""Which points to run, where to run them, and a campaign that can resume."""
