"""Measure what Yavuz's paper read from data sheets, and print it as a JSON line.

python probe.py cpu_speed                 millions of operations a second on one core
mpiexec -n 2 python probe.py bandwidth    Mbit/s between the first rank and the last
"""

import argparse
import json
import statistics
import time

import numpy as np

SAMPLES = 7


def cpu_speed() -> float:
    """Multiplications and additions on doubles that stay in the cache."""
    values, passes = np.ones(2**13), 2000
    seconds = []
    for _ in range(SAMPLES):
        start = time.thread_time()
        for _ in range(passes):
            values *= 0.5
            values += 1.0
        seconds.append(time.thread_time() - start)
    return 2 * passes * len(values) / statistics.median(seconds) / 1e6


def bandwidth() -> float | None:
    """Ping-pong, with a message long enough to hide latency. Only the first rank has the result."""
    from mpi4py.MPI import COMM_WORLD as world

    last = world.size - 1
    if last == 0:
        raise SystemExit("The bandwidth probe needs two ranks: start it with mpiexec -n 2.")

    def one_way_seconds(message: bytearray) -> float:
        start = time.perf_counter()
        if world.rank == 0:
            world.Send(message, dest=last)
            world.Recv(message, source=last)
        elif world.rank == last:
            world.Recv(message, source=0)
            world.Send(message, dest=0)
        return world.bcast((time.perf_counter() - start) / 2)

    message = bytearray(2**16)
    one_way_seconds(message)  # opens the connection
    while len(message) < 2**24 and one_way_seconds(message) < 0.04:
        message *= 2
    seconds = statistics.median(one_way_seconds(message) for _ in range(SAMPLES))
    return 8 * len(message) / seconds / 1e6 if world.rank == 0 else None


def main() -> None:
    probes = {"cpu_speed": cpu_speed, "bandwidth": bandwidth}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=probes)
    name = parser.parse_args().name
    if value := probes[name]():
        print(json.dumps({name: float(f"{value:.4g}")}))


if __name__ == "__main__":
    main()
