"""Seeded properties: any dialect reads back the same, and damage gives a table or a UserError."""

import csv
import io
import random
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from mlperf_predict import UserError
from mlperf_predict.table.safe_csv import to_csv

NAMES = [
    "cg",
    "Größe",
    "a,b",
    "x;y",
    'say "hi"',
    "two words",
    "=1+1",
    "@home",
    "-O3",
    "'=quoted",
    "NA",
    "<b>",
]
DAMAGE = [*"0123456789.,;:|#\"'{}[]()\n\t -eE\0é", "nan", "1e999", "null", "true", '""', "9" * 400]


def random_table(rng, names=NAMES):
    rows = rng.randint(3, 7)
    return pd.DataFrame(
        {
            "nodes": [2 ** rng.randint(0, 9) for _ in range(rows)],
            "size": [rng.randint(1, 10**7) for _ in range(rows)],
            "solver": rng.choices(names, k=rows),
            "time": [round(10 ** rng.uniform(-3, 4), 5) for _ in range(rows)],
        }
    )


def as_people_save_it(frame, rng):
    delimiter = rng.choice(",;\t|")
    decimal, thousands = rng.choice([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\xa0"), (".", "'")])
    marks = str.maketrans({",": thousands, ".": decimal})
    unit, factor = rng.choice([("", 1), (" (s)", 1), (" [ms]", 1e3), ("_us", 1e6)])
    case = rng.choice([str.lower, str.upper, str.title])
    rows = [[case(name) for name in ("nodes", "size", "solver", "time" + unit)]]
    rows[0][0] = rng.choice(["", "#", "# "]) + rows[0][0]
    for nodes, size, solver, time in frame.itertuples(index=False):
        solver = f"'{solver}" if solver.startswith("'") else solver
        rows.append(
            [f" {nodes} ", f"{size:,}".translate(marks), solver, f"{time * factor:,.5f}".translate(marks)]
        )
        rows += [[]] * (rng.random() < 0.2)
    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(
        text, delimiter=delimiter, quoting=quoting, lineterminator=rng.choice(["\n", "\r\n", "\r"])
    )
    writer.writerows(rng.choice([[], [["Scaling runs, May"], []], [["Machine", "A"], ["Runs", "12"]]]) + rows)
    return text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]))


def binary(write):
    write(file := io.BytesIO())
    return file.getvalue()


WRITERS = {
    "sheet": as_people_save_it,
    "our own": lambda frame, rng: to_csv(frame),
    "json lines": lambda frame, rng: frame.to_json(orient="records", lines=True),
    "aligned": lambda frame, rng: frame.to_string(index=False, float_format="%.5f", col_space=16),
    "parquet": lambda frame, rng: frame.to_parquet(),
    "xlsx": lambda frame, rng: binary(lambda file: frame.to_excel(file, index=False)),
}


@pytest.mark.parametrize("dialect", WRITERS)
def test_a_table_reads_back_the_same(table, dialect):
    for seed in range(30 if dialect == "sheet" else 4):
        rng = random.Random(seed)
        # Only CSV guards text against spreadsheets; openpyxl would store =1+1 as a formula.
        is_csv = dialect in ("sheet", "our own")
        frame = random_table(rng, NAMES if is_csv else [name for name in NAMES if "=" not in name])
        found = {name.lower(): cells for name, cells in table(WRITERS[dialect](frame, rng)).items()}
        assert found == frame.to_dict("list") | {"time": pytest.approx(frame["time"].tolist(), rel=1e-12)}, (
            seed
        )


def test_written_floats_are_exact_and_no_cell_is_a_formula(table):
    frame = pd.DataFrame({"=name": ["=1+1", "+a", "-b", "@c"], "time": np.random.default_rng(0).random(4)})
    text = to_csv(frame)
    assert not any(line.startswith(tuple("=+-@")) for line in text.splitlines())
    assert table(text) == frame.to_dict("list")


def test_a_table_is_written_as_pandas_writes_it():
    rng = np.random.default_rng(0)
    floats = [*rng.normal(size=200) * 10.0 ** rng.integers(-12, 20, 200), 0.0, -3.0, 1e9, np.inf, np.nan]
    frame = pd.DataFrame(
        {"a,b": floats, "whole": np.round(floats), "n": range(205), "flag": rng.random(205) < 0.5}
    )
    frame["text"] = pd.Categorical(['say "hi"', "two\nlines", None, "é", ""] * 41)
    frame["mixed"] = pd.Series([1, 1.0, True, None, "x"] * 41)
    for part in (frame, frame[["text"]], frame.iloc[:0]):
        assert to_csv(part) == part.to_csv(index=False, lineterminator="\n")


def damaged(content, rng):
    if rng.random() < 0.3:
        return content[: rng.randrange(len(content))]
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(content))
        content = content[:at] + rng.choice(DAMAGE).encode() + content[at + rng.choice([0, 1, 1, 8]) :]
    return content


@pytest.mark.filterwarnings("error")
def test_damage_gives_a_table_or_a_user_error(samples, load):
    rng = random.Random(0)
    files = [text.encode() for text in samples.values()]
    files += [WRITERS[dialect](random_table(rng), rng) for dialect in ("parquet", "xlsx")]
    for content in files:
        for _ in range(10):
            with suppress(UserError):
                times = load(damaged(content, rng)).frame["time"]
                assert len(times)
                assert (np.isfinite(times) & (times > 0)).all()
