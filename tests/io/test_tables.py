"""Finding the one table among whatever else a file holds."""

import bz2
import gzip
import lzma
import random
import re

import pytest

from mlperf_predict import UserError
from mlperf_predict.io import source

CLEAN = {"np": [1, 2, 4], "time": [40.5, 21.25, 11.5]}
PLAIN = "np,time\n1,40.5\n2,21.25\n4,11.5\n"


@pytest.mark.parametrize(
    "text",
    [
        "Ran in 5 minutes.\n\nnp | time\n-- | --\n1 | *40.5*\n2 | `21.25`\n4 | __11.5__\n\nSee a | b.\n",
        "| CPU | Cores |\n|-|-|\n| Rome | 64 |\n| Milan | 32 |\n\n| **np** | time |\n|-|-|\n"
        "| 1 | 40.5 ± 0.2 |\n| 2 | 21.25 +/- 0.1 |\n| 4 | **11.5 s ± 0.1 s** |\n",
        "╔════╦═══════╗\n║ np ║ time ║\n╠════╬═══════╣\n║ 1 ║ 40.5 ║\n║ 2 ║ 21.25 ║\n║ 4 ║ 11.5 ║\n"
        "╚════╩═══════╝\n",
        "+----+------+\n| np | time |\n+====+======+\n| 1 | 40.5 |\n+----+------+\n| 2 | 21.25 |\n"
        "| 4 | 11.5 |\n",
        "np time\n1 40.5 ± 0.3\n2 21.25 ± 0.1\n4 11.5 (3.5x)\n",
        "np,time\nserial,39.1\n1,40.5\n2,21.25\n4,11.5\nAverage,24.42\nTotal,73.25\n",
        PLAIN + "\nSpeed-up\n1,1\n2,1.91\n4,3.52\n",
        PLAIN + "\nnp,efficiency\n1,1\n2,0.95\n4,0.88\n",
        "np,time,,Machine,Rome\n1,40.5,,Cores,64\n2,21.25,,,\n4,11.5,,,\n",
        "run,np,time\n#1,1,40.5\n#2,2,21.25\n#3,4,11.5\n",
        "np,,time\n1,,40.5\n2,,21.25\n4,,11.5\n",
        "np,1,2,4\nTime (ms),40500,21250,11500\nGFLOPS,2.1,4.0,7.4\nSpeedup,1,1.9,3.5\n",
        "> | np | time |\n> |-|-|\n> | 1 | 40.5 &plusmn; 1 |\n"
        "> | 2 | 21.25 [21, 22] |\n> | 4 | $\\mathbf{11.5}$ |\n",
        "|np|time|\n|-|-|\n|1|40.5|\n|2|21.25|\n|4|11.5|\n|size|memory (MB)|\n|-|-|\n|100|74|\n|200|350|\n",
        "|np|time|np|time|\n|-|-|-|-|\n|1|40.5|4|11.5|\n|2|21.25|||\n",
        "|option|default|\n|-|-|\n|-n|100|\n|-t|0.5|\n\n|np|time|\n|-|-|\n|1|40.5|\n|2|21.25|\n|4|11.5|\n",
        "All times are in ms.\n\n# Runs\nOne.\nTwo.\n|np|time|\n|-|-|\n|1|40500|\n|2|21250|\n|4|11500|\n",
        "┏━━┳━━┓\n┃  ┃ Time ┃\n┃ np ┃ (ms) ┃\n┡━━╇━━┩\n│ 1 │ 40500 │\n"
        "│ 2 │ 21250 │\n│ 4 │ 11500 │\n└──┴──┘\n",
        "\\begin{tabular}{rr}\nnp & time \\\\ \\hline\n1 & 40.5 \\\\\n2 & 21.25 \\\\\n"
        "4 & \\textbf{11.5} \\\\\n\\end{tabular}\n",
        "np,Time (mean ± sd),Speed,Min-max (s)\n1,40.5 ± 1,2.4 Melem/s,40.1-41.2\n"
        "2,21.25 ± 1,4.7 Melem/s,21.1-21.9\n4,11.5 ± 1,8.6 Melem/s,11.2-11.8\n",
        "np,time,\n1,40.5,s\n2,21250,ms\n4,11500,ms\n",
        "np,Время (мс),Ускорение\n1,40500,1\n2,21250,1.9\n4,11500,3.5\n",
        "np,time,found\n1,40.5,78498\n2,21.25,78513\n4,11.5,78476\nBest,11.5,\n",
        '{"np": [1, 2, 4], "time": [40.5, 21.25, 11.5]}',
        '{"unit": "ms", "runs": [{"np": 1, "time": 40500}, {"np": 2, "time": 21250}, '
        '{"np": 4, "time": 11500}]}',
        "np,time,errors\n1,40.5,0\n2,21.25,0\n4,11.5,0\n8,0.1,17\n",
        "np,time,error\n1,40.5,0\n2,21.25,0\n4,11.5,0\n8,0.1,1\n",
        "np,time,verified\n1,40.5,yes\n2,21.25,yes\n4,11.5,yes\n8,0.1,no\n",
    ],
)
def test_what_surrounds_a_table_is_no_part_of_it(table, text):
    assert table(text) == CLEAN


