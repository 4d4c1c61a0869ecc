# Yavuz's network, as published.
name: mlp
