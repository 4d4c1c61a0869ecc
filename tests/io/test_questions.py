"""A file that can be read in two ways is refused, and the advice leads to the right table."""

import io
import zipfile

import numpy as np
import pytest

from mlperf_predict import UserError
from mlperf_predict.cli.main import main
from mlperf_predict.io import source

CLOCK = [r"on (?P<np>\d+)", r"clock (?P<time>\S+)"]


@pytest.mark.parametrize(
    "name", ["time (jiffies)", "time_ticks", "Time [\u00c2\u00b5s]", "時間(刻)", "time (1e-3 s)"]
)
def test_an_unknown_unit_is_never_seconds(table, name):
    with pytest.raises(UserError, match=r"data\.unit"):
        table(f"np,{name}\n1,40.5\n2,21\n")
    assert table(f"np,{name}\n1,40.5\n2,21\n", unit="ms")["time"] == [0.0405, 0.021]


@pytest.mark.parametrize(
    "text", ["np,time\n1,71.5%\n2,20.5%\n", "np,time,unit\n1,71.5,ticks\n2,20.5,ticks\n"]
)
def test_cells_in_another_unit_are_never_seconds(table, text):
    with pytest.raises(UserError, match=r"data\.unit"):
        table(text)


def test_two_fields_of_a_clock_may_be_hours_or_minutes(table, follow):
    text = "np,elapsed\n1,10:30\n2,5:20\n"
    assert follow(text)["time"] == table(text.replace("elapsed", "elapsed (mm:ss)"))["time"] == [630, 320]
    assert table(text, unit="h")["time"] == [37800, 19200]


@pytest.mark.parametrize("total", ["15,78.5", ",78.5"])
def test_a_sum_without_a_known_label_is_no_run(table, follow, total):
    text = f"np,time\n1,40.2\n2,20.9\n4,11.3\n8,6.1\n{total}\n"
    assert follow(text) == {"np": [1, 2, 4, 8], "time": [40.2, 20.9, 11.3, 6.1]}


def test_a_grand_total_goes_with_the_totals_of_its_blocks(follow):
    block = "{0},1,40.5\n{0},2,21.5\n{0},4,11.5\n,7,73.5\n"
    found = follow("app,np,time\n" + block.format("cg") + block.format("ft") + ",14,147\n")
    assert found["time"] == [40.5, 21.5, 11.5] * 2


def test_a_sum_below_each_block_of_phases_is_asked_about(follow):
    text = "phase,np,time\nio,4,1.5\nsolve,4,8\nGesamt,4,9.5\nio,8,1.5\nsolve,8,4\nGesamt,8,5.5\n"
    assert follow(text)["time"] == [1.5, 8, 1.5, 4]


@pytest.mark.parametrize("name", ["Rechenzeit/ms", "运行时间/毫秒", "실행시간(밀리초)"])
def test_a_compound_name_of_a_time_keeps_its_unit(table, name):
    assert table(f"np,{name}\n1,40.5\n2,21\n")["time"] == [0.0405, 0.021]


def test_a_garbled_header_asks_for_its_code_page(follow):
    assert follow("进程数,时间(毫秒)\n1,5281\n2,2767\n".encode("gbk"))["time"] == [5.281, 2.767]


def test_a_run_that_happens_to_be_a_sum_can_be_kept(table):
    assert len(table("n,time\n1,1\n2,2\n3,3\n6,6\n", totals="keep")["time"]) == 4


def test_a_running_clock_counts_once_per_launch(table, follow):
    def log(*launches):
        return "".join(f"on {np}\n" + "".join(f"clock {t}\n" for t in times) for np, times in launches)

    steady = log((2, [10, 21, 30, 41]), (2, [11, 20, 31, 42]), (4, [5, 11, 16, 21]))
    assert table(steady, pattern=CLOCK) == {"np": [2, 2, 4], "time": [41, 42, 21]}
    assert len(table(log((2, [10.1, 10.2, 10.4, 10.5])), pattern=CLOCK)["time"]) == 4
    for times in ([10, 21, 30, 41], range(1000, 1090, 10)):  # nothing shows where a launch ends
        assert follow(log((2, times)), pattern=CLOCK)["time"] == [times[-1]]
    assert follow(steady, pattern=r"clock (?P<wall>\S+)")["time"] == [41, 42, 21]
    assert follow(log((2, [1, 4, 16, 64])), pattern=CLOCK)["time"] == [64]
    assert len(table(log((2, [1, 4, 16, 64])), pattern=CLOCK, matches="all")["time"]) == 4


