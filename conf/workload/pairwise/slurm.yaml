# The paper's own ranges.
space:
  two_way: [0, 1]
  nodes: [2, 4, 6, 8]
  ppn: [1, 2, 4, 8, 16]
  threads: [1, 2, 4, 8, 16]
  message_bytes: {from: 128, to: 67108864, factor: 2}
constraints:
  - ppn * threads <= 16   # the cores of a node
