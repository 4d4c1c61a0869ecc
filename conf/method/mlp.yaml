# Yavuz's network, as published.
name: mlp
options:
  hidden: null # units, or a list to choose among on the validation rows; by default 3, 6, 10 or 15
