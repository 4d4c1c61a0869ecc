# The shipped table `datta`, at launcher.link_mbit=200: what two cores can measure in about four minutes.
space:
  two_way: [0, 1]
  nodes: [2, 4, 6]
  ppn: [1, 2, 4]
  threads: [1, 2, 4]
  message_bytes: {from: 128, to: 67108864, factor: 2}
constraints:
  - ppn * threads <= 4            # the cores that an emulated node stands for
  - nodes * ppn <= 8
  - nodes * (1 + two_way) <= 8    # two cores keep four links busy, and no more
  # Every size on two nodes of one process, and every second size elsewhere.
  - nodes * ppn == 2 or log2(message_bytes) % 2 == 1
  # Beyond 4 MiB a node, only one thread on each of two nodes.
  - nodes * ppn * threads == 2 or ppn * threads * message_bytes <= 2 ** 22
