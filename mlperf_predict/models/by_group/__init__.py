"""A model for each value of one column, such as each region of a profile, all fitted in one batch."""
