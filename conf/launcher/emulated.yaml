# Real MPI over rate-limited links in a private network on this machine. Needs Linux, not root.
# All ranks share one link, unless the study has an axis `nodes`: then each node has its own, to a switch.
name: emulated
link_mbit: 100   # the rate of a link, unless the study has an axis link_mbit
mpiexec: null    # null: the first installed one that suits the program
