"""Against a real Slurm of four nodes, which runs on loopback for as long as these tests do."""

import json
import os
import re
import shutil
import signal
from collections import Counter

import pandas as pd
import psutil
import pytest

from mlperf_predict.measure.job import Job
from mlperf_predict.measure.launchers.launcher import make_launcher

pytestmark = pytest.mark.usefixtures("out_of_time")  # its wait passes while the other tests run

ONCE = {"space": {"n": [1]}, "repetitions": 1}
UNCHECKED = "launcher.check_world=false"
NOTE_NODE = "echo $SLURMD_NODENAME >> placed-$1-$2"
# The first call waits to be disturbed; later ones take a second by their own clock.
WAIT_FIRST = """
if [ -e started ]; then echo '{"time": 1}'; exit; fi
trap 'echo "{\\"time\\": 99}"; exit 0' TERM
echo $PPID > runner; echo $SLURM_JOB_ID > started
until [ -e go ]; do sleep 0.1; done; echo '{"time": 99}'
"""


def placed(bench, ranks, repetition):
    """As the ranks themselves saw it."""
    return sorted(Counter(bench.lines(f"placed-{ranks}-{repetition}")).values(), reverse=True)


def started_job(bench):
    bench.wait_until(lambda: bench.lines("started"))
    return bench.lines("started")[0]


def wrap(bench, monkeypatch, command, script):
    """Put `script` before one of Slurm's commands."""
    (bench.folder / "bin").mkdir(exist_ok=True)
    bench.program(f"bin/{command}", f'{script}\nexec {shutil.which(command)} "$@"')
    monkeypatch.setenv("PATH", str(bench.folder / "bin"), prepend=os.pathsep)


def test_ranks_fill_the_fewest_nodes_evenly_beside_another_job(bench, cluster):
    space = {"processors": [9, 25, 64]}
    bench.study(NOTE_NODE, command="./prog {processors} {repetition}", space=space, repetitions=1)
    cluster.ask("sbatch", "--nodelist=n1", "--ntasks=1", "--output=/dev/null", "--wrap=sleep 300")
    assert bench.collect(*cluster.launcher, UNCHECKED, "launcher.sbatch.exclusive=false").status == 0
    assert all(row["shared_nodes"] == str("1" in row["node_list"]) for row in bench.rows())
    assert [placed(bench, ranks, 1) for ranks in (9, 25)] == [[5, 4], [7, 6, 6, 6]]
    assert bench.runs("processors", "nodes_used", "ranks_per_node", "starter", "partition_used") == [
        ("25", "4", "7+6(x3)", "srun", "main"),
        ("9", "2", "5+4", "srun", "main"),
    ]
    assert "processors=64 repetition=1" in bench.failures()
    assert not (bench.folder / "runs.csv.jobs").exists()


def test_ranks_lie_as_they_are_asked_to(bench, cluster):
    """The collectors run side by side, since most of their time is spent in the queue."""
    cases = {
        "launcher.nodes=2": [2, 2],
        "launcher.tasks_per_node=3": [3, 1],
        "launcher.tasks_per_node=8 space.nodes=3": [2, 1, 1],
        "launcher.nodes=4 space.ppn=3": [3, 1],
        "space.threads=3": [2, 2],
        "launcher.sbatch.cpus_per_task=3": [2, 2],
        "launcher.sbatch.nodes=3-4": [2, 1, 1],
        "launcher.sbatch.nodelist='n[2-3]'": [2, 2],
        "launcher.sbatch.nodes=1-1 launcher.sbatch.overcommit=true space.processors=9": [9],
    }
    bench.study(NOTE_NODE, repetitions=1)
    common = *cluster.launcher, UNCHECKED, "launcher.sbatch.exclusive=false", "space.processors=4"
    common += ("launcher.poll_seconds=0.5",)
    collectors = [
        bench.start(*common, *case.split(), f"command=./prog case {n}", f"out={n}.csv")
        for n, case in enumerate(cases)
    ]
    assert [collector.result().status for collector in collectors] == [0] * len(cases)
    assert {case: placed(bench, "case", n) for n, case in enumerate(cases)} == cases


