"""Sheets, READMEs and logs as people and tools write them, each with its right table."""

import json

import pandas as pd
import pytest

from mlperf_predict import UserError, read_measurements

TIMES = [40.2, 20.9, 11.3, 6.1]
RUNS = {"p": [1, 2, 4, 8], "time": TIMES}
HEAD = "| p | time |\n|--|--|\n"


def sheet(**columns):
    rows = zip(*columns.values(), strict=True)
    return "\n".join(",".join(map(str, row)) for row in [columns, *rows])


@pytest.mark.parametrize(
    "name",
    ["Speedup (times)", "ideal time", "time saved (%)", "node-hours", "steps per unit time", "queue_time"],
)
def test_what_no_run_took_is_not_the_time(table, name):
    text = sheet(p=RUNS["p"], **{name: [10.5, 19.1, 37.2, 61.9]}, measured=TIMES)
    with pytest.raises(UserError, match=r"predict: data\.target=measured\."):
        table(text)
    assert table(text, target="measured") == RUNS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (sheet(p=RUNS["p"], **{"time (ps)": [100, 100, 200, 200], "cost (s)": TIMES}), "look chosen"),
        ("step time residual\n1 0.1 0.0131\n2 0.2 0.0042\n3 0.3 0.0007\n", "equal steps"),
        ("p,time (\ufffds)\n1,40.2\n2,20.9\n", "data.unit"),
        ("np=1, time=40.2\nnp=2, time=20.9\n", "data.pattern"),
        ("threads,time,ranks,time\n1,4.1,1,4.3\n2,2.2,8,0.7\n", "data.table"),
    ],
)
def test_a_refusal_names_the_cause(table, text, cause):
    with pytest.raises(UserError, match=cause):
        table(text)


@pytest.mark.parametrize(
    "other",
    [
        {"T1": [40.1] * 4},
        {"Speedup": ["1x", "1.9x", "3.6x", "6.6x"]},
        {"comm": [0, 2, 3, 3], "comp": [40.2, 18.9, 8.3, 3.1]},
        {"log2 p": [0, 1, 2, 3]},
        {"inverse": [1, 0.5, 0.25, 0.125]},
    ],
)
def test_results_and_formulas_are_no_inputs(table, other):
    assert table(sheet(p=RUNS["p"], **other, time=TIMES)) == RUNS


def test_a_factor_beside_the_wall_clock_is_no_input(table):
    columns = {"wall clock": TIMES, "vs. one core": ["1.0x", "1.9x", "3.6x", "6.6x"]}
    assert table(sheet(p=RUNS["p"], **columns)) == RUNS


def test_snakemakes_columns_in_a_sheet_that_was_edited(table):
    columns = {"h:m:s": ["0:00:40"] * 4, "Max RSS": [90.5, 91.2, 97.0, 99.9], "Remarks": ["checked"] * 4}
    assert table(sheet(p=RUNS["p"], s=TIMES, **columns)) == RUNS


def test_another_versions_times_are_no_input_though_whole_numbers(table):
    text = sheet(p=RUNS["p"], omp=TIMES, cuda=[98, 41, 32, 30])
    assert table(text, target="omp") == RUNS


@pytest.mark.parametrize(
    ("cells", "counts"),
    [
        (["1 (serial)", 2, 4, "8 (HT)"], [1, 2, 4, 8]),
        (["2^0", "2^1", "2^2", "2^3"], [1, 2, 4, 8]),
        ([10, "10²", "10³", "10^4"], [10, 100, 1000, 10000]),
        (["no OpenMP", 2, 4, 8], [2, 4, 8]),
        ([1, 2, "4 (one node)", "4 (two nodes)"], ["1", "2", "4 (one node)", "4 (two nodes)"]),
    ],
)
def test_counts_as_people_write_them(table, cells, counts):
    assert table(sheet(p=cells, time=TIMES))["p"] == counts


@pytest.mark.parametrize(
    ("name", "good", "bad"), [("check", "OK", "NOT OK"), ("test_passed", True, False), ("verification", 1, 0)]
)
def test_a_run_with_a_wrong_result_is_skipped(table, name, good, bad):
    assert table(sheet(p=[1, 2, 4, 8, 16], time=[*TIMES, 0.1], **{name: [good] * 4 + [bad]})) == RUNS


