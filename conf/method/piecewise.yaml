# Datta's section 4.3: latency and bandwidth, with threads and processes folded in.
name: piecewise
