"""The output of benchmarks, profilers and Slurm."""

import pytest

from mlperf_predict import UserError


def reasons(measurements):
    return {row.line: row.reason for row in measurements.skipped}


def test_each_osu_test_in_a_log_is_read_by_its_own_title_and_header(samples, table, load):
    found = table(samples["osu"])
    assert found["benchmark"] == ["iallreduce", "bibw", "mbw_mr", "latency"]
    assert found["processors"] == [16, 2, 8, 2]
    assert found["message_bytes"] == [4, 1000, 1, 0]
    assert found["time"] == pytest.approx([50e-6, 2 * 1000 / 2000e6, 4 / 2e6, 1.25e-6])
    assert list(reasons(load(samples["osu"]))) == [11, 21]


def test_a_log_that_ends_inside_a_number_loses_that_row(table):
    assert table("# OSU MPI Latency Test v5.8\n# Size  Latency (us)\n1  1.50\n2  12")["time"] == [1.5e-6]


def test_launches_of_unknown_size_are_not_pooled(table):
    launch = "# OSU MPI Allreduce Latency Test v7.4\n# Size  Avg Latency(us)\n4  {}\n"
    log = launch.format("1.00") + launch.format("9.00")
    assert len(set(table(log)["launch"])) == 2
    assert "launch" not in table(log, exclude=["launch"])
    assert table(log, constants={"processors": 8})["processors"] == [8, 8]


def test_imb_blocks_are_bound_by_their_own_headers(samples, table, load):
    assert table(samples["imb"]) == {
        "benchmark": ["PingPong", "Multi-Barrier", "Ibcast"],
        "processors": [2, 4, 8],
        "groups": [1, 2, 1],
        "message_bytes": [8, 0, 8],
        "time": [1.5e-6, 5e-6, 9e-6],
    }
    assert reasons(load(samples["imb"])) == {8: "PingPong reported out-of-mem"}
    assert table(samples["imb"], target="t_avg")["time"] == [4e-6]


def test_nccl_rows_survive_tags_and_interruptions_but_not_wrong_results(samples, table, load):
    found = table(samples["nccl"])
    assert (found["time"], found["processors"], found["nodes"]) == ([12.0, 70e-6], [2, 2], [2, 2])
    assert found["benchmark"] == ["all_reduce"] * 2
    assert table(samples["nccl"], target="in_place_time")["time"] == [62e-6, 63e-6]
    assert list(reasons(load(samples["nccl"]))) == [9]


def test_one_log_may_hold_several_tools(samples, table):
    found = table(samples["osu"] + samples["imb"] + samples["nccl"], where={"message_bytes": 8})
    assert found["benchmark"] == ["PingPong", "Ibcast", "all_reduce"]


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("extrap_text", {"p": [2, 2, 4], "n": [10] * 3, "region": ["solve #1"] * 3, "time": [4, 4.5, 2]}),
        ("extrap_json", {"p": [2, 2, 4], "region": ["main"] * 3, "time": [4, 4.5, 2]}),
        ("extrap_ids", {"p": [2], "region": ["main"], "time": [4]}),
        ("extrap_lines", {"p": [2, 2, 4], "n": [5, 5, 6], "time": [4, 4.5, 2]}),
        ("talpas", {"p": [2], "region": ["a;b"], "time": [4]}),
    ],
)
def test_every_form_of_extrap_gives_a_row_a_repetition(samples, table, form, expected):
    assert table(samples[form], exclude=[] if form == "extrap_lines" else ["metric"]) == expected


def test_other_extrap_metrics_and_units_are_read_on_request(samples, table):
    assert table(samples["extrap_text"], where={"metric": "visits"})["time"] == [7, 8]
    assert table(samples["extrap_text"], unit="ms")["time"] == [0.004, 0.0045, 0.002]


def test_a_missing_extrap_data_line_is_refused_since_it_shifts_the_rest(samples, load):
    with pytest.raises(UserError, match="line 8, but there are 2 POINTS"):
        load(samples["extrap_text"].replace("DATA 2\n", ""))


def test_hyperfine_commands_lose_their_parameters_and_failed_runs(samples, table, load):
    assert table(samples["hyperfine"]) == {
        "command": ["./lu2 -n {n}"] * 3,
        "n": [2, 2, 4],
        "time": [1.4, 1.6, 0.8],
    }
    assert reasons(load(samples["hyperfine"])) == {1: "run 2 failed with exit code 1"}
    assert table(samples["hyperfine_csv"]) == {
        "command": ["./lu2 -n {n}"] * 2,
        "n": [2, 4],
        "time": [1.5, 0.8],
    }


def test_google_benchmark_gives_runs_or_else_their_median(samples, table, load):
    assert table(samples["google"]) == {
        "benchmark": ["Sort/random", "Copy"],
        "arg1": [8, 8192],
        "threads": [2, 1],
        "time": [5e-3, 20e-6],
    }
    assert "no device" in reasons(load(samples["google"]))[6]