@pytest.mark.parametrize(
    "below",
    [
        "\nSpeedup,1,2,4\nomp,1,1.91,3.52\nmpi,1,2,3\n",
        "\nEfficiency (%)\nomp,100,95,88\nmpi,100,100,75\n",
        "\nMemory (MB)\nthreads,1,2,4\nomp,100,105,118\n",
        "\nMean\nall,35.25,18.1,10.75\n",
        "omp,1,1.91,3.52\n",
        "omp,1,0.95,0.88\n",
        "\nAnd in ns/day:\nthreads,1,2,4\nomp,2.1,4.0,7.4\n",
        "Mean,35.25,18.13,10.75\nStd dev,7.4,4.4,1.1\n",
    ],
)
def test_figures_worked_out_below_a_wide_table_are_no_times(table, below):
    assert table("threads,1,2,4\nomp,40.5,21.25,11.5\nmpi,30,15,10\n" + below) == {
        "series": ["omp"] * 3 + ["mpi"] * 3,
        "threads": [1, 2, 4] * 2,
        "time": [40.5, 21.25, 11.5, 30, 15, 10],
    }


@pytest.mark.parametrize(
    "text",
    [
        f"Strong\n{PLAIN}\nBy library\nlibrary,size,wall\nmkl,10,1.5\nblis,10,1.75\n",
        "Strong,,,By library,,\nnp,time,,library,size,wall\n1,40.5,,mkl,10,1.5\n2,21.25,,blis,10,1.75\n"
        "4,11.5,,,,\n",
        "# Strong\nFirst:\n|np|time|\n|-|-|\n|1|40.5|\n|2|21.25|\n|4|11.5|\n# By library\n"
        "|library|size|wall|\n|-|-|-|\n|mkl|10|1.5|\n|blis|10|1.75|\n",
    ],
)
def test_several_tables_are_listed_and_a_setting_picks_one(table, text):
    with pytest.raises(UserError, match=r"(?s)data\.table=1.*1: 'Strong'.*2: 'By library'"):
        table(text)
    assert table(text, table=1) == CLEAN
    assert table(text, table="library")["time"] == table(text, target="wall")["time"] == [1.5, 1.75]


@pytest.mark.parametrize(
    "text",
    [
        "small,,,large,\nnp,time,,np,time\n1,4.5,,1,9.5\n2,2.5,,2,5.5\n",
        "# small\n# np time\n1 4.5\n2 2.5\n\n\n# large\n1 9.5\n2 5.5\n",
        "np,section,time\n1,small,4.5\n2,,2.5\n1,large,9.5\n2,,5.5\n",
        "np,time,section\n1,4.5,small\n2,2.5,\n1,9.5,large\n2,5.5,\n",
        "np,time\nsmall,\n1,4.5\n2,2.5\nlarge,\n1,9.5\n2,5.5\n",
        "section,np,time\nsmall,1,4.5\n,2,2.5\nsmall total,3,7\nlarge,1,9.5\n,2,5.5\nlarge total,3,15\n",
    ],
)
def test_a_label_written_once_holds_for_its_block(table, text):
    assert table(text) == {
        "section": ["small"] * 2 + ["large"] * 2,
        "np": [1, 2] * 2,
        "time": [4.5, 2.5, 9.5, 5.5],
    }