@pytest.mark.parametrize(
    "settings", [[], ["launcher.sbatch.exclusive=false"]], ids=["whole nodes", "in turn"]
)
def test_a_campaigns_jobs_never_meet_on_a_node(bench, cluster, settings):
    script = "mkdir on-$SLURMD_NODENAME && sleep 0.3 && rmdir on-$SLURMD_NODENAME"
    bench.study(script, command="./prog {n}", space={"n": [1, 2]}, repetitions=1)
    assert bench.collect(*cluster.launcher, *settings).status == 0
    assert bench.runs("shared_nodes") == [("False",)] * 2


def test_ranks_that_fill_whole_nodes_unevenly_form_one_world(bench, cluster, mpi4py_program):
    bench.study(mpi4py_program, command="./prog", space={"processors": [4]}, repetitions=1)
    result = bench.collect(*cluster.launcher, "launcher.tasks_per_node=3", "launcher.mpi=pmi2", UNCHECKED)
    assert (bench.lines("worlds"), bench.runs("ranks_per_node")) == (["4"], [("3+1",)]), result.err


def test_a_partition_that_forces_jobs_to_share_is_noticed(bench, cluster):
    bench.study(command="true", **ONCE)
    assert "shared a node" in bench.collect(*cluster.launcher, "launcher.partition=crowded").err
    assert bench.runs("shared_nodes") == [("True",)]


@pytest.mark.parametrize("axes", [{}, {"processors": [1]}], ids=["serial", "ranks"])
def test_a_run_gets_the_gpus_of_its_point_or_no_row(bench, cluster, axes):
    script = 'echo "{\\"time\\": 1, \\"seen\\": \\"$CUDA_VISIBLE_DEVICES\\"}"'
    bench.study(script, command="./prog", space={"gpus": [1, 2, 5], **axes}, repetitions=1)
    assert "Only launcher=slurm" in bench.collect().err
    assert "both set the GPUs" in bench.collect(*cluster.launcher, "launcher.sbatch.gres=gpu:1").err
    assert bench.collect(*cluster.launcher, UNCHECKED).status == 0
    assert bench.runs("gpus", "seen") == [("1", "0"), ("2", "0,1")]
    assert "gpus=5" in bench.failures()
    whole = bench.collect(
        *cluster.launcher, UNCHECKED, "space.gpus=[1]", "launcher.sbatch.exclusive=true", "out=b.csv"
    )
    assert pd.read_csv("b.csv")["seen"].tolist() == [0] if axes else "gave 2 GPUs" in whole.err


def test_a_job_that_sbatch_did_not_confirm_runs_once(bench, cluster, monkeypatch):
    """The first is queued all the same, the second is lost, and then the controller falls silent."""
    timed_out = "echo 'error: Socket timed out on send/recv operation' >&2; exit 1"
    queue = f'{shutil.which("sbatch")} "$@"'
    wrap(
        bench,
        monkeypatch,
        "sbatch",
        f"echo >> sent; case $(wc -l < sent) in 1) {queue}; {timed_out};; 2) {timed_out};; esac",
    )
    wrap(
        bench,
        monkeypatch,
        "squeue",
        f'echo "$*" >> asked; case $(wc -l < asked) in [3-9]) {timed_out};; esac',
    )
    bench.study("echo $1 >> calls", command="./prog {n}", space={"n": [1, 2]}, repetitions=1)
    assert "does not answer" in bench.collect(*cluster.launcher).err
    assert (sorted(bench.lines("calls")), len(bench.rows()), bench.failures()) == (["1", "2"], 2, "")
    assert all("--me" in options.split() for options in bench.lines("asked"))


def test_limits_of_a_qos_fail_only_the_points_beyond_them(bench, cluster, monkeypatch):
    """One job may be queued. Three CPUs are refused, and two are left waiting. The words are Slurm's."""
    squeue, refuse = shutil.which("squeue"), "echo sbatch: error: QOSMax{}PerUserLimit >&2; exit 1"
    limits = f"""[ -z "$({squeue} -h)" ] || {{ {refuse.format("SubmitJob")}; }}
        case "$*" in *ntasks=3*) {refuse.format("Cpu")};; *ntasks=2*) set -- --begin=now+1hour "$@";; esac"""
    wrap(bench, monkeypatch, "sbatch", limits)
    wrap(bench, monkeypatch, "squeue", f'{squeue} "$@" | sed s/BeginTime/QOSMaxCpuPerUserLimit/; exit')
    bench.study(command="true", space={"processors": [1, 2, 3, 4]}, repetitions=1)
    assert bench.collect("launcher=slurm", "launcher.poll_seconds=0.05", UNCHECKED).status == 0
    assert bench.runs("processors") == [("1",), ("4",)]
    assert bench.failures().count("QOSMaxCpuPerUserLimit") == 2


