"""Tables as people keep them."""

import datetime
import io

import openpyxl
import pandas as pd
import pytest

from mlperf_predict import UserError

CLEAN = {"np": [1, 2], "time": [4.0, 2.5]}


@pytest.mark.parametrize(
    "text",
    [
        "Results, cluster A\n\nnp,time\n1,4\n2,2.5",
        "sep=;\nnp;time;\n1;4\n;;\n2;2,5\n",
        "Exported,2024-01-05\nnp,time\n1,4\n2,2.5\nTotal,6.5\n",
        "# np time\n1 4\n# again\n2 2.5\n",
        "NP,TIME\n1,4\nNP,TIME\n2,2.5\n",
        "np   Mean time (s)\n1 4\n2 2,5\n",
        "```\n| np | time |\n|---|--:|\n| 1 | 4 s |\n| 2 | 2500 ms |\n```\n",
        "np,time\n,ms\n1,4000\n2,2500\n",
        "Times in ms\nnp,time\n1,4000\n2,2500\n",
        "np,time,unit\n1,4,s\n2,2500,ms\n",
        'np,time [msec]\n1,"4,000.0"\n2,"2,500"\n',
        "np;Zeit (µs)\n1;4.000.000\n2;2 500 000,0\n",
        "np,real,user\n1,0m4.0s,0m3.9s\n2,0m2.5s,0m4.9s\n",
        "np,elapsed\n1,00:00:04\n2,0:02.5\n",
        "time,np,duration_ms\n2024-01-01 10:00,1,4000\n2024-01-02 11:00,2,2500\n",
        "np,Time (s) for N=10,000\n1,4\n2,2.5\n",
        '[{"np": 1, "time": 4}, {"np": 2, "time": "2.5 s"}]',
    ],
)
def test_a_sheet_gives_the_same_table_however_it_was_saved(table, text):
    assert table(text) == CLEAN


@pytest.mark.parametrize(
    ("cells", "sizes"),
    [
        (["4 KiB", "1 MiB"], [4096, 2**20]),
        (["64K", "1M"], [65536, 2**20]),
        (["10K", "1M"], [10_000, 10**6]),
        (["512", "2 kB"], [512, 2000]),
    ],
)
def test_sizes_in_cells_become_numbers(table, cells, sizes):
    assert table("size,time\n{},1\n{},2\n".format(*cells))["size"] == sizes


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("np;time\n1;1,234\n2;2,345\n", {"decimal": "comma"}, {"np": [1, 2], "time": [1.234, 2.345]}),
        ("n;time\n500;1\n1.000;2\n", {"decimal": "comma"}, {"n": [500, 1000], "time": [1, 2]}),
        ("np,time\n1,4\n2,2500 ms\n", {"unit": "s"}, CLEAN),
        ("np,time_min\n1,4\n2,2.5\n", {"unit": "min"}, {"np": [1, 2], "time": [240, 150]}),
        ("np,io_time,cpu_wait_s,mpi_time\n1,4,1.5,1\n2,2.5,1.7,2\n", {"target": "IO_time"}, CLEAN),
        ("np,y\n1,4\n2,2.5\n", {"target": "y"}, CLEAN),
        ("1,4\n2,2.5\n", {"columns": ["np", "time"]}, CLEAN),
        ("n,1,2\n5,4,2.5\n", {"across": "np"}, {"n": [5, 5], **CLEAN}),
        (
            "n,mkl,blis\n5,4.5,2\n",
            {"across": "blas"},
            {"n": [5, 5], "blas": ["mkl", "blis"], "time": [4.5, 2]},
        ),
        ("n,np,time\n5,1,4\n,2,2.5\n", {"exclude": ["n"]}, CLEAN),
    ],
)
def test_an_ambiguous_sheet_names_the_setting_that_settles_it(table, text, settings, expected):
    with pytest.raises(UserError, match=rf"data\.{next(iter(settings))}"):
        table(text)
    assert table(text, **settings) == expected


@pytest.mark.parametrize(
    ("header", "axis"),
    [
        ("n,1 thread,2 threads", "threads"),
        ("n,np=1,np=2", "np"),
        ("n/ranks,1,2", "ranks"),
        ("n,time_1_proc,time_2_procs", "procs"),
    ],
)
def test_a_column_for_each_process_count_becomes_a_row_for_each(table, header, axis):
    assert table(f"{header}\n5,4,2.5\n6,8,\n") == {"n": [5, 5, 6], axis: [1, 2, 1], "time": [4, 2.5, 8]}