def test_a_number_written_once_holds_in_any_column(table):
    expected = {"np": [1, 2] * 2, "size": [10, 10, 20, 20], "time": [4.5, 2.5, 9.5, 5.5]}
    assert table("np,time,size\n1,4.5,10\n2,2.5,\n1,9.5,20\n2,5.5,\n") == expected
    assert table("np,size,time\n1,10,4.5\n2,,2.5\n1,20,9.5\n2,,5.5\n") == expected


def test_a_title_picks_one_of_the_blocks_under_the_same_header(table):
    text = f"Weak scaling\nnp,time\n1,9\n2,9.5\n\nStrong scaling\n{PLAIN}"
    assert table(text, table="strong") == CLEAN


def test_untitled_runs_that_start_afresh_are_repetitions_only_if_their_times_agree(table):
    assert "section" not in table(PLAIN + "\n1,41\n2,21\n4,12\n")
    assert table(PLAIN + "\n1,160\n2,85\n4,44\n")["section"] == ["table 1"] * 3 + ["table 2"] * 3


@pytest.mark.parametrize(
    "text",
    [
        "op,time\nsum,1.5\nprod,1.75\nmax,1.25\nmin,1.3\n",
        "phase,np,time\nio,1,1.5\nsolve,1,8\ntotal,1,9.5\nio,2,1.5\nsolve,2,4\ntotal,2,5.5\n",
        "mode,np,time\nserial,1,9\nmpi,1,9.5\nmpi,2,5\n",
        "flags,np,time\n-O2,1,4\n,1,9\n-O2,2,2\n,2,5\n",
    ],
)
def test_categories_that_only_sound_like_totals_or_gaps_stay(table, text):
    cells = [line.split(",")[0] or "none" for line in text.splitlines()[1:]]
    assert next(iter(table(text).values())) == cells


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_a_compressed_file_reads_as_its_content_within_the_limit(table, monkeypatch, pack):
    assert table(pack(PLAIN.encode())) == CLEAN
    with pytest.raises(UserError, match="cut-off"):
        table(pack(PLAIN.encode())[:-9])
    monkeypatch.setattr(source, "MAX_BYTES", 1000)
    with pytest.raises(UserError, match="limit"):
        table(pack(PLAIN.encode() * 100))


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Кластер", "utf-16"), ("Кластер", "utf-16-le"), ("集群", "utf-8"), ("é", "utf-8")]
    + [(name, "cp1251") for name in ("Кластер", "узлы", "потоки")]
    + [(name, "cp1252") for name in ("Größe", "café", "tamaño", "núcleos", "nœuds", "execução")],
)
def test_one_word_above_the_figures_is_enough_to_show_the_encoding(table, name, encoding):
    rng = random.Random(400)
    figures = "".join(
        f"{rng.randint(1, 9)}00;{2 ** rng.randint(0, 6)};{rng.uniform(1, 50):.2f}\n" for _ in range(400)
    )
    assert next(iter(table(f"{name} n;nodes;time\n{figures}".encode(encoding)))) == f"{name} n"


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Ломоносов", "cp1251"), ("║ a ║", "utf-8"), ("2 ± 1", "utf-8")]
    + [(name, "cp1252") for name in ("Größe", "café", "São Paulo", "nœuds", "Århus", "tamaño")],
)
def test_one_label_is_enough_to_show_the_encoding(table, name, encoding):
    text = f"machine,solver,nodes,time\n{name},gmres,1,3.5\n" + "local,gmres,2,2.5\n" * 3
    assert table(text.encode(encoding))["machine"][0] == name


@pytest.mark.parametrize(("name", "encoding"), [("Кластер", "cp1251"), ("集群", "gbk"), ("Łódź", "cp1250")])
def test_any_code_page_can_be_named(table, name, encoding):
    assert table(f"machine,time\n{name},3.5\n".encode(encoding), encoding=encoding)["machine"] == [name]
    with pytest.raises(UserError, match="is unknown"):
        table(PLAIN, encoding="klingon")


@pytest.mark.parametrize("name", ["BM_sort", "\x1b[32mBM_sort\x1b[0m"])
def test_text_that_looks_like_an_image_or_holds_colour_codes_is_text(table, name):
    assert table(f"{name},time\n1,2.5\n") == {"BM_sort": [1], "time": [2.5]}


