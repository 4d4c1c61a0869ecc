# The shipped table `monte_carlo`. Messages are long enough for their time on the wire to dominate.
space:
  link_mbit: [15, 30, 60]
  processors: [2, 3, 4, 6, 8]
  trials: [500, 750, 1000, 1500, 2000, 3000, 5000]
  variates: [128, 256, 512, 1024, 2048]
  strikes: [1000, 1500, 2000, 3000, 4000]
sample: 300
probes:
  cpu_speed: {command: "{python} {workloads}/probe.py cpu_speed"}
  bandwidth: {command: "{python} {workloads}/probe.py bandwidth", processors: 2, per: [link_mbit]}