def test_a_column_for_each_repetition_leaves_its_summaries_out(table):
    text = "np,Run 1 (ms),Run 2 (ms),Average,Speed-up\n1,4,6,5,1\n2,2,4,3,1.7\n"
    assert table(text) == {"np": [1, 1, 2, 2], "time": [0.004, 0.006, 0.002, 0.004]}


@pytest.mark.parametrize(
    "text", ["N=1\nnp,time\n1,4\n\nN=2\nnp,time\n1,8\n", "np,time\nN=1\n1,4\nN=2\n1,8\n"]
)
def test_titled_blocks_stay_apart(table, text):
    assert table(text) == {"section": ["N=1", "N=2"], "np": [1, 1], "time": [4, 8]}


def test_rows_that_cannot_be_used_are_reported_with_their_lines(load):
    text = "np,time,status\n1,4,ok\n2,60,TIMEOUT\n\n4,,ok\n"
    text += "8,gave up,ok\n16,0,ok\n32,1,5,ok\n#64,1,ok\n2,2.5,ok\n"
    measurements = load(text)
    assert measurements.frame["time"].tolist() == [4, 2.5]
    assert sorted(row.line for row in measurements.skipped) == [5, 6, 7, 8, 9]
    assert measurements.lower_bounds.to_dict("list") == {"np": [2], "time": [60]}


def test_a_large_file_keeps_its_line_numbers(load):
    rows = [f"{1 + row % 8},{1 + row / 7}" for row in range(15_000)]
    rows[14_000] = "1,-3"
    measurements = load("Title\nnp,time\n" + "\n".join(rows))
    assert [row.line for row in measurements.skipped] == [14_003]
    assert measurements.frame["time"].iloc[-1] == 1 + 14_999 / 7


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("np,time\n", "empty table"),
        ("np,time\n1,0\n2,-1\n", "must be positive"),
        ("np,time\n1,4,5\n2,2,5\n", "3 fields under a header of 2"),
        ('np,name,time\n1,"a,4\n2,b,2\n4,c,1\n', "line 2 .* never closed"),
        ("np,time\n1,4\nsize,time\n9,2\n", "another table starts in line 3"),
        ('{"a":' * 60 + "1" + "}" * 60, "nested deeper"),
        ("[" * 100_000, "nested deeper"),
        (",".join(f"c{n}" for n in range(2001)) + "\n" + "1," * 2000 + "1", "beyond the limits"),
    ],
    ids=lambda value: value[:20],
)
def test_a_table_without_measurements_says_why(load, text, cause):
    with pytest.raises(UserError, match=cause):
        load(text)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def saved(book):
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_a_workbook_is_read_through_merged_cells_and_durations(table):
    rows = [["Runs"], [], ["n", "np", "time"], [1.234, 1, datetime.timedelta(seconds=4)], [None, 2, "2,5 s"]]
    book = workbook(notes=[["Ask before use"]], runs=rows)
    book["runs"].merge_cells("A4:A5")
    assert table(saved(book)) == {"n": [1.234, 1.234], **CLEAN}


def test_several_sheets_of_times_need_a_choice(table):
    book = saved(workbook(old=[["np", "time"], [1, 9]], new=[["np", "time"], [1, 4], [2, 2.5]]))
    with pytest.raises(UserError, match=r"data\.sheet"):
        table(book)
    assert table(book, sheet="new") == CLEAN


def test_parquet_durations_and_indexes_are_read(table):
    frame = pd.DataFrame({"time": pd.to_timedelta([4, 2.5], unit="s")}, index=pd.Index([1, 2], name="np"))
    assert table(frame.to_parquet()) == CLEAN


def test_nested_records_and_lists_of_times_are_flattened(samples, table):
    assert table(samples["records"]) == {"nodes": [1, 1, 2], "job.size": [5, 5, 5], "time": [2, 2.5, 1]}


@pytest.mark.parametrize("comment", ["# by hand", "// one\n\n// two", "/* one,\n two */"])
@pytest.mark.parametrize("layout", ["[\n%s\n]", '{\n"results": [%s]}', "%s"])
def test_comments_above_json_are_passed_over(table, comment, layout):
    records = '{"np": 1, "time": 4},\n{"np": 2, "time": 2.5}'
    assert table(f"{comment}\n{layout % records}\n") == CLEAN