LIMITS = """Association Records

ClusterName=test Account=lab UserName= Partition= Priority=0 ID=2
    GrpTRES=cpu={account}(2),mem=N(0),node=N(1)
    GrpTRESMins=cpu=1(0)
ClusterName=test Account=lab UserName=colleague(4321) Partition= Priority=0 ID=3
    GrpTRES=cpu=1(0),mem=N(0),node=N(0)

QOS Records

QOS=normal(1)
    GrpTRES=cpu=N(2),mem=N(0),node=N(1)
    Account Limits
      lab
        MaxTRESPA=cpu={qos}(2),mem=N(0),node=N(1)
"""


@pytest.mark.parametrize(
    ("reason", "account", "qos"), [("AssocGrpCpuLimit", 8, 1), ("MaxCpuPerAccount", 1, 8)]
)
def test_a_point_beyond_a_groups_limit_fails_and_one_within_it_waits(
    bench, cluster, monkeypatch, reason, account, qos
):
    """The test cluster has no accounting database, so the limits are imitated in Slurm's words."""
    (bench.folder / "limits").write_text(LIMITS.format(account=account, qos=qos))
    wrap(bench, monkeypatch, "sbatch", 'set -- --begin=now+1hour "$@"')
    wrap(bench, monkeypatch, "squeue", f'{shutil.which("squeue")} "$@" | sed s/BeginTime/{reason}/; exit')
    named = f'{shutil.which("scontrol")} "$@" | sed "s/QOS=[^ ]*/QOS=normal/"'
    wrap(bench, monkeypatch, "scontrol", f'case "$*" in *assoc_mgr*) cat limits;; *) {named};; esac; exit')
    bench.study(command="true", space={"processors": [8, 16]}, repetitions=1)
    collector = bench.start(*cluster.launcher, UNCHECKED, "launcher.account=lab")
    bench.wait_until(lambda: bench.failures() and f"queue: {reason}" in collector.log.read_text())
    cluster.ask("scontrol", "update", f"JobId={cluster.jobs('PENDING')[0]}", "StartTime=now")
    assert collector.result().status == 0
    assert bench.runs("processors") == [("8",)]
    assert re.search(rf"processors=16 .* never start job \d+ \({reason}\)", bench.failures())


def test_a_job_that_a_sibling_cluster_runs_is_waited_for(bench, cluster, monkeypatch):
    revoked = f"""{shutil.which("squeue")} "$@" | sed -E 's/PENDING|RUNNING|COMPLET[A-Z]*/REVOKED/'; exit"""
    wrap(bench, monkeypatch, "squeue", revoked)
    bench.study(command="sleep 0.3", **ONCE)
    assert bench.collect(*cluster.launcher).status == 0
    assert (len(bench.rows()), bench.failures()) == (1, "")


def test_a_node_failure_is_read_from_the_log_of_a_forgotten_job(bench, cluster, monkeypatch):
    ending = "*** JOB 7 ON n1 CANCELLED AT noon DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS ***"
    log = f"""for script; do :; done; echo '{ending}' > "${{script%/*}}/log.out" """
    wrap(bench, monkeypatch, "sbatch", f"[ -e failed ] || {{ touch failed; {log}; echo 9999; exit; }}")
    bench.study(command="true", **ONCE)
    assert "disturbed (NODE_FAIL)" in bench.collect(*cluster.launcher).err
    assert len(bench.rows()) == 1


def test_a_script_that_starts_its_own_steps_gets_what_sbatchs_options_ask_for(bench, cluster, monkeypatch):
    """--clusters needs an accounting database, so it is noted and taken off."""
    for command in ("sbatch", "squeue"):
        drop = 'for word; do shift; [ "$word" = --clusters=far ] || set -- "$@" "$word"; done'
        wrap(bench, monkeypatch, command, f'case "$*" in *--clusters=far*) ;; *) exit 1;; esac; {drop}')
    bench.study("echo $SLURM_NNODES $SLURM_NTASKS > given", command="./prog", **ONCE)
    options = ["nodes=2", "ntasks=6", "job-name=mine", "wait=true", "clusters=far"]
    result = bench.collect(*cluster.launcher, *(f"launcher.sbatch.{option}" for option in options))
    assert (result.status, bench.lines("given")) == (0, ["2 6"]), result.err


