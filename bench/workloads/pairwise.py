"""Datta's benchmark: nodes in pairs, each thread of each process with one message for its opposite number.

    mpiexec -n 8 python pairwise.py --nodes 4 --threads 2 --message-bytes 65536 --two-way 1

Prints a JSON line for each repetition, timed from just before the first send until the last receive ends.
On one host, consecutive blocks of ranks stand in for the nodes.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

WARMUP_BYTES = 2**20  # opens the connections and their windows; a longer message would only cost time


class CannotRun(Exception):
    """Every rank raises this alike. The message names the cause and the remedy."""


@dataclass(frozen=True)
class Place:
    """Where a rank runs."""

    host: str
    machine: str  # emulated nodes are hosts of their own, but share one machine's memory and clock
    free_bytes: int

    @classmethod
    def here(cls) -> Place:
        host = os.uname().nodename
        try:
            machine = Path("/proc/sys/kernel/random/boot_id").read_text()
            free_kib = re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[0]
        except (OSError, IndexError):
            return cls(host, host, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        return cls(host, machine, 1024 * int(free_kib))


def pair_ranks(hosts: Sequence[str], nodes: int) -> list[tuple[int, int]]:
    """The ranks of the first, third ... node, each with its partner on the next one."""
    by_host: dict[str, list[int]] = {}
    for rank, host in enumerate(hosts):
        by_host.setdefault(host, []).append(rank)
    groups, ppn = list(by_host.values()), len(hosts) // nodes
    if nodes % 2 or len(hosts) % nodes:
        raise CannotRun(
            f"{len(hosts)} ranks cannot fill {nodes} nodes in pairs. Use an even number of full nodes."
        )
    if len(groups) == 1:
        groups = [groups[0][node * ppn : (node + 1) * ppn] for node in range(nodes)]
    if [len(group) for group in groups] != [ppn] * nodes:
        placed = ", ".join(f"{len(ranks)} on {host}" for host, ranks in by_host.items())
        raise CannotRun(f"Expected {ppn} ranks on each of {nodes} hosts, not {placed}. Set the ranks a host.")
    return [pair for node in range(0, nodes, 2) for pair in zip(groups[node], groups[node + 1], strict=True)]


def check_memory(places: Sequence[Place], bytes_a_rank: int) -> None:
    ranks_on = Counter(place.machine for place in places)
    for place in places:
        if (needed := ranks_on[place.machine] * bytes_a_rank) > place.free_bytes:
            raise CannotRun(
                f"The messages need {needed / 2**30:.1f} GiB of memory on {place.host}, which has "
                f"{place.free_bytes / 2**30:.1f} GiB free. Use smaller messages, or fewer ranks or threads."
            )


class Channel:
    """One thread's line to its opposite number. An empty buffer means no message in that direction."""

    def __init__(self, world: Intracomm, partner: int, tag: int, sends: int, receives: int) -> None:
        self._world, self._partner, self._tag = world, partner, tag
        # Filled, so that no page is first touched while the clock runs.
        self._outgoing = memoryview(bytearray(b"\1") * sends)
        self._incoming = memoryview(bytearray(b"\1") * receives)

    def exchange(self, size: int) -> tuple[float, float]:
        """When this thread began, and when it was done."""
        requests = []
        start = time.monotonic()
        if self._incoming:
            requests.append(self._world.Irecv(self._incoming[:size], self._partner, self._tag))
        if self._outgoing:
            requests.append(self._world.Isend(self._outgoing[:size], self._partner, self._tag))
        for request in requests:
            request.Wait()
        return start, time.monotonic()


def time_exchange(world: Intracomm, channels: Sequence[Channel], size: int, one_clock: bool) -> float:
    origin = 0.0

    def meet_other_ranks() -> None:
        nonlocal origin
        world.Barrier()
        # The clocks of separate machines disagree, so there each counts from the end of the barrier.
        origin = 0.0 if one_clock else time.monotonic()

    def exchange(channel: Channel) -> tuple[float, float]:
        ready.wait()
        return channel.exchange(size)

    ready = threading.Barrier(len(channels), action=meet_other_ranks)
    with ThreadPoolExecutor(len(channels)) as pool:
        others = pool.map(exchange, channels[1:])
        own = [exchange(channels[0]), *others]
    ranks = world.allgather([(start - origin, end - origin) for start, end in own])
    starts, ends = zip(*(span for spans in ranks for span in spans), strict=True)
    return max(ends) - min(starts)


def measure(world: Intracomm, arguments: argparse.Namespace) -> list[float]:
    size, threads = arguments.message_bytes, arguments.threads
    places = world.allgather(Place.here())
    pairs = pair_ranks([place.host for place in places], arguments.nodes)
    check_memory(places, threads * size * (1 + arguments.two_way))
    first, second = next(pair for pair in pairs if world.rank in pair)
    back = size * arguments.two_way
    partner, sends, receives = (second, size, back) if world.rank == first else (first, back, size)
    channels = [Channel(world, partner, thread, sends, receives) for thread in range(threads)]
    one_clock = len({place.machine for place in places}) == 1
    for _ in range(arguments.warmup):
        time_exchange(world, channels, min(size, WARMUP_BYTES), one_clock)
    return [time_exchange(world, channels, size, one_clock) for _ in range(arguments.repetitions)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--two-way", type=int, choices=(0, 1), default=0, help="whether both nodes send")
    parser.add_argument("--nodes", type=int, default=2, help="an even number; the ranks fill them equally")
    parser.add_argument("--threads", type=int, default=1, help="of each process")
    parser.add_argument("--message-bytes", type=int, default=2**16, help="of each thread's message")
    parser.add_argument("--warmup", type=int, default=1, help="exchanges before the timed ones")
    parser.add_argument("--repetitions", type=int, default=10, help="timed exchanges")
    arguments = parser.parse_args()
    for name, bound in {"nodes": 2, "threads": 1, "message_bytes": 1, "warmup": 0, "repetitions": 1}.items():
        if getattr(arguments, name) < bound:
            parser.error(f"--{name.replace('_', '-')} must be at least {bound}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    from mpi4py import MPI  # importing starts MPI, and asks for MPI_THREAD_MULTIPLE

    world = MPI.COMM_WORLD
    try:
        if arguments.threads > 1 and MPI.Query_thread() < MPI.THREAD_MULTIPLE:
            raise CannotRun("This MPI library lacks MPI_THREAD_MULTIPLE. Use another, or --threads 1.")
        times = measure(world, arguments)
    except CannotRun as reason:
        if world.rank == 0:
            print(reason, file=sys.stderr, flush=True)
        world.Barrier()  # mpiexec may end every rank once one has failed
        sys.exit(1)
    if world.rank == 0:
        for seconds in times:
            print(json.dumps({"time": seconds, "ranks": world.size}))


if __name__ == "__main__":
    main()
