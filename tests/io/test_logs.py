"""Programs' logs, by a pattern or as known here, and the files of benchmark harnesses."""

import json
import shutil
import subprocess

import pytest

from mlperf_predict import UserError
from mlperf_predict.cli.main import main
from mlperf_predict.table.quantity import Quantity

OWN_LOG = """\
heat 3.1, built 2026-01-05
Starting on 4 ranks
Step Time Residual
1 0.01 0.5
2 0.02 0.1
grid 100 took 1.5 s
grid 200 took 5800 ms
Starting on 8 ranks
grid 100 took 0.9 s
Wrote 3 files
"""
LAMMPS = """\
LAMMPS (29 Aug 2024)
Loop time of 2.1e-06 on 8 procs for 0 steps with 4000 atoms

98.0% CPU use with 4 MPI tasks x 2 OpenMP threads
0: Loop time of 12.5 on 8 procs for 300 steps with 4000 atoms

0: Performance: 2.074 ns/day, 11.574 hours/ns, 24.000 timesteps/s, 96.000 katom-step/s
0: 99.1% CPU use with 4 MPI tasks x 2 OpenMP threads
Section |  min time  |  avg time  |  max time  |%varavg| %total
---------------------------------------------------------------
Pair    | 9.1        | 9.4        | 9.9        |   0.9 | 75.00
Loop time of 7.5 on 16 procs for 300 steps with 4000 atoms
"""
GROMACS = """\
   nsteps                         = 1000
Using {} MPI threads
Using 1 OpenMP thread per tMPI thread
               Core t (s)   Wall t (s)        (%)
       Time:      400.000       {}      400.0
                         1h01:40
                 (ns/day)    (hour/ns)
Performance:        {}        2.000
"""
HPL = """\
T/V                N    NB     P     Q               Time                 Gflops
WR11C2R4        9000   128     1     2              20.25             2.4010e+01
||Ax-b||_oo/(eps*(||A||_oo*||x||_oo+||b||_oo)*N)=   3.1e-03 ...... PASSED
WR11C2R4        9000   128     2     2               0.25             1.9440e+03
||Ax-b||_oo/(eps*(||A||_oo*||x||_oo+||b||_oo)*N)=   8.2e+09 ...... FAILED
WR11C2R4        9000   192     2     2              11.50             4.2270e+01
"""
PERF = """\
 Performance counter stats for 'mpirun -n {0} ./lu2 --size=500' (3 runs):

          1.200,50 msec task-clock
            {1} +- 0,012 seconds time elapsed  ( +-  0,40% )
"""


def test_named_groups_become_columns_and_a_heading_holds_for_the_lines_below_it(table, tmp_path, capsys):
    with pytest.raises(UserError, match=r"a log .* data\.pattern"):
        table(OWN_LOG)
    runs, heading = r"grid (?P<size>\d+) took (?P<time>.+)", r"on (?P<ranks>\d+) ranks"
    expected = {"ranks": [4, 4, 8], "size": [100, 200, 100], "time": [1.5, 5.8, 0.9]}
    assert table(OWN_LOG, pattern=[runs, heading]) == expected
    assert table(OWN_LOG, pattern=f"['{heading}', '{runs}']") == expected
    pattern = r"grid (?P<size>[0-9]{1,3}) took (?P<time>[\d.,]+ m?s)"
    assert main(["convert", f"data.path={tmp_path / 'measurements'}", f"data.pattern={pattern}"]) == 0
    assert capsys.readouterr().out == "size,time\n100,1.5\n200,5.8\n100,0.9\n"


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [("(", "no regular expression"), ("took", "names no column"), ("ended (.*)", "nothing in it matches")],
)
def test_a_pattern_that_cannot_work_says_why(load, pattern, cause):
    with pytest.raises(UserError, match=cause):
        load(OWN_LOG, pattern=pattern)


