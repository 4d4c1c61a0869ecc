# This machine. MPI jobs go through mpiexec, of MPICH or Open MPI.
name: local
mpiexec: null      # null: the first installed one that suits the program
hostfile: null     # in your mpiexec's own format
arguments: ""      # more words for mpiexec
check_world: true  # try mpiexec first, and refuse one that starts separate worlds of one rank
