import json
import shlex
import subprocess
import sys

import pytest

from mlperf_predict import collect, read_measurements, train
from mlperf_predict.table.provenance import Provenance

LOGGED = 'echo "$1" >> calls'


def test_warm_ups_are_run_but_not_kept_and_each_round_is_shuffled(bench):
    sizes = [str(n) for n in range(8)]
    script = f'{LOGGED}; echo "{{\\"time\\": $(grep -cx $1 calls)}}"'
    bench.study(script, command="./prog {n}", space={"n": list(range(8))}, warmup=1, repetitions=2)
    assert bench.collect().status == 0
    assert bench.runs("n", "repetition", "time") == [
        (n, repetition, call) for n in sizes for repetition, call in [("1", "2.0"), ("2", "3.0")]
    ]
    order = [row["n"] for row in bench.rows()]
    assert sorted(order[:8]) == sizes
    assert sizes != order[:8] != order[8:]


def test_the_wall_clock_is_the_default_and_the_table_reads_back(bench):
    bench.study(command="sleep {pause}", space={"pause": [0.02, 0.1]}, derived={"ms": "pause * 1000"})
    assert bench.collect().status == 0
    table = read_measurements(bench.table)
    assert list(table) == ["pause", "ms", "time"]
    assert sorted(table["ms"]) == [20] * 3 + [100] * 3
    assert (table["time"] >= table["pause"]).all()


def test_values_arrive_as_single_arguments_and_variables_untouched_by_a_shell(bench):
    values = ["a b", "$(touch made); 'x\"", "=1+1", "-v", "*", "é,"]
    script = 'printf "%s\\n" "$#|$1|$SEEN" >> calls'
    bench.study(
        script, command="./prog {v}", space={"v": values}, environment={"SEEN": "<{v}>"}, repetitions=1
    )
    assert bench.collect().status == bench.collect().status == 0
    assert sorted(bench.lines("calls")) == sorted(f"1|{value}|<{value}>" for value in values)
    assert not (bench.folder / "made").exists()
    assert ("'=1+1",) in bench.runs("v")


def test_from_python_the_table_is_returned_and_a_second_call_resumes(bench):
    bench.study(LOGGED, command="./prog {v}", space={"v": ["007", "NA"], "n": [5]})
    assert len(collect("study.yaml", dry_run=True, launcher={"name": "local", "check_world": False})) == 6
    for _ in range(2):
        runs = collect(bench.folder / "study.yaml", out=bench.table, repetitions=1)
        assert sorted(runs[["v", "n"]].to_numpy().tolist()) == [["007", 5], ["NA", 5]]
        assert runs["time"].tolist() == pytest.approx([float(row["time"]) for row in bench.rows()])
    assert len(bench.lines("calls")) == 2
    assert list(read_measurements(runs)) == list(read_measurements(bench.table))


def test_check_fails_for_a_run_that_crashed_until_it_is_measured(bench):
    script = """[ -e broken-$1-$2 ] && exit 1; echo "{\\"time\\": $1.0$2}" """
    space, probes = {"n": [1, 2, 4, 8], "grid": ["007"]}, {"speed": {"command": ["echo", '{"speed": 3}']}}
    bench.study(script, command="./prog {n} {repetition}", space=space, probes=probes)
    run = train(collect("study.yaml", out="old.csv"), method="log")
    (bench.folder / "broken-4-2").touch()
    assert "Failed: n=4" in run.check(collect("study.yaml", out="runs.csv")).attrs["title"]
    assert run.check("runs.csv").attrs["regression"]
    (bench.folder / "broken-4-2").unlink()
    bench.collect()
    assert not run.check("runs.csv").attrs["regression"]


def test_a_dry_run_lists_the_commands_and_touches_nothing(bench):
    bench.study(LOGGED, command="./prog {v}", space={"v": ["a b", 2]}, environment={"T": 4}, repetitions=1)
    listed = bench.collect("dry_run=true").out.splitlines()
    assert sorted(map(shlex.split, listed)) == [["T=4", "./prog", "2"], ["T=4", "./prog", "a b"]]
    assert sorted(path.name for path in bench.folder.iterdir()) == ["prog", "study.yaml"]


