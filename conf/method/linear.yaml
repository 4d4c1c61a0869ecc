# Least squares on the inputs. With model=network, Datta's Eq. 4.
name: linear
