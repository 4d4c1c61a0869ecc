"""A reader a format. Each module has `recognises(source)` and `read(source, settings)`."""
