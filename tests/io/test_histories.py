"""Job histories, traces and result folders, and what becomes of runs that did not simply finish."""

import json

import pytest

from mlperf_predict import UserError
from mlperf_predict.io.reading import ReadSettings, load_measurements, load_peak_memory
from mlperf_predict.table.call_paths import is_inclusive


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return load_measurements(ReadSettings(folder))


@pytest.mark.parametrize(
    ("header", "cells", "order"),
    [
        ("date", ["2026-03-01", "2026-02-27", "2026-03-02"], "date"),
        ("date", ["01.03.2026", "27.02.2026", "02.03.2026"], "date"),
        ("build", [100, 99, 101], "build"),
        ("date,commit", ["2026-03-01,ab12", "2026-02-27,ff01", "2026-03-02,0c3d"], "commit"),
    ],
)
def test_a_history_is_sorted_oldest_first(load, header, cells, order):
    found = load(
        f"{header},n,time\n" + "".join(f"{c},8,{t}\n" for c, t in zip(cells, [2.5, 1.5, 3.5], strict=True))
    )
    assert (found.order, found.inputs, found.frame["time"].tolist()) == (order, ["n"], [1.5, 2.5, 3.5])


def test_runs_that_crashed_or_hung_are_kept_apart_from_those_that_were_cancelled(tmp_path):
    (path := tmp_path / "new.csv").write_text("n,time,status\n1,,failed\n2,,timeout\n4,,cancelled\n8,OOM,\n")
    found = load_measurements(ReadSettings(path), bounds_suffice=True)
    assert (len(found.frame), found.failed["n"].tolist()) == (0, [1, 2, 8])


@pytest.mark.parametrize(("request_", "bound"), [("64G", 4096), ("64Gn", 8192), ("2Gc", 4096)])
def test_a_job_that_ran_out_of_memory_bounds_its_peak_per_task(tmp_path, request_, bound):
    (path := tmp_path / "jobs").write_text(
        "JobID|JobName|NNodes|NCPUS|NTasks|Elapsed|ReqMem|MaxRSS|State\n"
        f"1|a|2|32||00:01:00|{request_}||COMPLETED\n1.0|x|2|32|16|00:01:00||900M|OUT_OF_MEMORY\n"
        "2|a|4|64||00:09:00|1T||COMPLETED\n2.0|x|4|64|32|00:09:00||3G|COMPLETED\n"
        "3|a|1|16||00:20:00|1T||TIMEOUT\n3.batch|batch|1|16|1|00:20:00||1G|CANCELLED\n"
    )
    memory, time = load_peak_memory(ReadSettings(path)), load_measurements(ReadSettings(path))
    assert (memory.frame["time"].tolist(), memory.lower_bounds["time"].tolist()) == ([3072], [bound])
    assert (time.lower_bounds["time"].tolist(), time.failed["tasks"].tolist()) == ([1200], [16])


def test_a_workflows_steps_are_no_jobs_and_its_rules_stay_apart(follow):
    text = "JobName|Comment|Elapsed|NCPUS|State\n" + "".join(
        f"run|rule_{rule}_wildcards_s{n}|{time}|2|COMPLETED\nbatch||{time}|2|COMPLETED\npython||{time}|2|COMPLETED\n"
        for n, (rule, time) in enumerate([("map", "00:40:00"), ("count", "00:01:00")] * 2)
    )
    found = follow(text)
    assert (found["comment"], found["time"]) == (["rule_map", "rule_count"] * 2, [2400, 60] * 2)


def test_wall_times_of_runs_that_waited_for_a_core_are_set_aside(load):
    text = "threads,comp_time,time,oversubscribed\n2,8.1,8.2,False\n4,4.1,8.3,True\n"
    assert (load(text).frame["threads"].tolist(), load(text).oversubscribed["threads"].tolist()) == ([2], [4])
    assert len(load(text, target="comp_time").frame) == len(load(text, oversubscribed=True).frame) == 2
    with pytest.raises(UserError, match=r"data\.oversubscribed=true"):
        load(text, where={"threads": 4})


