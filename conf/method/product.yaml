# Datta's Eq. 2, fitted directly.
name: product
