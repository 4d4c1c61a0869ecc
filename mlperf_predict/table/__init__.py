"""The one table of measurements, and what can be said of it without a model."""