def test_sacct_gives_completed_jobs_or_on_request_their_steps(samples, table, load):
    assert table(samples["sacct"]) == {"job_name": ["lu"], "nodes": [16], "cpus": [2048], "time": [86430]}
    assert reasons(load(samples["sacct"])) == {5: "the job is CANCELLED"}
    assert table(samples["sacct"], where={"record": "step"})["time"] == [600]


def test_sacct_without_a_header_asks_for_the_columns(samples, table):
    header, rows = samples["sacct"].split("\n", 1)
    with pytest.raises(UserError, match=r"data\.columns"):
        table(rows)
    assert table(rows, columns=header.split("|")[:-1]) == table(samples["sacct"])


def test_saccts_aligned_table_is_read_by_its_dashes(table):
    text = (
        "JobID      JobName  Partition  NCPUS    Elapsed      State\n"
        "-------- --------- ---------- ------ ---------- ----------\n"
        "7           my job    compute      4   00:01:00  COMPLETED\n"
        "7.batch      batch                 4   00:01:00  COMPLETED\n"
    )
    assert table(text) == {"job_name": ["my job"], "partition": ["compute"], "cpus": [4], "time": [60]}


def test_what_a_header_says_of_buffers_and_threads_keeps_osu_tests_apart(table):
    test = (
        "# Number of Sender threads: {}\n# OSU MPI_Get-CUDA Latency Test v7.4\n"
        "# Rank 0 Memory on HOST (H) and Rank 1 Memory on {}\n# Size [B]  Latency [us]  Validation\n"
        "8  1.50  passed\n16  0.10  failed\n"
    )
    found = table(test.format(1, "HOST (H)") + test.format(4, "DEVICE (D)"))
    assert (found["buffers"], found["sender_threads"], found["time"]) == (
        ["H H", "H D"],
        [1, 4],
        [1.5e-6] * 2,
    )


def test_imbs_message_rates_become_the_time_a_message(table):
    block = "# Benchmarking {}\n# #processes = 8\n#bytes #repetitions Mbytes/sec Msg/sec\n2 9 16.00 8000000\n"
    assert table(block.format("Uniband") + block.format("Biband"))["time"] == [0.5e-6, 1e-6]


def test_nccl_keeps_groups_gpus_and_clocks_apart(samples, table):
    other = (
        samples["nccl"]
        .replace("cputime", "time")
        .replace("] GPU", "] H100")
        .replace("1 Group  0", "1 Group  1")
    )
    found = table(samples["nccl"] + other, where={"message_bytes": 8})
    assert (found["processors"], found["groups"]) == ([2, 1], [1, 2])
    assert (found["gpu"], found["clock"]) == (["GPU", "H100"], ["cpu", "real"])


def test_a_manual_clock_stays_apart_also_after_other_output(table):
    entries = '{"name": "K/8", "real_time": 50}, {"name": "K/8/manual_time", "real_time": 5}'
    found = table(f'Running ./a\n{{\n"context": {{}}, "benchmarks": [{entries}]}}\nDone.\n')
    assert (found["clock"], found["time"]) == (["real", "manual"], [50e-9, 5e-9])


def test_sacct_joins_a_jobs_parts_names_its_gpus_and_skips_what_was_requeued(table):
    text = (
        "JobID|JobName|AllocTRES|Elapsed|State\n"
        "7+0|a|cpu=2,node=1|00:01:00|COMPLETED\n7+0.0|a.x|cpu=2,node=1|00:01:00|COMPLETED\n"
        "7+1|a|cpu=16,gres/gpu:h100=8,node=2|00:01:01|COMPLETED\n"
        "8|a|cpu=8,gres/gpu=2,gres/gpu:a40=2,node=1|00:03:00|COMPLETED\n"
        "9|a|cpu=8,node=1|00:50:00|NODE_FAIL\n9|a|cpu=8,node=1|00:00:30|COMPLETED\n"
    )
    found = table(text, exclude=["job_name"])
    assert found == {
        "nodes": [3, 1],
        "cpus": [18, 8],
        "gpus": [8, 2],
        "gpu_type": ["h100", "a40"],
        "time": [61, 180],
    }


def test_steps_under_an_id_that_was_cut_short_are_no_jobs(table):
    rows = [
        ("JobID", "JobName", "Partition", "Elapsed"),
        ("-" * 9,) * 4,
        ("1234567_+", "a", "main", "00:01:00"),
    ]
    rows += [("1234567_+", "batch", "", "00:01:00"), ("1234567_+", "a.x", "", "00:00:40")]
    assert table("\n".join(" ".join(f"{cell:>9}" for cell in row) for row in rows))["time"] == [60]
    with pytest.raises(UserError, match="-P"):
        table("\n".join(" ".join(f"{cell:>9}" for cell in (*row[:2], row[3])) for row in rows))