def test_a_profiles_percentages_are_no_times(follow):
    text = (
        "  %   cumulative   self\n time   seconds   seconds    calls  name\n"
        " 75.00      3.00     3.00       40  solve(int, int)\n 25.00      4.00     1.00           main\n"
    )
    assert follow(text) == {"region": ["solve(int, int)", "main"], "time": [3, 1]}


@pytest.mark.parametrize("header", ["time,time.1,time.2", "time,,", "t_a,t_b,t_c"])
def test_columns_that_may_be_repetitions_are_asked_about(follow, header):
    found = follow(f"np,{header}\n1,8.1,8.3,7.9\n2,4.2,4.1,4.4\n")
    assert found == {"np": [1, 1, 1, 2, 2, 2], "time": [8.1, 8.3, 7.9, 4.2, 4.1, 4.4]}


@pytest.mark.parametrize(
    ("cells", "sizes"),
    [
        (["500 x 500", "2000\u00d72000"], [500, 2000]),
        (["500 X 500", '"2,000 X 2,000"'], [500, 2000]),
        (["640x480", "64x64"], [307200, 4096]),
        (["2x8", "4x4"], ["2x8", "4x4"]),
    ],
)
def test_sizes_with_several_dimensions_are_numbers_unless_that_pools_them(table, cells, sizes):
    assert table("grid,time\n{},1.5\n{},2.5\n".format(*cells))["grid"] == sizes


@pytest.mark.parametrize(
    "text",
    [
        "# Runs\n<table><caption>Times in ms</caption><tr><th>np</th><th>time</th></tr>\n"
        "<tr><td>1</td><td><b>4500</b></td></tr>\n<tr><td>2</td><td>2500</td></tr></table>\nDone.\n",
        "| key | meaning |\n|--|--|\n| np | ranks |\n\nnp    time\n---  -----\n1     4.5\n2     2.5\n",
    ],
)
def test_html_and_aligned_tables_in_a_document(table, text):
    assert table(text) == {"np": [1, 2], "time": [4.5, 2.5]}


def test_too_many_rows_are_refused_before_they_are_parsed(load):
    with pytest.raises(UserError, match="beyond the limits"):
        load("n,time\n" + "1,2\n" * (source.MAX_ROWS + 1))


def test_a_small_spreadsheet_that_repeats_a_cell_beyond_the_limits_is_refused(load):
    cell = '<table:table-cell table:number-columns-repeated="95" office:value-type="float" office:value="1"/>'
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("content.xml", f'<table:table-row table:number-rows-repeated="1000000">{cell}')
    with pytest.raises(UserError, match="beyond the limits"):
        load(file.getvalue())


@pytest.mark.parametrize("name", ["node_list", "NodeList", "hosts", "hostname", "node", "slurm_nodelist"])
def test_names_of_nodes_are_no_input(table, name):
    text = f"p,{name},time\n1,cn01,40.2\n2,cn[01-02],20.9\n4,cn[03-06],11.3\n8,cn01,6.1\n"
    assert list(table(text)) == ["p", "time"]


def test_hosts_of_very_different_speed_are_asked_about_though_they_share_no_run(follow):
    runs = [(2**n, host, 2**n * speed) for n, (host, speed) in enumerate([("a", 1.1)] * 4 + [("b", 0.1)] * 4)]
    assert list(follow("n,host,time\n" + "".join("{},{},{}\n".format(*run) for run in runs))) == [
        "n",
        "host",
        "time",
    ]


def test_rows_without_a_header_are_no_wide_table(table):
    with pytest.raises(UserError, match=r"data\.(columns|pattern)"):
        table("BenchmarkA/8-16   1000   3598 ns/op\nBenchmarkA/64-16   100   35980 ns/op\n")


