# Datta's network benchmark, small enough for a laptop. The files in pairwise/ replace keys for one launcher.
command: >-
  {python} {workloads}/pairwise.py --two-way {two_way} --nodes {nodes} --threads {threads}
  --message-bytes {message_bytes}
space:
  two_way: [0, 1]
  nodes: [2]
  ppn: [1, 2]
  threads: [1, 2]
  message_bytes: {from: 128, to: 67108864, factor: 2}
constraints:
  - ppn * threads <= 2   # the cores of a node
derived:
  processors: nodes * ppn
# The program warms up and repeats ten times by itself.
warmup: 0
repetitions: 1
timeout: 600
