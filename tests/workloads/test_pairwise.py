import json

import pytest

from mlperf_predict.resources import WORKLOADS

PROGRAM = WORKLOADS / "pairwise.py"


@pytest.mark.parametrize(
    ("hosts", "nodes", "pairs"),
    [
        ("aabb", 2, [(0, 2), (1, 3)]),
        ("abab", 2, [(0, 1), (2, 3)]),
        ("abcdabcd", 4, [(0, 1), (4, 5), (2, 3), (6, 7)]),
        ("aaaa", 2, [(0, 2), (1, 3)]),
        ("aaaa", 4, [(0, 1), (2, 3)]),
    ],
)
def test_ranks_are_paired_by_host(pairwise, hosts, nodes, pairs):
    assert pairwise.pair_ranks(hosts, nodes) == pairs


@pytest.mark.parametrize(
    ("hosts", "nodes", "cause"),
    [("abc", 3, "in pairs"), ("aaa", 2, "in pairs"), ("aaab", 2, "3 on a, 1 on b"), ("aabb", 4, "4 hosts")],
)
def test_a_layout_without_pairs_is_refused(pairwise, hosts, nodes, cause):
    with pytest.raises(pairwise.CannotRun, match=cause):
        pairwise.pair_ranks(hosts, nodes)


def test_hosts_on_one_machine_share_its_memory(pairwise):
    pairwise.check_memory([pairwise.Place("a", "one", 100), pairwise.Place("b", "two", 100)], 60)
    with pytest.raises(pairwise.CannotRun):
        pairwise.check_memory([pairwise.Place("a", "one", 100), pairwise.Place("b", "one", 100)], 60)


def test_messages_beyond_the_memory_are_refused_before_they_are_made(mpi):
    outcome = mpi(2, PROGRAM, "--message-bytes", 2**50)
    assert outcome.failure
    assert outcome.stderr.count("GiB of memory") == 1
    assert "Traceback" not in outcome.stderr


@pytest.mark.parametrize("two_way", [0, 1])
def test_each_thread_sends_its_own_message(mpi, script, two_way):
    program = f"""
import json, sys, threading
from argparse import Namespace
from mpi4py import MPI
sys.path.insert(0, {str(WORKLOADS)!r})
from pairwise import measure
sent, threads = [], set()

class Recording(MPI.Intracomm):
    def Isend(self, message, dest, tag):
        sent.append([dest, tag, len(message)])
        threads.add(threading.get_ident())
        return super().Isend(message, dest, tag)

world = Recording(MPI.COMM_WORLD)
measure(world, Namespace(nodes=2, threads=3, message_bytes=500, two_way={two_way}, warmup=0, repetitions=1))
if every := world.gather([sorted(sent), len(threads)]):
    print(json.dumps(every))
"""
    ranks = json.loads(mpi(4, script(program)).stdout)
    for rank, (sent, threads) in enumerate(ranks):
        sends = rank < 2 or two_way
        assert sent == [[(rank + 2) % 4, tag, 500] for tag in range(3) if sends]
        assert threads == (3 if sends else 0)


def test_collect_keeps_ten_repetitions_of_each_point(collect):
    table = collect("workload=pairwise", "space.message_bytes=[128]", "space.ppn=[1]", "space.two_way=[1]")
    assert table.groupby("threads").size().to_dict() == {1: 10, 2: 10}
