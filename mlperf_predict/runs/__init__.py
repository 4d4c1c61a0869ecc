"""A trained model with its measurements: making it, keeping it, scoring it and asking it."""
