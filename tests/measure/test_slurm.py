"""Against a real Slurm, which runs on loopback for as long as these tests do."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

SLURM = ["launcher=slurm", "launcher.poll_seconds=0.3"]
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}({address})
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
KillWait=1
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName={host} NodeAddr={address} CPUs=4 State=UNKNOWN
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=other Nodes=ALL State=UP
"""


def slurm(*argv):
    return subprocess.run(argv, capture_output=True, text=True, check=False).stdout.split()


def queued():
    return slurm("squeue", "--noheader", "--format=%i")


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


@pytest.fixture(scope="module", autouse=True)
def cluster():
    path = f"{os.environ['PATH']}:/usr/sbin"
    if missing := [
        name for name in ("munged", "slurmctld", "slurmd", "sbatch") if not shutil.which(name, path=path)
    ]:
        pytest.skip(
            f"Slurm is not installed (no {missing[0]}): apt install slurmctld slurmd slurm-client munge"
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

        def start(name, *arguments, until):
            daemon = subprocess.Popen([shutil.which(name, path=path), *arguments], stdout=log, stderr=log)
            stack.callback(daemon.wait)
            stack.callback(daemon.kill)
            deadline = time.monotonic() + 60
            while not until():
                assert daemon.poll() is None, (folder / "log").read_text()
                assert time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.1)

        settings = CONFIGURATION.format(
            host=host, address=address, ports=free_ports(), user=getpass.getuser(), folder=folder
        )
        (folder / "slurm.conf").write_text(settings)
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "spool").mkdir()
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", str(folder / "slurm.conf"))

        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={folder}/munge.{suffix}" for option, suffix in files.items()]
        start("munged", "--foreground", *options, until=(folder / "munge.socket").exists)
        start("slurmctld", "-D", until=lambda: "UP" in slurm("scontrol", "ping"))
        start("slurmd", "-D", until=lambda: "idle" in slurm("sinfo", "--noheader", "--format=%T"))
        yield
        for number in queued():
            slurm("scancel", number)
        # A job step outlives its daemons, and would wait for them for ever.
        deadline = time.monotonic() + 30
        while queued() and time.monotonic() < deadline:
            time.sleep(0.1)


def test_ranks_form_one_world_in_the_partition_and_layout_asked_for(bench, mpi4py_program):
    asked = "PARTITION", "ACCOUNT", "NUM_NODES"
    report = (
        f"    import os; print(*(os.environ['SLURM_JOB_' + n] for n in {asked}), file=open('job', 'w'))\n"
    )
    bench.study(mpi4py_program + report, command="./prog", space={"processors": [2, 64]}, repetitions=1)
    layout = "launcher.partition=other", "launcher.account=lab", "launcher.nodes=1", "launcher.time_limit=1"
    result = bench.collect(*SLURM, *layout)
    assert result.status == 0, result.err
    assert bench.lines("worlds") == ["2"]
    assert bench.lines("job") == ["other lab 1"]
    assert bench.runs("processors") == [("2",)]
    assert "processors=64" in bench.failures()
    assert not (bench.folder / "runs.csv.jobs").exists()


def test_srun_that_starts_worlds_of_one_rank_is_refused(bench, mpi4py_program):
    bench.study(mpi4py_program, command="./prog", space={"processors": [2]}, repetitions=1)
    result = bench.collect(*SLURM, "launcher.mpi=none")
    assert result.status == 1
    assert "worlds of one rank" in result.err
    assert not bench.rows()


def test_a_bounded_queue_is_picked_up_after_a_logout_and_nothing_runs_twice(bench):
    script = (
        "echo $1 >> started; while [ ! -e go ]; do sleep 0.1; done; [ $1 != 3 ] || { echo oh >&2; exit 9; }"
    )
    bench.study(script, command="./prog {n}", space={"n": [1, 2, 3, 4]}, repetitions=1)
    collector = bench.start(*SLURM, "launcher.max_queued=2")
    bench.wait_until(lambda: len(bench.lines("started")) == 2)
    collector.send_signal(signal.SIGHUP)
    collector.wait()
    assert len(queued()) == 2

    (bench.folder / "go").touch()
    assert bench.collect(*SLURM, "launcher.max_queued=2").status == 0
    assert sorted(bench.lines("started")) == ["1", "2", "3", "4"]
    assert bench.runs("n") == [("1",), ("2",), ("4",)]
    assert "exit status 9" in bench.failures()
    assert "  oh" in bench.failures()


def test_a_cancelled_job_is_a_failure(bench):
    bench.study("scancel $SLURM_JOB_ID; sleep 60", command="./prog", space={"n": [1]}, repetitions=1)
    assert bench.collect(*SLURM).status == 1
    assert "n=1" in bench.failures()
    assert not bench.rows()


def test_an_unknown_partition_is_explained(bench):
    bench.study("true", command="./prog", space={"n": [1]})
    result = bench.collect(*SLURM, "launcher.partition=nowhere")
    assert result.status == 1
    assert "launcher.partition" in result.err
    assert "nowhere" in result.err
