# Yavuz's network for computation time.
name: comp
target: comp_time
# The paper's inputs. A table that lacks any of them gives its own instead.
inputs: [processors, cpu_speed, trials, variates, strikes, int_ops, float_ops]
