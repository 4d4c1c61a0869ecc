"""Methods from the literature, as published, and the plain baselines."""
