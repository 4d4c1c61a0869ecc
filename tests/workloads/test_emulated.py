import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import pytest
import yaml

from mlperf_predict.errors import UserError
from mlperf_predict.measure.job import Job
from mlperf_predict.measure.launchers.launcher import make_launcher
from mlperf_predict.measure.timing import json_records
from mlperf_predict.table.provenance import Provenance


def run(argv, point, ranks=None):
    return next(make_launcher("emulated").run([Job("test", argv, point, ranks, timeout=60)]))


def processes_with(word):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += [path] * (word.encode() in path.read_bytes())
    return found


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


# A busy machine can only make a run slower, so these tests bound times from below.
def test_no_message_outruns_the_shared_link(namespaces, collect, tmp_path):
    space = ["space.link_mbit=[20]", "space.processors=[3]", "space.strikes=[4000]", "space.trials=[100]"]
    table = collect("workload=monte_carlo", "launcher=emulated", "sample=1", *space)
    assert table["comm_time"].min() > 6 * 4000 * 64 / 20e6
    assert 2 < table["bandwidth"][0] < 20
    assert Provenance.beside(tmp_path / "runs.csv").kind == "emulated"


def test_the_ranks_of_a_node_share_its_link(namespaces, collect):
    space = ["space.nodes=[2]", "space.ppn=[2]", "space.threads=[1]", "space.message_bytes=[131072]"]
    table = collect("workload=pairwise", "launcher=emulated", "launcher.link_mbit=80", *space)
    assert set(table["two_way"]) == {0, 1}
    assert table["time"].min() > 2 * 131072 * 8 / 80e6


def test_each_node_is_a_host_that_sees_only_its_own_interfaces(namespaces):
    program = (
        "import json, socket; from mpi4py import MPI; "
        "seen = [socket.gethostname(), *(name for _, name in socket.if_nameindex())]; "
        "every = MPI.COMM_WORLD.gather(seen); every and print(json.dumps({'seen': every}))"
    )
    before = socket.gethostname(), socket.if_nameindex()
    seen = next(json_records(run([sys.executable, "-c", program], {"nodes": 3}, ranks=4).stdout))["seen"]
    assert [host for host, *_ in seen] == ["node0", "node0", "node1", "node2"]
    assert all({"lo", "eth0"} <= set(names) and "switch" not in names for _, *names in seen)
    assert (socket.gethostname(), socket.if_nameindex()) == before


def test_arguments_reach_the_program_as_they_are(namespaces):
    assert run(["echo", "$HOME; a  'b'"], {}).stdout == "$HOME; a  'b'\n"


def test_nothing_outlives_a_collector_that_is_killed(namespaces, tmp_path):
    word, started = uuid4().hex, tmp_path / "started"
    study = tmp_path / "study.yaml"
    study.write_text(
        f"command: [sh, -c, 'touch /dev/shm/{word} started; sleep 100', {word}]\n"
        "space: {processors: [2], nodes: [2]}\n"
    )
    command = "from mlperf_predict.cli.main import main; main()"
    settings = ["collect", f"study={study}", "launcher=emulated", f"out={tmp_path / 'runs.csv'}"]
    with subprocess.Popen([sys.executable, "-c", command, *settings], cwd=tmp_path) as collector:
        try:
            assert eventually(started.exists)
            assert processes_with(word)
        finally:
            collector.kill()
    assert eventually(lambda: not processes_with(word))
    assert not Path("/dev/shm", word).exists()


@pytest.mark.parametrize(
    ("point", "cause"),
    [({"link_mbit": "1; id"}, "link_mbit"), ({"link_mbit": 0}, "link_mbit"), ({"nodes": 3}, "nodes")],
)
def test_an_impossible_network_is_refused(point, cause):
    with pytest.raises(UserError, match=f"{cause} (must be|has a bad value)"):
        make_launcher("emulated").check(Job("test", ["true"], point, 2))


def test_without_the_tools_their_packages_are_named(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match="util-linux, iproute2"):
        run(["true"], {})


def test_a_kernel_that_refuses_namespaces_gets_a_remedy(namespaces, monkeypatch, tmp_path):
    (tmp_path / "unshare").write_text("#!/bin/sh\necho Operation not permitted >&2; exit 1\n")
    (tmp_path / "unshare").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with pytest.raises(UserError, match=r"Operation not permitted.*user namespaces"):
        run(["true"], {})


def test_the_probe_finds_the_links_rate(namespaces, cli):
    result = cli("probe", "launcher=emulated", "launcher.link_mbit=40", "seconds=0.1", "out=slow.yaml")
    assert result.status == 0, result.stderr
    assert 25 < yaml.safe_load(result.stdout)["link_mbit"] < 41
