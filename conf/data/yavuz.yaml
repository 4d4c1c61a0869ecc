# The Monte Carlo option pricer on Yavuz's three Sun clusters, simulated with SimGrid.
path: ${shipped:yavuz}