@pytest.mark.parametrize(
    "text",
    [
        "Total run time report\nranks: 4 time: 1.5\nranks: 8 time: 0.9\n",
        "size=10 time=1.5\nsize=20 time=2.5\n",
        "4 ranks\nreal 0m1.5s\nuser 0m1s\nsys 0m0s\n8 ranks\nreal 0m0.9s\nuser 0m1s\nsys 0m0s\n",
        "code 2.0\n8 ranks\n64 cells\nPart | time | calls\n---------\nio | 1.5 | 3\nfft | 2.5 | 9\n"
        "Ended at 12\n",
    ],
)
def test_an_unknown_log_is_never_a_sheet(load, text):
    with pytest.raises(UserError, match=r"data\.pattern"):
        load(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            LAMMPS,
            {
                "cores": [8, 16],
                "steps": [300] * 2,
                "atoms": [4000] * 2,
                "threads": [2, 1],
                "time": [12.5, 7.5],
            },
        ),
        (HPL, {"N": [9000] * 2, "NB": [128, 192], "P": [1, 2], "Q": [2, 2], "time": [20.25, 11.5]}),
        (
            GROMACS.format(4, "100.000", "1.728") + GROMACS.format(8, "55.000", "3.142"),
            {"processors": [4, 8], "threads": [1, 1], "time": [100, 55]},
        ),
        (
            PERF.format(2, "2,7500") + PERF.format(4, "1,5000"),
            {
                "command": ["mpirun -n {processors} ./lu2 --size={size}"] * 2,
                "processors": [2, 4],
                "time": [2.75, 1.5],
            },
        ),
        ("\nreal\t1m2.500s\nuser\t0m1.0s\nsys\t0m0.1s\n", {"time": [62.5]}),
    ],
    ids=["LAMMPS", "HPL", "GROMACS", "perf", "time"],
)
def test_a_known_programs_log_gives_a_row_a_run(table, text, expected):
    assert table(text) == expected


def test_the_log_of_a_run_that_crashed_says_so(load):
    with pytest.raises(UserError, match="LAMMPS log in which no run ended"):
        load("LAMMPS (29 Aug 2024)\nStep Time\n100 0.1\n200 0.2\n")


def test_a_logs_rate_can_be_the_target(load):
    measurements = load(GROMACS.format(4, "100.000", "1.728"), target="ns_per_day")
    assert (measurements.quantity, measurements.frame["time"][0]) == (Quantity("rate", "ns/day"), 1.728)


@pytest.mark.skipif(not shutil.which("time"), reason="needs GNU time")
def test_real_gnu_time_gives_the_runs_that_succeeded(load):
    commands = [["sleep", "0.02"], ["sh", "-c", "sleep 0.02; kill -9 $$"], ["sleep", "0.05"], ["false"]]
    runs = [subprocess.run(["time", "-v", *each], capture_output=True, check=False) for each in commands]
    log = b"".join(run.stderr for run in runs)
    measurements = load(log)
    assert measurements.frame["arg1"].tolist() == [0.02, 0.05]
    assert (measurements.frame["time"] >= measurements.frame["arg1"]).all()
    assert load(log, target="MaxRSS").quantity == Quantity("memory", "KiB")


def jmh(mode, score, unit, size):
    metric = {"score": score, "scoreError": "NaN", "scoreUnit": unit}
    return {"benchmark": "a.B.c", "mode": mode, "threads": 2, "params": {"n": size}, "primaryMetric": metric}


def pytest_benchmark(size, median):
    stats = {"min": median / 2, "mean": 2 * median, "median": median, "ops": 0.5 / median}
    return {"name": f"test_a[{size}]", "params": {"n": size}, "options": {"max_time": 1}, "stats": stats}


