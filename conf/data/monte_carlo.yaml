# The Monte Carlo option pricer, run with real MPI.
path: ${shipped:monte_carlo}
