# Sun Ultra 1, from Table 1 of Yavuz's paper. Every figure but the clock is our assumption.
clock_mhz: 143
operations_per_cycle: 1.0   # sustained; it has four integer and three floating-point units
message_cycles: 40000       # that MPICH and TCP take for a message, at both ends together
wire_latency_us: 50         # from host to host, through one switch
payload_share: 0.949        # 1460 bytes of data in an Ethernet frame that occupies 1538