HARNESSES = {
    "JMH": json.dumps([jmh("thrpt", 2, "ops/s", "10"), jmh("thrpt", 0.0004, "ops/ms", "20")]),
    "JMH CSV": '"Benchmark","Mode","Threads","Samples","Score","Score Error (99.9%)","Unit","Param: n"\n'
    '"B.c","avgt",1,5,"500,000000",NaN,"ms/op",10\n"B.c:gc.time","avgt",1,5,"7,000000",NaN,"ms",10\n'
    '"B.c","avgt",1,5,"2,500000",NaN,"s/op",20\n',
    "JMH text": "Result: 1 ms/op\nBenchmark  (n)  Mode  Cnt  Score  Error  Units\n"
    "B.c  10  avgt  5  500.000 ± 2.000  ms/op\nB.c:gc.time  10  avgt  5  7.000  ms\n"
    "B.c  20  avgt  2500.000  ms/op\n",
    "pytest-benchmark": json.dumps({"benchmarks": [pytest_benchmark(10, 0.5), pytest_benchmark(20, 2.5)]}),
    "asv": json.dumps(
        {
            "commit_hash": "1f",
            "result_columns": ["result", "params"],
            "results": {"a.time_b": [[0.5, 2.5, None], [["10", "20", "30"]]], "a.peakmem_b": [[9e6], []]},
        }
    ),
    "Criterion": "group,function,value,sample_time_nanos,iteration_count\na,b,10,1e9,2\na,b,20,1e10,4\n",
    "Google CSV": "Running ./a\n"
    "name,iterations,real_time,cpu_time,time_unit,label,error_occurred,error_message\n"
    '"A<int, 2>/10",3,500,490,ms,,,\n"A<int, 2>/10_cv",2,0.01,0.01,,,,\n"A<int, 2>/20",3,2.5,2.4,s,,,\n'
    '"A<int, 2>/30",,,,,,true,"no room"\n',
    "Google console": "Benchmark   Time   CPU   Iterations UserCounters...\n------\n"
    "A/10   500 ms   490 ms   3 n=1/s\n"
    "A/20   2500 ms   2400 ms   3\nA/20_mean   2500 ms   2400 ms   1\nA_BigO   1.5 N   1.5 N\n",
    "Snakemake": "s\th:m:s\tmax_rss\tio_in\tcpu_time\tjobid\twildcards\tresources\n"
    "0.5000\t0:00:00\tNA\tNA\tNA\t1\t{'n': '10'}\t{'_cores': 1}\n"
    "2.5000\t0:00:02\t9.5\t0.1\t2.4\t2\t{'n': '20'}\t{}\n",
    "Snakemake JSON": '{"s": 0.5, "h:m:s": "0:00:00", "max_rss": 3.1, "wildcards": {"n": "10"}}\n'
    '{"s": 2.5, "h:m:s": "0:00:02", "max_rss": 9.5, "wildcards": {"n": "20"}}\n',
    "ReFrame": "result|job_completion_time|info|jobid|num_tasks|"
    "bw_value|bw_unit|t_value|t_unit|t_ref|partition\n"
    "pass|2026-01-01T10:00:00|A %n=10 /1f @s:p+e|7|null|9.5|GB/s|500|ms|0|p\n"
    "pass|2026-01-01T10:01:00|A %n=20 /2f @s:p+e|8|null|9.9|GB/s|2500|ms|0|p\n"
    "fail|2026-01-01T10:02:00|A %n=30 /3f @s:p+e|9|null|0.1|GB/s|1|ms|0|p\n",
    "ReFrame 3": "".join(
        f"2026-01-01T10:00:00|reframe 3.9|A_{n} on s:p using e|jobid={n}|num_tasks=2|"
        f"{figure}|ref=0 (l=null, u=null)|{unit}\n"
        for n, time in ((10, 0.5), (20, 2.5))
        for figure, unit in ((f"solve={time}", "s"), (f"flops={n / time}", "Gflop/s"))
    ),
    "hyperfine": "| Command | Mean [s] | Min [s] | Max [s] | Relative |\n|:---|---:|---:|---:|---:|\n"
    "| `a -n 10` | 0.500 ± 0.010 | 0.490 | 0.520 | 1.00 |\n"
    "| `a -n 20` | 2.500 ± 0.020 | 2.400 | 2.600 | 5.00 ± 0.11 |\n",
}


@pytest.mark.parametrize("harness", HARNESSES)
def test_a_harness_gives_its_parameter_and_seconds(table, harness):
    varying = [cells for cells in table(HARNESSES[harness]).values() if len(set(cells)) > 1]
    assert varying == [[10, 20], pytest.approx([0.5, 2.5])]


@pytest.mark.parametrize(
    ("harness", "target", "quantity"),
    [
        ("ReFrame", "bw", ("rate", "GB/s")),
        ("Snakemake", "max_rss", ("memory", "MiB")),
        ("pytest-benchmark", "ops", ("rate", "ops/s")),
    ],
)
def test_a_harness_states_the_units_of_its_other_figures(load, harness, target, quantity):
    assert load(HARNESSES[harness], target=target).quantity == Quantity(*quantity)


def test_runs_of_one_command_between_echoed_counts_are_refused_with_the_pattern_that_reads_them(table):
    text = "".join(
        f"OMP_NUM_THREADS={threads}\n Performance counter stats for './a':\n  {time} seconds time elapsed\n"
        for threads, time in ((1, 8.25), (2, 4.5))
    )
    with pytest.raises(UserError) as refusal:
        table(text)
    pattern = str(refusal.value).partition('"data.pattern=')[2].removesuffix('".')
    assert table(text, pattern=pattern) == {"OMP_NUM_THREADS": [1, 2], "time": [8.25, 4.5]}


