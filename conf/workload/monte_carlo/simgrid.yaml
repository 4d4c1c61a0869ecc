# The shipped table `yavuz`: the paper's clusters and processor counts.
space:
  cluster: [ultra1, sparcstation5, ultra10_300, ultra10_333]
  link_mbit: [10, 100]
  processors: [2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256]
  trials: [10000, 20000, 50000, 100000, 200000, 500000, 1000000]
  variates: [8, 16, 32, 64, 128, 256]
  strikes: [10, 20, 50, 100, 200, 500, 1000]
sample: 300
probes:
  cpu_speed: {command: data-sheet, per: [cluster]}
  bandwidth: {command: data-sheet, per: [link_mbit]}
units: {cpu_speed: MHz, bandwidth: Mbit/s}
