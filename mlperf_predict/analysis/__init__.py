"""Questions asked of a model. Returns data and prints nothing."""