def test_a_probe_runs_once_for_each_value_and_stands_in_for_its_axis(bench):
    bench.program("probe", f'{LOGGED}; echo "{{\\"bandwidth\\": $1.5}}"')
    probes = {"bandwidth": {"command": "./probe {link}", "per": ["link"]}}
    bench.study(command="true", space={"link": [10, 20], "n": [1, 2]}, probes=probes, repetitions=1)
    bench.collect()
    (bench.folder / "next.csv").write_text("bandwidth,n\n20.5,7\n")
    assert bench.collect("points=next.csv").status == 0
    assert sorted(bench.lines("calls")) == ["10", "20"]
    assert bench.runs("link", "bandwidth", "n")[-2:] == [("20", "20.5", "2"), ("20", "20.5", "7")]
    assert Provenance.beside(bench.table).inputs == ["n", "bandwidth"]


def test_named_times_get_their_total_and_a_late_column_widens_the_table(bench):
    line = {"comp_time": 2, "comm_time": 0.5}
    script = (
        f"[ -e seen ] && echo '{json.dumps(line | {'note': -1})}' || echo '{json.dumps(line)}'; touch seen"
    )
    bench.study(script, command="./prog", space={"n": [-1]}, repetitions=1)
    bench.collect()
    bench.collect("repetitions=2", "extend=true")
    assert bench.runs("n", "time", "note") == [("-1", "2.5", ""), ("-1", "2.5", "-1")]
    assert Provenance.beside(bench.table).times == ["comp_time", "comm_time", "time"]


def test_each_row_has_the_wall_clock_of_a_launch_that_made_only_that_row(bench):
    bench.study("""sleep 0.5; echo '{"time": 0.1}{"time": 0.3}'""", command="./prog", space={"n": [1]})
    bench.collect("repetitions=1")
    short, long = (float(row["wall_time"]) for row in bench.rows())
    assert short >= 0.2
    assert long - short == pytest.approx(0.2)
    assert read_measurements(bench.table)["time"].tolist() == [0.1, 0.3]


def test_wall_times_are_never_mixed_with_printed_ones(bench):
    bench.study("""[ -e seen ] || echo '{"time": 1}'; touch seen""", command="./prog", space={"n": [1]})
    bench.collect()
    assert bench.runs("time") == [("1.0",)]
    assert "by the wall clock" in bench.failures()


def test_a_program_beside_the_study_is_found_from_another_folder(bench, monkeypatch):
    bench.study(LOGGED, command="./prog {n}", space={"n": [1]}, repetitions=1)
    monkeypatch.chdir(bench.folder.parent)
    assert bench.collect(f"study={bench.folder / 'study.yaml'}").status == 0
    assert bench.lines("calls") == ["1"]


@pytest.mark.parametrize(
    ("expression", "warning"),
    [
        ("1e-7", "too short"),
        ("$((calls % 3 * 5 + 1))", "noisy"),
        ("$((calls + 30))", "drift"),
        ("1.237", None),
    ],
)
def test_doubtful_times_are_warned_of(bench, expression, warning):
    script = f'{LOGGED}; calls=$(wc -l < calls); echo "{{\\"time\\": {expression}}}"'
    bench.study(script, command="./prog {n}", space={"n": [1, 2]}, repetitions=10)
    said = bench.collect().err
    assert warning in said if warning else "Warning" not in said


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["command=./missing"], "no program './missing'"),
        (["command=./study.yaml"], "chmod +x"),
        (["launcher.hostfil=x"], "Did you mean 'hostfile'"),
        (["command=true {n}", "launcher=slurm", "launcher.sbatch.nodes=x-3"], "launcher.sbatch.nodes or"),
        (["space.m=[1]"], "no axis 'm'"),
        (["study=absent.yaml"], "Cannot read the study"),
        (["out=."], "is a folder"),
        (["repetitions=1e9"], "<= 10000"),
        (["warmup=1000000000"], "<= 10000"),
        (["repetitions=10000", "space.n={from:1,to:200,step:1}"], "limit of 1,000,000"),
    ],
)
def test_bad_settings_are_explained(bench, settings, message):
    bench.study(command="true", space={"n": [1]})
    result = bench.collect(*settings)
    assert result.status == 1
    assert message in result.err


def test_collecting_never_imports_torch(bench):
    bench.study(command="true", space={"n": [1]})
    program = (
        "import sys; from mlperf_predict.cli.main import main\n"
        "sys.exit(main(['collect', 'study=study.yaml', 'out=runs.csv']) or 'torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
