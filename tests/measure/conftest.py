import csv
import getpass
import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from mlperf_predict.cli.main import main

# Collectors are forked from a process that has imported the package, which saves a second on each.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["mlperf_predict.cli.main", "mlperf_predict.cli.collect"])
COLLECTOR = """
import os, resource, signal, sys
from mlperf_predict.cli.main import main
os.chdir(folder)
os.environ.clear()
os.environ.update(environment)
os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # which `nohup pytest` ignores
signal.signal(signal.SIGINT, signal.default_int_handler)
if largest_file:
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
sys.exit(main(["collect", "study=study.yaml", "out=runs.csv", *settings]))
"""


class Collector:
    """`collect` in a process of its own."""

    def __init__(self, log, **given):
        self.log = log
        log.touch()
        self.process = FORKS.Process(target=exec, args=(COLLECTOR, {"log": log, **given}))
        self.process.start()

    def result(self):
        self.process.join()
        return SimpleNamespace(status=self.process.exitcode, err=self.log.read_text())

    def stop(self, number=signal.SIGKILL):
        if self.process.is_alive():
            os.kill(self.process.pid, number)
        return self.result()


class Bench:
    """An empty folder in which to write a study and collect it, as a user would."""

    def __init__(self, folder, capsys):
        self.folder, self.capsys, self.table = folder, capsys, folder / "runs.csv"
        self.collectors = []

    def study(self, script=None, **keys):
        """`script` becomes ./prog."""
        if script:
            self.program("prog", script)
        (self.folder / "study.yaml").write_text(yaml.safe_dump({"warmup": 0, **keys}, sort_keys=False))

    def program(self, name, script):
        (self.folder / name).write_text(script if script.startswith("#!") else f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def collect(self, *settings):
        status = main(["collect", "study=study.yaml", "out=runs.csv", *settings])
        out, err = self.capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    def start(self, *settings, largest_file=None, **variables):
        log = self.folder.parent / f"collector-{len(self.collectors)}.log"
        given = {"folder": self.folder, "settings": settings, "environment": {**os.environ, **variables}}
        self.collectors.append(Collector(log, largest_file=largest_file, **given))
        return self.collectors[-1]

    def rows(self):
        return list(csv.DictReader(self.lines("runs.csv")))

    def runs(self, *columns):
        return sorted(tuple(row[name] for name in columns) for row in self.rows())

    def lines(self, name):
        return (self.folder / name).read_text().splitlines() if (self.folder / name).exists() else []

    def failures(self):
        return "\n".join(self.lines("runs.csv.failures.log"))

    @staticmethod
    def wait_until(condition):
        deadline = time.monotonic() + 90
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.05)

    @staticmethod
    def alive(pid):
        with suppress(OSError):
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
        return False


@pytest.fixture
def bench(tmp_path, monkeypatch, capsys):
    folder = tmp_path / "my runs, é=1"
    folder.mkdir()
    monkeypatch.chdir(folder)
    bench = Bench(folder, capsys)
    yield bench
    for collector in bench.collectors:
        collector.stop()


@pytest.fixture(autouse=True)
def quick_open_mpi(monkeypatch):
    """It need not look for fast networks, nor pause before it ends the ranks of a failed job."""
    monkeypatch.setenv("OMPI_MCA_pml", "ob1")
    monkeypatch.setenv("OMPI_MCA_odls_base_sigkill_timeout", "0")


@pytest.fixture
def mpi4py_program():
    """It counts its world in a file, and so tells the collector nothing."""
    return (
        f"#!{sys.executable}\n"
        "from mpi4py.MPI import COMM_WORLD as world\n"
        "size = world.allreduce(1)\n"
        "if world.rank == 0:\n"
        "    print(size, file=open('worlds', 'a'))\n"
    )