@pytest.mark.parametrize(
    ("text", "per", "seconds"),
    [
        ("ms/step\n2", "step", 0.002),
        ("time_per_iteration\n2", "iteration", 2),
        ("result\n3598 ns/op", "op", 3.598e-6),
        ("result\n389 ns/iter (+/- 30)", "iteration", 3.89e-7),
        ("time/s\n2", "", 2),
        ("time per run\n2", "", 2),
    ],
)
def test_a_time_per_unit_of_work_says_so(load, text, per, seconds):
    found = load("n," + text.replace("\n", "\n4,"))
    assert (found.quantity.per, found.frame["time"].tolist()) == (per, [seconds])


def test_inclusive_times_are_known_by_name():
    assert all(map(is_inclusive, ["time (inc)", "inclusive_time", "total ms/call"]))
    assert not any(map(is_inclusive, ["time", "total_time", "time (exc)"]))


@pytest.mark.parametrize(
    "cells",
    [["3723000\t1610612736", "340\t1048576", "-\t-"], ["1h 2m 3s\t1.5 GB", "340ms\t1 MB", "-\t-"]],
    ids=["raw", "formatted"],
)
def test_a_nextflow_trace_is_read_by_process(load, cells):
    text = (
        "task_id\tname\tstatus\texit\tcpus\tmemory\trealtime\tpeak_rss\n"
        "1\tWF:ALIGN (s1)\tCOMPLETED\t0\t4\t2 GB\t{}\n2\tQC (s1)\tCACHED\t0\t1\t2 GB\t{}\n"
        "3\tWF:ALIGN (s2)\tFAILED\t137\t4\t2 GB\t{}\n"
    ).format(*cells)
    runs = {"process": ["WF:ALIGN", "QC"], "cpus": [4, 1], "time": [3723, 0.34]}
    assert load(text).frame[[*load(text).inputs, "time"]].to_dict("list") == runs
    memory = load(text, target="peak_rss")
    assert (memory.frame["time"].tolist(), memory.lower_bounds["time"].tolist()) == ([1536, 1], [2048])


def test_criterions_folder_gives_each_latest_sample_once(tmp_path):
    files = {
        "report/index.html": "<table><tr><th>n</th><th>time</th></tr><tr><td>1</td><td>9</td></tr></table>"
    }
    for size in (8, 64):
        for copy, factor in (("new", 1), ("base", 3)):
            folder = f"sort/quick/{size}/{copy}"
            files[f"{folder}/benchmark.json"] = {
                "group_id": "sort",
                "function_id": "quick",
                "value_str": str(size),
            }
            files[f"{folder}/sample.json"] = {
                "iters": [10, 20],
                "times": [size * factor * 1e4, size * factor * 2e4],
            }
            files[f"{folder}/estimates.json"] = {"median": {"point_estimate": 7}}
    found = write(tmp_path, files)
    assert (found.frame["value"].tolist(), found.skipped) == ([8, 8, 64, 64], [])
    assert found.frame["time"].tolist() == pytest.approx([8e-6, 8e-6, 64e-6, 64e-6])


def test_asvs_folder_is_a_history_with_named_parameters(tmp_path):
    def results(commit, day, times, version="v2"):
        entry = {"b.time_fft": [times, [["10", "20"]], version]}
        stated = {"commit_hash": commit, "date": 1772445600000 + day * 86400000, "params": {"cpu": "X1"}}
        return stated | {"result_columns": ["result", "params", "version"], "results": entry}

    found = write(
        tmp_path,
        {
            "benchmarks.json": {"b.time_fft": {"param_names": ["n"], "version": "v2"}, "version": 2},
            "box/machine.json": {"machine": "box"},
            "box/aa-py.json": results("aa", 2, [3.5, None]),
            "box/bb-py.json": results("bb", 1, [1.5, 2.5]),
            "box/cc-py.json": results("cc", 0, [90, 91], version="v1"),
        },
    )
    assert (found.inputs, found.order, found.provenance.machine) == (
        ["benchmark", "n"],
        "commit_hash",
        {"cpu": "X1"},
    )
    assert (found.frame["time"].tolist(), found.failed["n"].tolist()) == ([1.5, 2.5, 3.5], [20])