def surrounded(rng):
    """A file round a known table, and that table."""
    counts, sizes = (
        rng.choice([[1, 2, 4, 8], [1, 3, 6, 12, 24]]),
        rng.sample([100, 250, 800], rng.randint(1, 2)),
    )
    runs = [(n, p, round(n * (0.03 + 1 / p) * rng.uniform(0.95, 1.05), 2)) for n in sizes for p in counts]
    first = {n: time for n, _, time in reversed(runs)}
    extras = {
        "S(p)": lambda n, p, time: round(first[n] / time, 2),
        "efficiency": lambda n, p, time: round(first[n] / time / p, 2),
        "GFLOPS": lambda n, p, time: round(n**2 / time, 1),
        "setup_time": lambda n, p, time: round(time * rng.uniform(0.05, 0.1), 3),
        "requested time": lambda n, p, time: "01:00:00",
        "date": lambda n, p, time: f"2026-03-{1 + p:02}",
        "correct": lambda n, p, time: "true",
    }
    columns = {"np": lambda n, p, time: p, "target": None} | dict(
        rng.sample(list(extras.items()), rng.randint(0, 3))
    )
    names = ["size", "np", *rng.sample(list(columns)[1:], len(columns) - 1)]
    written = rng.choice(["{}", "{}", "{} ± 0.3", "**{}**", "{} s"])
    columns["target"] = lambda n, p, time: written.format(time)
    once = rng.random() < 0.3
    rows = [
        ["" if once and p > 1 else n, *(columns[name](n, p, time) for name in names[1:])]
        for n, p, time in runs
    ]
    if rng.random() < 0.3:
        rows.append(
            [
                "Total",
                *(round(sum(run[2] for run in runs), 2) if name == "target" else "" for name in names[1:]),
            ]
        )
    if rng.random() < 0.3 and not once:
        rows.insert(0, [rows[0][0], "Seq", *rows[0][2:]])
    target = rng.choice(["time", "T(p)", "Elapsed (s)", "wall_time"])
    grids = [[[target if name == "target" else name for name in names], *rows]]
    others = [
        [["np", "speedup"], *([p, round(p**0.9, 2)] for p in counts)],
        [["compiler", "time"], ["gcc", 7.31], ["clang", 6.82]],
        [["ranks", "cells", "weak"], *([p, 1000 * p, round(9 + p / 7, 2)] for p in counts)],
    ]
    for other in rng.sample(others, rng.randint(0, 2)):
        grids.insert(rng.randint(0, len(grids)), other)
    return laid_out([[list(map(str, row)) for row in grid] for grid in grids], rng), runs


def laid_out(grids, rng):
    style, delimiter = rng.choice(["stacked", "beside", "markdown", "box"]), rng.choice(",;\t")
    if style == "beside":
        height = max(map(len, grids))
        padded = [[[*row, ""] for row in grid + [[""] * len(grid[0])] * height] for grid in grids]
        return "\n".join(delimiter.join(cell for grid in padded for cell in grid[at]) for at in range(height))
    bar, rule = {
        "stacked": (delimiter, []),
        "markdown": (" | ", ["|---|---|"]),
        "box": (" │ ", ["├───┼───┤"]),
    }[style]
    parts = []
    for header, *rows in grids:
        edge = bar.strip() * bool(rule)
        lines = [edge + bar.join(row) + edge for row in [header, *rows]]
        title = rng.choice([[], ["Results"], ["## Measured on 2 nodes", ""]])
        parts.append("\n".join([*title, lines[0], *rule, *lines[1:]]))
    return "\n\n".join(parts)


def test_a_known_table_comes_back_or_is_among_those_listed_and_never_another(table):
    refused = 0
    for seed in range(60):
        text, runs = surrounded(random.Random(seed))
        try:
            found = table(text)
        except UserError as error:
            refused += 1
            found = table(text, table=re.search(r"(\d): .*: size, np", str(error))[1])
        assert list(found) == ["size", "np", "time"], text
        assert sorted(zip(*found.values(), strict=True)) == sorted(runs), text
    assert 0 < refused < 45