def test_a_label_holds_over_ditto_marks_and_may_come_again_under_a_new_outer_one(table):
    read = table(sheet(app=["cg", "ditto", "mg", ""], size=[64, "", 64, ""], p=[1, 2, 1, 2], time=TIMES))
    assert (read["app"], read["size"]) == (["cg", "cg", "mg", "mg"], [64] * 4)


@pytest.mark.parametrize(
    "text",
    [
        "p,time\n1,40.2\n2,20.9\n\np,time\n1,11.3\n2,6.1\n",
        f"# A\n## Strong\n{HEAD}|1|40.2|\n|2|20.9|\n\n# B\n## Strong\n{HEAD}|1|11.3|\n|2|6.1|\n",
        f"{HEAD}|**Large**| |\n|1|40.2|\n|2|20.9|\n|**Small**| |\n|1|11.3|\n|2|6.1|\n",
        f"# Large (s)\n{HEAD}|1|40.2|\n|2|20.9|\n\n# Small (ms)\n{HEAD}|1|11300|\n|2|6100|\n",
    ],
)
def test_blocks_are_not_pooled_and_each_keeps_its_unit(table, text):
    read = table(text)
    first, second, third, fourth = read.pop("section")
    assert first == second != third == fourth
    assert read == {"p": [1, 2, 1, 2], "time": pytest.approx(TIMES)}


def test_a_block_that_repeats_another_is_repetitions(table):
    assert list(table("p,time\n1,40.2\n2,20.9\n\np,time\n1,41.3\n2,20.1\n")) == ["p", "time"]


@pytest.mark.parametrize(
    "body",
    [
        "|1|_40.2_|\n|2|**20.9** 🚀|\n|4|$11.3 \\pm 0.2$|\n|8|6.1[^a]|\n",
        "|1|40.2(3)|\n|2|~~25.0~~ 20.9|\n|4|11.3|\n|8|6.1|\n",
        "|1|40200|\n|2|20900|\n|4|11300|\n|8|6100|\n\nAll times are in milliseconds.\n",
    ],
)
def test_markdown_ornaments_and_a_unit_below_the_table(table, body):
    assert table(HEAD + body) == RUNS


def test_a_line_that_only_a_later_run_prints_stays_with_that_run(table):
    text = "ranks 1\ntook 40.2\nranks 2\ngpus 1\ntook 20.9\nranks 4\ngpus 2\ntook 11.3\n"
    pattern = [r"ranks (?P<p>\d+)", r"took (?P<time>\S+)", r"gpus (?P<gpus>\d+)"]
    assert table(text, pattern=pattern) == {"p": [2, 4], "gpus": [1, 2], "time": [20.9, 11.3]}


def test_nvidias_hpl(table):
    text = "T/V N NB P Q Time Gflops ( per GPU)\nWC0 9000 512 2 2 1.25 3.888e+02 ( 9.720e+01)\n"
    assert table(text) == {"N": [9000], "NB": [512], "P": [2], "Q": [2], "time": [1.25]}


def test_reframe_keeps_a_tests_variables_and_the_unit(table):
    rows = [f"2026-01-01T10:00:00,Heat,{size + 7},{size},solve,{size}0,5,ms" for size in (16, 32)]
    text = "\n".join(["job_completion_time,name,jobid,size,perf_var,perf_value,ref,unit", *rows])
    assert table(text) == {"test": ["Heat"] * 2, "size": [16, 32], "time": [0.16, 0.32]}


def test_harnesses_keep_different_things_apart(table):
    tests = [{"name": "test_a", "fullname": f"{file}::test_a", "stats": {"median": 2}} for file in "xy"]
    assert table(json.dumps({"benchmarks": tests}))["benchmark"] == ["x::test_a", "y::test_a"]
    result = {
        "benchmark": "a",
        "mode": "avgt",
        "threads": 1,
        "primaryMetric": {"score": 2, "scoreUnit": "s/op"},
    }
    results = [result | {"jvmArgs": [option]} for option in ("-Xint", "-Xcomp")]
    assert table(json.dumps(results))["jvm_args"] == ["-Xint", "-Xcomp"]


@pytest.mark.parametrize(("name", "target"), [("tps", "TPS"), ("GUPS", "gups"), ("ns_per_day", "ns/day")])
def test_a_rate_is_never_seconds(tmp_path, name, target):
    (path := tmp_path / "rates.csv").write_text(sheet(p=RUNS["p"], **{name: TIMES}))
    assert read_measurements(path, target=target).attrs["unit"].casefold() == target.casefold()


