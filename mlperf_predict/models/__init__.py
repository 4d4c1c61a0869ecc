"""The learners, their intervals and the saved format."""
