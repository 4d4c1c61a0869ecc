# Debian's LAMMPS, unmodified, on emulated links: docs/profiling.md goes through it.
command: lmp -in {workloads}/lammps/in.argon -var cells {cells} -log none
profile: mpi
space:
  processors: [1, 2, 4]
  cells: [6, 8, 10, 12]
  link_mbit: [200, 300, 500]
warmup: 0
repetitions: 3
