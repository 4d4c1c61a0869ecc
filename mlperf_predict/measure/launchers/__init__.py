"""The places where a program can run."""