def test_the_cells_of_an_html_table_share_a_decimal_mark(table):
    rows = "<tr><td>1.000</td><td>1,5</td></tr><tr><td>2.000</td><td>2,75</td></tr>"
    found = table(f"<table><tr><th>n</th><th>time</th></tr>{rows}</table>")
    assert found == {"n": [1000, 2000], "time": [1.5, 2.75]}


def test_a_converted_time_per_step_is_still_one(load, tmp_path, capsys):
    (path := tmp_path / "steps.csv").write_text("n,ms/step\n4,2\n")
    assert main(["convert", f"data.path={path}"]) == 0
    found = load(capsys.readouterr().out, target="time")
    assert (found.quantity.per, found.frame["time"].tolist()) == ("step", [0.002])


@pytest.mark.parametrize(
    ("name", "suffix"), [("time_days", ""), ("runtime_micro", ""), ("time", " cycles"), ("time", " ¦Ìs")]
)
def test_an_unknown_unit_after_a_name_or_in_the_cells_is_asked_about(follow, name, suffix):
    assert follow(f"p,{name}\n1,40.5{suffix}\n2,21.5{suffix}\n") == {"p": [1, 2], "time": [40.5, 21.5]}


@pytest.mark.parametrize("cells", [("$61", "$64"), ("3/8", "5/8"), ("reference", "1.9x faster")])
def test_a_figure_to_the_right_of_the_time_is_no_category(follow, cells):
    assert follow("np,time,extra\n1,40.5,{}\n2,21,{}\n".format(*cells)) == {"np": [1, 2], "time": [40.5, 21]}


def test_a_total_may_be_rounded_but_a_repetition_is_none(follow, table):
    assert len(table("n,time\n1,0.01\n1,0.01\n9000,80.5\n9000,80.5\n")["n"]) == 4
    assert follow("np,time\n1,40.26\n2,20.94\n4,11.34\n7,72.5\n")["np"] == [1, 2, 4]


def test_a_column_named_run_may_name_the_case(follow, table):
    text = "run,np,time\n{0}1,1,8.5\n{0}1,2,4.5\n{0}2,1,85.5\n{0}2,2,45.5\n"
    assert follow(text.format("grid"))["run"] == ["grid1", "grid1", "grid2", "grid2"]
    assert list(table(text.format("rep"))) == ["np", "time"]


def test_a_clock_that_goes_on_after_a_restart_is_asked_about(follow):
    log = "".join(f"clock {500 + 3 * step}\n" for step in range(5))
    assert follow(log, pattern=CLOCK[1]) == {"time": [512]}


def test_rows_that_are_repetitions_read_as_advised(follow):
    found = follow("np,1,2\ntime a,40.5,21\ntime b,41,20.5\n")
    assert found == {"np": [1, 1, 2, 2], "time": [40.5, 41, 21, 20.5]}


@pytest.mark.parametrize("seed", range(3))
def test_the_advice_keeps_a_sampled_input_whose_effect_is_small_but_sure(follow, seed):
    rng, ranks = np.random.default_rng(seed), np.tile([1, 2, 4, 8], 10)
    bandwidth = rng.uniform(100, 1000, 40).round(1)
    times = 100 / ranks / bandwidth**0.2 * rng.lognormal(0, 0.02, 40)
    rows = "".join(f"{p},{b},{t:.3f}\n" for p, b, t in zip(ranks, bandwidth, times, strict=True))
    assert list(follow(f"np,bandwidth,time\n{rows}")) == ["np", "bandwidth", "time"]


def test_sacct_whose_steps_cannot_be_told_from_jobs_is_asked_about(table):
    text = "NCPUS|Elapsed|State\n64|00:02:00|COMPLETED\n32|00:03:00|COMPLETED\n"
    with pytest.raises(UserError, match=r"data\.where\.record=job"):
        table(text)
    assert table(text, where={"record": "job"}) == {"cpus": [64, 32], "time": [120, 180]}


def test_a_nextflow_duration_is_used_only_on_request(follow):
    trace = "task_id\thash\tname\tstatus\tduration\n1\tab/12\tQC (a)\tCOMPLETED\t1m 30s\n"
    assert follow(trace)["time"] == [90]
