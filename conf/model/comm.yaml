# Yavuz's network for communication time.
name: comm
target: comm_time
# The paper's inputs. A table that lacks any of them gives its own instead.
inputs: [processors, cpu_speed, trials, variates, strikes, mpi_calls, bandwidth]