def test_a_cpu_time_beside_a_gpu_time_is_another_version(table):
    text = sheet(p=RUNS["p"], cpu_s=[91.5, 47.1, 25.3, 14.9], gpu_s=TIMES)
    with pytest.raises(UserError, match="cpu_s, gpu_s"):
        table(text)
    assert table(text, target="gpu_s") == RUNS


@pytest.mark.parametrize("name", ["correcto", "result_is_correct", "verified_ok", "check", "equal"])
def test_a_wrong_result_is_no_run(table, name):
    assert table(sheet(p=[*RUNS["p"], 16], time=[*TIMES, 0.01], **{name: [1, 1, 1, 1, 0]})) == RUNS


def test_a_last_row_of_sums_is_a_total_in_any_language(follow):
    text = sheet(solver=[*"aabb", "Yhteensä"], p=[*RUNS["p"], 15], time=[*TIMES, 78.5])
    assert follow(text) == {"solver": [*"aabb"], **RUNS}


@pytest.mark.parametrize("index", [[0, 1, 2, 3], [3, 7, 12, 11], ["n", "p"]])
def test_a_printed_dataframe_reads_back(table, index):
    frame = pd.DataFrame({"n": [100, 100, 200, 200], **RUNS})
    if index == ["n", "p"]:  # as people type it, with each n written once
        text = "  n  p  time\n100  1  40.2\n     2  20.9\n200  4  11.3\n     8   6.1\n"
    else:
        text = frame.set_axis(index).to_string()
    assert table(text) == frame.to_dict("list")


def test_the_steps_of_one_run_in_a_log_are_no_runs(table):
    steps = sheet(iter=[1, 2, 3], residual=[0.5, 0.21, 0.09], time=[0.41, 0.83, 1.22])
    with pytest.raises(UserError, match=r"data\.pattern"):
        table(f"Starting on 16 ranks\n{steps}\nConverged after 1.3 s\n")


@pytest.mark.parametrize(
    "text",
    [
        "name,iterations,real_time,cpu_time,bytes_per_second,items_per_second,label\n"
        '"BM_A/8",10,1500,1400,,,\n"BM_A/64",10,9000,8900,,,\n',
        "Benchmark  Time(ns)  CPU(ns) Iterations\n---\nBM_A/8  1500  1400  10\nBM_A/64  9000  8900  10\n",
        "BM_A/8  1500 ns  1400 ns  10\nBM_A/64  9.00 us  8.90 us  10\n",
        "Benchmark 1: a 8\n  Time (mean \u00b1 \u03c3):  1.5 \u00b5s \u00b1 0.1 \u00b5s\n\n"
        "Benchmark 2: a 16\n  Time (mean \u00b1 \u03c3):  0.1 ms \u00b1 0.1 ms\n  Range: 0 ms\n\n"
        "  Warning: Ignoring non-zero exit code.\n\nBenchmark #3: a 64\n  Time (abs \u2261):  0.009 ms\n",
    ],
)
def test_older_and_printed_reports_of_harnesses(table, text):
    read = table(text)
    assert (read["arg1"], read["time"]) == ([8, 64], [1.5e-6, 9e-6])


def test_memory_from_steps_that_sacct_cut_short(table):
    text = """\
JobID           JobName  AllocCPUS     MaxRSS  AllocGRES
------------ ---------- ---------- ---------- ----------
12345678_10         sim          4                 gpu:2
12345678_10+      batch          4      2048K      gpu:2
12345678_11         sim          8                 gpu:4
12345678_11+      batch          8 123456789+      gpu:4
12345678_11+     extern          8       100K      gpu:4
"""
    assert table(text, target="MaxRSS") == {"job_name": ["sim"], "cpus": [4], "gpus": [2], "time": [2]}


def test_a_peak_of_memory_comes_with_the_tasks_on_a_node(table):
    text = (
        "JobID|NNodes|NTasks|Elapsed|MaxRSS\n1|2||00:10:00|\n1.batch|1|1|00:10:00|9M\n1.0|2|7|00:09:00|800M\n"
    )
    assert table(text, target="MaxRSS") == {"nodes": [2], "tasks": [7], "ppn": [4], "time": [800]}
    assert table(text) == {"nodes": [2], "tasks": [7], "time": [600]}


