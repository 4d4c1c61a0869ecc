# Datta's pairwise benchmark, run with real MPI over emulated links.
path: ${shipped:datta}