PATH = f"{os.environ['PATH']}:/usr/sbin"
SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}({address})
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
TmpFS={folder}/spool-%n
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
KillWait=5
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu
NodeName=n1 NodeHostname={host} NodeAddr={address} CPUs=8 Port={ports[1]} Features=old
NodeName=n2 NodeHostname={host} NodeAddr={address} CPUs=8 Port={ports[2]} Features=old
NodeName=n3 NodeHostname={host} NodeAddr={address} CPUs=8 Port={ports[3]} Features=new Gres=gpu:2
NodeName=n4 NodeHostname={host} NodeAddr={address} CPUs=8 Port={ports[4]} Features=new Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=other Nodes=ALL MaxTime=60 GraceTime=60 State=UP
PartitionName=crowded Nodes=n1 OverSubscribe=FORCE:2 State=UP
PartitionName=urgent Nodes=ALL PriorityTier=2 State=UP
"""
# Slurm's controller starts batch jobs only after ten naps of 0.1 s, and no setting changes that.
SHORT_NAPS = """
#include <time.h>
int usleep(unsigned us) {
    if (us == 100000) us = 5000;
    return nanosleep(&(struct timespec){us / 1000000, us % 1000000 * 1000}, 0);
}
"""


class Cluster:
    launcher = ("launcher=slurm", "launcher.poll_seconds=0.1")  # the settings that send `collect` here

    def __init__(self, configuration):
        self.configuration = configuration

    def ask(self, *argv):
        """The words that a Slurm command prints, whatever variables a test has set."""
        environment = {"PATH": PATH, "SLURM_CONF": str(self.configuration)}
        return subprocess.run(
            argv, env=environment, capture_output=True, text=True, check=False
        ).stdout.split()

    def jobs(self, state=None):
        return self.ask("squeue", "--noheader", "--format=%i", *([f"--states={state}"] if state else []))

    def clear(self):
        """A job step outlives its daemons, and would wait for them for ever."""
        deadline = time.monotonic() + 30
        while (jobs := self.jobs()) and time.monotonic() < deadline:
            self.ask("scancel", *jobs)
            time.sleep(0.05)


@contextmanager
def started_cluster():
    """A real Slurm of four nodes with eight CPUs each, all on this machine's loopback address."""
    for name in ("munged", "slurmctld", "slurmd", "sbatch"):
        if not shutil.which(name, path=PATH):
            pytest.skip(
                f"Slurm is not installed (no {name}): apt install slurmctld slurmd slurm-client munge"
            )
    # The daemons listen either on every interface or on the address of the host's name.
    host, address = socket.gethostname().partition(".")[0], socket.gethostbyname(socket.gethostname())
    if not address.startswith("127."):
        pytest.skip(f"Slurm would not stay on loopback: /etc/hosts does not map {host} to 127.0.0.1")
    with ExitStack() as stack:
        # Not tmp_path: a socket's path must be short, and munge wants it open to all.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        folder.chmod(0o755)
        log = stack.enter_context((folder / "log").open("w"))
        cluster = Cluster(folder / "slurm.conf")
        cluster.configuration.write_text(
            SLURM_CONF.format(
                host=host, address=address, ports=_free_ports(5), user=getpass.getuser(), folder=folder
            )
        )
        (folder / "gres.conf").write_text(  # any two devices pass for GPUs
            "NodeName=n[3-4] Name=gpu File=/dev/zero\nNodeName=n[3-4] Name=gpu File=/dev/full\n"
        )
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        daemons = []

        def start(name, *arguments, **variables):
            environment = {"PATH": PATH, "SLURM_CONF": str(cluster.configuration), **variables}
            argv = [shutil.which(name, path=PATH), *arguments]
            daemons.append(subprocess.Popen(argv, env=environment, stdout=log, stderr=log))
            stack.callback(daemons[-1].wait)
            stack.callback(daemons[-1].kill)

        def wait_until(condition):
            deadline = time.monotonic() + 120
            while not condition():
                assert all(daemon.poll() is None for daemon in daemons), (folder / "log").read_text()
                assert time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.1)

        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        start("munged", "--foreground", *(f"--{name}={folder}/munge.{end}" for name, end in files.items()))
        wait_until((folder / "munge.socket").exists)
        if shutil.which("cc"):  # without the library, the tests are only slower
            compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "naps.so"]
            subprocess.run(compiler, input=SHORT_NAPS, text=True, check=True)
        start("slurmctld", "-D", LD_PRELOAD=str(folder / "naps.so"))
        wait_until(lambda: "UP" in cluster.ask("scontrol", "ping"))
        for node in ("n1", "n2", "n3", "n4"):
            (folder / f"spool-{node}").mkdir()
            start("slurmd", "-D", "-N", node)
        wait_until(lambda: cluster.ask("sinfo", "-h", "-p", "main", "-o", "%T %D") == ["idle", "4"])
        yield cluster
        cluster.clear()


@pytest.fixture(scope="session")
def running_cluster():
    with started_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def out_of_time(tmp_path_factory):
    """A job that is past its time limit. Slurm looks for those every 30 s, so it has a cluster apart."""
    bench = Bench(tmp_path_factory.mktemp("limit") / "runs", None)
    bench.folder.mkdir()
    script = "trap 'exit 0' TERM; scontrol update JobId=$SLURM_JOB_ID EndTime=now+2; sleep 300 & wait"
    bench.study(script, command="./prog", space={"n": [1]}, repetitions=1)
    with started_cluster() as cluster:
        collector = bench.start(
            "launcher=slurm", "launcher.poll_seconds=1", SLURM_CONF=str(cluster.configuration)
        )
        yield bench
        collector.stop()


def _free_ports(count):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


@pytest.fixture
def cluster(running_cluster, monkeypatch):
    """With an empty queue. Write `bench.collect(*cluster.launcher)`."""
    monkeypatch.setenv("SLURM_CONF", str(running_cluster.configuration))
    # Open MPI's ranks must not take their namesakes on the other nodes for neighbours in shared memory.
    monkeypatch.setenv("OMPI_MCA_btl", "tcp,self")
    monkeypatch.setenv("OMPI_MCA_btl_tcp_if_include", "lo")
    monkeypatch.setenv("OMPI_MCA_mpi_yield_when_idle", "1")

    def give_up(*_):
        pytest.fail(f"Still waiting for {running_cluster.ask('squeue', '--noheader', '--format=%i:%T:%r')}")

    # A collector waits as long as its jobs do, so a job that is stuck would hang the whole suite.
    earlier = signal.signal(signal.SIGALRM, give_up)
    signal.alarm(150)
    yield running_cluster
    signal.alarm(0)
    signal.signal(signal.SIGALRM, earlier)
    running_cluster.clear()