@pytest.mark.parametrize(
    "columns",
    [
        {"iterations": [100, 200, 400, 800]},
        {"solver": [*"aabb"], "p": [1, 2, 1, 2], "tolerance": [0.001, 0.0005, 0.002, 0.00075]},
        {"flags": ["-O3", "", "-O2", ""], "n": [100, 100, 200, 200]},
        {"p": [1, 2, 1, 2], "check": [1, 1, 0, 0]},
    ],
)
def test_settings_that_resemble_results_or_logs_stay(table, columns):
    expected = {name: [cell if cell != "" else "none" for cell in cells] for name, cells in columns.items()}
    text = "Timings on node A\nCompiled by gcc\n" + sheet(**columns, time=TIMES)
    assert table(text) == expected | {"time": TIMES}


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("status", "done", "diverged"),
        ("result", "PASS", "SIGBUS"),
        ("ok", "T", "F"),
        ("error_message", "", "no space left"),
        ("exception", "", "device out of memory"),
    ],
)
def test_any_other_word_among_successes_is_a_failure(table, name, good, bad):
    found = table(f"np,time,{name}\n1,40.5,{good}\n2,0.1,{bad}\n4,11,{good}\n")
    assert found == {"np": [1, 4], "time": [40.5, 11]}


def test_a_state_that_was_chosen_is_no_failure(table):
    assert table("state,time\npassive,4.5\ncached,2.5\ncold,9\n")["time"] == [4.5, 2.5, 9]


@pytest.mark.parametrize(
    "text",
    [
        "np,time\n1,1500\n2,800\n# times in ms\n",
        "<table><tr><td rowspan=2>np<td colspan=2>Time (ms)<tr><td>min<td>mean"
        "<tr><td>1<td>1410<td>1500<tr><td>2<td>770<td>800</table>",
        "np,Time (ms),\n,min,mean\n1,1410,1500\n2,770,800\n",
        "<table><tr><th>np<th>time<tr><td>1<td><del>3</del> 1.5<tr><td>2<td>0.8</table>",
    ],
)
def test_a_unit_may_stand_in_an_upper_header_or_below_the_table(table, text):
    assert table(text) == {"np": [1, 2], "time": [1.5, 0.8]}


def test_a_unit_that_follows_a_patterns_group_holds(table):
    log = "took 2 min\ntook 40 ms\n"
    assert table("took 1.5 min=1.2\n", pattern=r"took (\S+)")["time"] == [1.5]
    assert table(log, pattern=r"took (?P<time>\S+)")["time"] == [120, 0.04]


def test_powers_are_sizes(table):
    assert table("grid,time\n96^3,1.5\n192\u00b3,11\n")["grid"] == [96, 192]
    page = "<table><tr><th>n<th>time<tr><td>10<sup>5</sup><td>1.5<tr><td>10<sup>6</sup><td>11</table>"
    assert table(page)["n"] == [10**5, 10**6]


def test_a_cell_across_an_html_table_is_a_title(table):
    block = "<tr><td colspan=2>{}<tr><td>1<td>{}<tr><td>2<td>{}"
    page = f"<table><tr><th>np<th>time{block.format('coarse', 4, 2.5)}{block.format('fine', 30, 16)}</table>"
    assert table(page)["section"] == ["coarse", "coarse", "fine", "fine"]


def test_a_version_may_be_named_like_memory(table):
    found = table("| # of ranks | 1 | 2 |\n|--|--|--|\n| sockets | 40 | 21 |\n| shared-memory | 9 | 5 |\n")
    assert (found["# of ranks"], found["time"]) == ([1, 2, 1, 2], [40, 21, 9, 5])


def test_a_duration_may_spell_out_its_units(table):
    assert table("np,time\n1,1 hour 10 minutes\n2,36 minutes\n")["time"] == [4200, 2160]


def test_a_remark_that_a_run_crashed_takes_it_out(table):
    text = "ranks,time,note\n1,80,\n2,41,error bars are small\n4,0.3,Crashed at start\n8,11,\n"
    assert table(text)["time"] == [80, 41, 11]


def test_sacct_without_elapsed_is_timed_by_start_and_end(table):
    text = "JobID|NCPUS|State|Start|End\n7|4|COMPLETED|2026-03-01T23:50:00|2026-03-02T00:10:30\n"
    assert table(text)["time"] == [1230]


def test_a_raw_nextflow_trace_below_a_title_is_still_in_milliseconds(table):
    trace = "task_id\tname\tstatus\tcpus\trealtime\n1\tQC (a)\tCOMPLETED\t2\t90000\n"
    assert table("# Run of March\n\n" + trace) == {"process": ["QC"], "cpus": [2], "time": [90]}