def test_gromacs_counts_what_each_launch_ran(table):
    launch = (
        "Running on 2 nodes with total 8 cores\nOn host a 4 GPUs selected for this run.\n"
        "Using 8 MPI processes\n"
        "Using {} OpenMP threads per MPI process\nUsing 1 OpenMP thread per MPI process for PME\n{}"
        "Core t (s)   Wall t (s)\nTime: 400.0 {}\n"
    )
    stopped = "Received the TERM signal\nStatistics over 700 steps\n"
    restart = "Reading checkpoint file a.cpt\n  step:   700\n"
    text = "nsteps = 1000\n" + launch.format(4, stopped, "70.5") + restart + launch.format(2, "", "30.5")
    assert table(text) == {"processors": [8, 8], "threads": [4, 2], "steps": [700, 300], "time": [70.5, 30.5]}


def test_perf_and_lammps_keep_crashes_and_minimisations_apart(table):
    report = "\n Performance counter stats for './a {}':\n\n  {} seconds time elapsed\n"
    assert table(report.format(1, 2.5) + "./a: Bus error\n" + report.format(2, 0.1))["time"] == [2.5]
    loop = "Loop time of 2.5 on 4 procs for 9 steps with 50 atoms\n\n"
    loop += "99% CPU use with 4 MPI tasks x 1 OpenMP threads\n"
    assert table(loop + "\nMinimization stats:\n" + loop)["stage"] == ["Minimization", "none"]


def test_gromacs_counts_the_steps_of_a_run_that_was_extended_or_started_late(table):
    launch = "Using 2 MPI threads\n{}Core t (s)   Wall t (s)\nTime: 80.0 {}\n"
    restart = "Reading checkpoint file a.cpt\n  step:   {}\n"
    text = "nsteps = 500\n" + launch.format("", 5.5) + restart.format(500)
    assert table(text + launch.format("Statistics over 2001 steps\n", 15.5))["steps"] == [500, 1500]
    text = "nsteps = 500\ninit-step = 9000\n" + launch.format("", 5.5) + restart.format(9300)
    assert table(text + launch.format("", 2.5))["steps"] == [500, 200]


def test_a_trace_with_few_fields_is_still_in_milliseconds(table):
    assert table("name\tcpus\trealtime\nMAP (a)\t2\t9000\nMAP (b)\t4\t5000\n")["time"] == [9, 5]


@pytest.mark.parametrize(
    ("field", "job", "step"), [("JobName", "cfd", "batch"), ("Partition", "short", "")], ids=["name", "queue"]
)
def test_sacct_without_job_ids_keeps_steps_apart_from_jobs(table, field, job, step):
    rows = [(field, "NCPUS", "Elapsed"), ("-" * 10,) * 3, (job, 64, "00:02:00"), (step, 32, "00:02:01")]
    found = table("".join("{:>10} {:>10} {:>10}\n".format(*row) for row in rows))
    assert (found["cpus"], found["time"]) == ([64], [120])


@pytest.mark.parametrize("step", ["2.batch|OUT_OF_MEMORY", "2.0|TIMEOUT"])
def test_a_job_that_completed_after_its_step_was_stopped_is_no_run(table, step):
    text = f"JobID|State|Elapsed\n1|COMPLETED|00:09:00\n2|COMPLETED|00:01:00\n{step}|00:01:00\n"
    assert table(text)["time"] == [540]


def test_a_saved_baseline_of_criterion_is_read_once(tmp_path):
    files = {
        "fib/main/benchmark.json": {"group_id": "fib", "function_id": None, "value_str": None},
        "fib/main/sample.json": {"iters": [10, 20], "times": [1e9, 4e9]},
        "fib/main/estimates.json": {"median": {"point_estimate": 1.5e8}},
    }
    assert write(tmp_path, files).frame["time"].tolist() == pytest.approx([0.1, 0.2])
