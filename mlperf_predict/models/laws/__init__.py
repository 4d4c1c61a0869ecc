"""Short laws: the engine that fits them, the law of a table, and a model for each group of a table."""
