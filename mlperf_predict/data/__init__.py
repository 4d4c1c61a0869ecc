"""Files in, one measurement table out."""