def test_a_layout_that_cannot_be_is_refused_before_anything_is_sent(bench, cluster):
    bench.study(command="true", space={"processors": [2, 8], "nodes": [4]})
    assert "2 ranks cannot lie on nodes=4" in bench.collect(*cluster.launcher).err
    assert not (bench.folder / "runs.csv.jobs").exists()


def test_ranks_on_two_nodes_form_one_world_whatever_the_users_variables_say(
    bench, cluster, mpi4py_program, monkeypatch
):
    variables = {
        "SBATCH_EXPORT": "NONE",
        "SBATCH_PARTITION": "urgent",
        "SBATCH_CONSTRAINT": "old",
        "SBATCH_ACCOUNT": "lab",
        "SQUEUE_PARTITION": "urgent",
        "SQUEUE_STATES": "PENDING",
        "SRUN_EXPORT_ENV": "NONE",
        "SLURM_NTASKS_PER_NODE": "2",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    asked = "SLURM_JOB_PARTITION", "SLURM_JOB_ACCOUNT", "OMP_NUM_THREADS"
    program = f"{mpi4py_program}    import os; print(*map(os.getenv, {asked}), file=open('job', 'w'))\n"
    environment = {"OMP_NUM_THREADS": 2}
    bench.study(program, command="./prog", space={"processors": [2]}, environment=environment, repetitions=1)
    settings = "launcher.partition=other", "launcher.nodes=2", "launcher.sbatch.constraint=new"
    result = bench.collect(*cluster.launcher, *settings)
    assert result.status == 0, result.err + bench.failures()
    assert (bench.lines("worlds"), bench.lines("job")) == (["2"], ["other lab 2"])
    assert bench.runs("node_list", "ranks_per_node") == [("n[3-4]", "1(x2)")]
    assert bench.rows()[0]["starter"].startswith("srun --mpi=pmi")
    assert "SBATCH_PARTITION" in result.err


@pytest.mark.parametrize("partition", ["main", "other"], ids=["at once", "with a grace time"])
def test_a_preempted_run_that_exits_cleanly_is_made_again(bench, cluster, partition):
    bench.study(WAIT_FIRST, command="./prog", space={"processors": [1]}, repetitions=1)
    collector = bench.start(*cluster.launcher, UNCHECKED, f"launcher.partition={partition}")
    started_job(bench)
    cluster.ask("sbatch", "--partition=urgent", "--ntasks=32", "--output=/dev/null", "--wrap=true")
    assert "PREEMPTED" in collector.result().err
    assert bench.runs("time") == [("1.0",)]


def test_a_run_that_was_suspended_while_no_collector_looked_is_made_again(bench, cluster, monkeypatch):
    bench.study(WAIT_FIRST, command="./prog", **ONCE)
    collector = bench.start(*cluster.launcher)
    job = started_job(bench)
    collector.stop()
    cluster.ask("scontrol", "suspend", job)
    # Slurm passes both orders on in the background, so the second must not follow at once.
    runner = psutil.Process(int(bench.lines("runner")[0]))
    bench.wait_until(lambda: runner.status() == psutil.STATUS_STOPPED)
    cluster.ask("scontrol", "resume", job)
    (bench.folder / "go").touch()
    bench.wait_until(lambda: not cluster.jobs())
    # Slurm has forgotten the job, as it does after some minutes.
    wrap(
        bench,
        monkeypatch,
        "squeue",
        'for word; do shift; [ $word = --states=all ] || set -- "$@" $word; done',
    )
    assert "SUSPENDED" in bench.collect(*cluster.launcher).err
    assert bench.runs("time") == [("1.0",)]


def test_runs_that_end_badly_give_no_time_and_the_others_go_on(bench, cluster):
    script = """echo >> calls-$1; case $1 in
        cancelled) trap 'exit 0' TERM; scancel $SLURM_JOB_ID; sleep 300;;
        disturbed) kill -CONT $PPID;;
        dying) srun -n2 --overcommit sh -c '[ $SLURM_PROCID = 1 ] && exit 7; sleep 300';;
    esac"""
    fates = ["cancelled", "disturbed", "dying", "sound"]
    bench.study(script, command="./prog {fate}", space={"fate": fates}, repetitions=1)
    assert bench.collect(*cluster.launcher, "launcher.retries=1").status == 0
    assert bench.runs("fate") == [("sound",)]
    assert [len(bench.lines(f"calls-{fate}")) for fate in fates] == [1, 2, 1, 1]
    for reason in ("cancelled .* ended as CANCELLED", r"disturbed .* \(SUSPENDED\)", "dying .*: exit status"):
        assert re.search(reason, bench.failures())


def test_one_rank_that_dies_ends_the_others_and_a_time_out_is_a_lower_bound(bench, cluster):
    script = "[ $SLURM_PROCID = 1 ] && exit 7; sleep 300"
    bench.study(script, command="./prog", space={"processors": [2]}, repetitions=1)
    dying = bench.start(*cluster.launcher, UNCHECKED, "out=dying.csv")
    bench.collect(*cluster.launcher, UNCHECKED, "space.processors=[1]", "timeout=0.5")
    assert bench.runs("status", "time") == [("timeout", "0.5")]
    assert "repetition=1: exit status" in dying.result().err


def test_a_failing_line_of_setup_fails_the_run(bench, cluster):
    (bench.folder / "modules.sh").write_text('false; module() { false; [ "$2" = gcc ]; }\n')
    bench.study("touch ran", command="./prog", **ONCE)
    sound = [
        "if false; then :",
        "else",
        "source modules.sh",
        "fi",
        "[ -f site ] && . site",
        "module load gcc",
    ]
    lines = ["module load absent; true", "module load absent && true"]
    collectors = [
        bench.start(*cluster.launcher, f"launcher.setup={json.dumps([*sound, line])}", f"out={n}.csv")
        for n, line in enumerate(lines)
    ]
    for collector in collectors:
        assert "launcher.setup failed with status 1" in (said := collector.result().err)
        assert not re.search(r"load gcc|\. site", said)
    assert not (bench.folder / "ran").exists()


def test_a_table_keeps_to_the_options_and_the_setup_that_alter_its_times(bench, cluster):
    bench.study("echo $GREETING > said", command="./prog", **ONCE)
    constraint, setup = "launcher.sbatch.constraint=old", 'launcher.setup=["export GREETING=hi"]'
    assert bench.collect(*cluster.launcher, constraint, setup).status == 0
    assert bench.lines("said") == ["hi"]
    for changed, name in [
        ([setup], "sbatch.constraint"),
        ([constraint], "setup"),
    ]:
        assert f"launcher.{name} was" in bench.collect(*cluster.launcher, *changed).err
    assert bench.collect(*cluster.launcher, constraint, setup, "launcher.sbatch.qos=long").status == 0


def test_a_passing_fault_of_srun_costs_no_result(bench, cluster, monkeypatch):
    """Every srun of the second job fails."""
    wrap(bench, monkeypatch, "srun", 'echo $SLURM_JOB_ID >> jobs; [ "$(uniq jobs | wc -l)" != 2 ] || exit 1')
    bench.study(
        "echo $1 >> calls", command="./prog {n}", space={"processors": [1], "n": [1, 2]}, repetitions=1
    )
    assert bench.collect(*cluster.launcher, "launcher.mpi=pmi2", "launcher.max_queued=1").status == 0
    assert sorted(bench.lines("calls")) == ["1", "2"]
    assert len(bench.rows()) == 2
    assert not bench.failures()


def test_srun_that_starts_worlds_of_one_rank_is_refused_and_running_jobs_are_spared(
    bench, cluster, monkeypatch
):
    wrap(bench, monkeypatch, "srun", 'case "$*" in *ntasks=1*env) echo PMI_RANK=0; exit;; esac')
    script = "echo $1 >> calls; until [ -e go ]; do sleep 0.1; done"
    bench.study(script, command="./prog {processors}", space={"processors": [1, 2]}, repetitions=1)
    result = bench.collect(*cluster.launcher, "launcher.mpi=none")
    assert result.status == 1
    assert "worlds of one rank" in result.err

    (bench.folder / "go").touch()
    bench.wait_until(lambda: not cluster.jobs())
    assert bench.collect(*cluster.launcher, "launcher.mpi=none", "space.processors=[1]").status == 0
    assert bench.runs("processors") == [("1",)]
    assert bench.lines("calls") == ["1"]


def test_a_held_job_is_explained_and_picked_up_once_it_is_released(bench, cluster):
    bench.study("echo >> calls", command="./prog", **ONCE)
    held = "launcher=slurm", "launcher.poll_seconds=0.05", "launcher.sbatch.hold=true"
    result = bench.collect(*held)
    [job] = cluster.jobs()
    assert result.status == 1
    assert "JobHeldUser" in result.err
    assert f"scontrol release {job}" in result.err
    cluster.ask("scontrol", "release", job)
    assert bench.collect(*cluster.launcher).status == 0
    assert len(bench.lines("calls")) == 1


def test_a_job_that_can_never_start_fails_with_slurms_reason(bench, cluster):
    bench.study(command="true", **ONCE)
    assert bench.collect(*cluster.launcher, "launcher.partition=other", "launcher.time_limit=61").status == 1
    assert re.search(r"never start job \d+ \(Partition(Config|TimeLimit)\)", bench.failures())
    assert not cluster.jobs()


def test_limits_on_a_job_last_and_other_reasons_pass(bench, monkeypatch):
    """These need an accounting database, so Slurm is imitated. It forgets the jobs after the first look."""
    lasting = ["QOSMaxWallDurationPerJobLimit", "AssocMaxNodePerJobLimit", "QOSMinCpuNotSatisfied"]
    passing = ["QOSMaxJobsPerUserLimit", "QOSGrpCpuLimit", "QOSUsageThreshold", "launch failed requeued held"]
    listing = "".join(f"{n}|PENDING|{reason}|job.sh\n" for n, reason in enumerate(lasting + passing, 1))
    (bench.folder / "listing").write_text(listing)
    wrap(bench, monkeypatch, "sbatch", "echo >> sent; wc -l < sent; exit")
    wrap(bench, monkeypatch, "squeue", "[ ! -e sent ] || { cat listing; : > listing; }; exit")
    wrap(bench, monkeypatch, "scancel", "echo $1 >> cancelled; exit")
    wrap(bench, monkeypatch, "scontrol", "exit")
    bench.study(command="true {n}", space={"n": list(range(7))}, repetitions=1)
    said = bench.collect("launcher=slurm", "launcher.poll_seconds=0.01").err
    assert re.findall(r"never start job \d \((\w+)", bench.failures()) == lasting
    assert bench.lines("cancelled") == ["1", "2", "3"]
    assert re.findall(r"Job \d waits in Slurm's queue: (\w+)", said) == passing[:3]
    assert "Job 7 is held" in said


@pytest.mark.parametrize(
    ("limit", "minutes"),
    [(30, 30), ("1:30", 2), ("02:00:00", 120), ("1-2", 1560), ("1-0:05", 1445), (0, float("inf"))],
)
def test_time_limits_are_read_as_sbatch_reads_them(limit, minutes):
    assert make_launcher("slurm", time_limit=limit).longest_run(Job("", [], {})) == 60 * minutes


def test_a_bounded_queue_is_picked_up_after_a_logout_and_nothing_runs_twice(bench, cluster):
    script = (
        "echo $1 >> started; while [ ! -e go ]; do sleep 0.1; done; [ $1 != 3 ] || { echo oh >&2; exit 9; }"
    )
    bench.study(script, command="./prog {n}", space={"n": [1, 2, 3, 4]}, repetitions=1)
    collector = bench.start(*cluster.launcher, "launcher.max_queued=2")
    bench.wait_until(lambda: len(bench.lines("started")) == 2)
    collector.stop(signal.SIGHUP)
    assert len(cluster.jobs()) == 2

    (bench.folder / "go").touch()
    assert bench.collect(*cluster.launcher, "launcher.max_queued=2").status == 0
    assert sorted(bench.lines("started")) == ["1", "2", "3", "4"]
    assert bench.runs("n") == [("1",), ("2",), ("4",)]
    assert "exit status 9" in bench.failures()
    assert "  oh" in bench.failures()


def test_an_unknown_partition_is_explained(bench, cluster):
    bench.study(command="true", space={"processors": [1]})
    result = bench.collect(*cluster.launcher, "launcher.partition=nowhere")
    assert result.status == 1
    assert "launcher.partition" in result.err
    assert "nowhere" in result.err


def test_a_run_that_meets_slurms_time_limit_is_a_lower_bound(out_of_time):
    assert "lower bounds" in out_of_time.collectors[0].result().err
    [(status, seconds)] = out_of_time.runs("status", "time")
    assert status == "timeout"
    assert 1 <= float(seconds) < 99
