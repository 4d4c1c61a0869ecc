# Least squares in logarithms: a power law. With model=network, Datta's Eq. 5.
name: log
