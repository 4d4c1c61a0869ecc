"""Read a million CSV rows, as a ratio to pandas.read_csv in the same run.

    python bench/reading.py [ROWS]

The table is generated: this measures reading, and its times mean nothing.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from mlperf_predict import read_measurements

REPETITIONS = 3


def generated_table(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "processors": 2 ** rng.integers(0, 10, rows),
            "size": 1000 * rng.integers(1, 100, rows),
            "solver": rng.choice(["cg", "gmres", "bicgstab"], rows),
            "time": rng.lognormal(size=rows),
        }
    )


def best_seconds(read: Callable[[], pd.DataFrame], expected: pd.DataFrame) -> float:
    seconds = []
    for _ in range(REPETITIONS):
        start = time.perf_counter()
        table = read()
        seconds.append(time.perf_counter() - start)
    pd.testing.assert_frame_equal(table, expected, check_dtype=False)
    return min(seconds)


def main(rows: int) -> None:
    table = generated_table(rows)
    print(f"{rows:,} rows, best of {REPETITIONS}, measured")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "runs.csv")
        for dialect, sep, decimal in (("commas", ",", "."), ("semicolons and decimal commas", ";", ",")):
            table.to_csv(path, index=False, sep=sep, decimal=decimal)
            ours = best_seconds(partial(read_measurements, path), table)
            # pandas is told the dialect, which we have to find out.
            peer = best_seconds(partial(pd.read_csv, path, sep=sep, decimal=decimal), table)
            print(f"{dialect}: {ours:.2f} s, pandas.read_csv {peer:.2f} s, ratio {ours / peer:.1f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