def test_a_timers_breakdown_of_one_run_is_no_table_of_runs(table):
    text = "+--+--+--+\n|Section|wall time|% of total|\n+--+--+--+\n|setup|1.5s|25%|\n|solve|4.5s|75%|\n"
    with pytest.raises(UserError, match=r"data\.pattern.*data\.table=1"):
        table(text)
    assert table(text, table=1)["time"] == [1.5, 4.5]


def test_what_shortens_a_simulation_keeps_its_runs_apart(table):
    start, end = "nsteps = 9000\nUsing 4 MPI processes\n", "Core t (s) Wall t (s)\nTime: 400.0 100.0\n"
    stopped = "Received the TERM signal, stopping\nStatistics over 301 steps using 4 frames\n"
    found = table(
        start + end + start + stopped + end + start + "step 4500: resetting all time counters\n" + end
    )
    assert (found["steps"], found["untimed_steps"]) == ([9000, 301, 9000], [0, 0, 4500])

    loop = "Loop time of 2.5 on 4 procs ({} OpenMP) for 100 steps with 500 atoms\n"
    found = table(loop.format("2 MPI x 2") + "\nMinimization stats:\n" + loop.format("4 MPI x 1"))
    assert (found["threads"], found["stage"]) == ([2, 1], ["Minimization", "none"])


def test_zshs_time_names_its_command(table):
    line = "./lu -t {}  70.01s user 0.02s system 99% cpu {} total\n"
    found = table(line.format(1, "1:10.50") + line.format(2, "36.250"))
    assert (found["t"], found["time"]) == ([1, 2], [70.5, 36.25])


@pytest.mark.parametrize(
    "text",
    [
        "2 items\n---- benchmark 'a': 1 tests ----\nName (time in us)   Min   Median   OPS (Kops/s)\n"
        "--------\ntest_fft[256]   1,100.0000 (1.0)   1,250.0000 (1.0)   0.8000 (1.0)\n--------\n\n"
        "---- benchmark 'b': 1 tests ----\nName (time in ms)   Median   Outliers\n--------\n"
        "test_fft[1024]   5.5000 (>1000.0)   2;4\n--------\n\nLegend:\n  OPS: computed as 1 / Mean\n",
        "name,min,max,mean,stddev,median,iqr,outliers,ops,rounds,iterations\n"
        "test_fft[256],0.001,0.002,0.0013,0,0.00125,0,1;3,769,90,1\n"
        "test_fft[1024],0.005,0.007,0.0056,0,0.0055,0,2;4,178,20,1\n",
    ],
)
def test_pytest_benchmarks_console_and_csv_give_the_median(table, text):
    assert table(text) == {"benchmark": ["test_fft"] * 2, "param1": [256, 1024], "time": [0.00125, 0.0055]}


def test_google_benchmarks_csv_keeps_added_columns_and_counters(table):
    text = (
        "mode,name,iterations,real_time,cpu_time,time_unit,label,GFLOPS\n"
        "new,BM_mm/64,510,2,2,ms,,1.5\nold,BM_mm/64,470,4,4,ms,,0.75\n,Total,980,6,6,,,\n"
    )
    inputs = {"benchmark": ["BM_mm"] * 2, "arg1": [64, 64], "mode": ["new", "old"]}
    assert table(text) == table(text, target="real_time") == inputs | {"time": [0.002, 0.004]}
    assert table(text, target="GFLOPS") == inputs | {"time": [1.5, 0.75]}


def test_reframes_builds_and_thread_counts_stay_apart(table):
    found = table(
        "job_completion_time|info|num_tasks|solve_value|solve_unit|spack_spec|env_vars\n"
        '2026-03-02T10:00:00|Heat|2|10.5|s|heat%gcc|{"OMP_NUM_THREADS": "1"}\n'
        '2026-03-02T10:01:00|Heat|2|5.5|s|heat%intel|{"OMP_NUM_THREADS": "4"}\n'
    )
    assert (found["spack_spec"], found["omp_num_threads"]) == (["heat%gcc", "heat%intel"], [1, 4])
