# The shipped table `monte_carlo`. Messages are long enough for their time on the wire to dominate.
space:
  link_mbit: [25, 50, 100]
  processors: [2, 3, 4, 6, 8]
  trials: [1000, 1500, 2000, 3000, 4000, 6000, 8000]
  variates: [16, 32, 64, 128, 256, 512]
  strikes: [1000, 1500, 2000, 3000, 4000, 6000]
sample: 300
probes:
  cpu_speed: {command: "{python} {workloads}/probe.py cpu_speed"}
  bandwidth: {command: "{python} {workloads}/probe.py bandwidth", processors: 2, per: [link_mbit]}
