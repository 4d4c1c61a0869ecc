"""Levenberg-Marquardt. Knows nothing of run times."""
