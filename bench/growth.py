"""How the time and memory of training grow with the table.

    python bench/growth.py [--method mlp] [--json]

Runs `mlperf-predict train` on synthetic tables of 6 inputs, every row its own configuration.
Each figure is a whole process, start-up and file reading included.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

COMMAND = Path(sys.executable).with_name("mlperf-predict")
MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


def synthetic_runs(rows: int) -> pd.DataFrame:
    """A planted law of computation and communication, with 3% noise."""
    random = np.random.default_rng(rows)
    runs = pd.DataFrame(
        {
            "processors": 2 ** random.integers(0, 9, rows),
            "size": np.rint(10 ** random.uniform(3, 6, rows)),
            "steps": random.integers(10, 1000, rows),
            "clock": random.uniform(2, 4, rows).round(2),
            "bandwidth": np.rint(10 ** random.uniform(2, 4, rows)),
            "halo": random.integers(1, 5, rows),
        }
    )
    computation = 1e-5 * runs["size"] / (runs["processors"] * runs["clock"])
    communication = (
        1e-3 * runs["halo"] * np.sqrt(runs["size"]) * np.log2(runs["processors"]) / runs["bandwidth"]
    )
    return runs.assign(time=runs["steps"] * (computation + communication) * random.lognormal(0, 0.03, rows))


def measure(table: pd.DataFrame, folder: str, *settings: str) -> dict[str, float]:
    table.to_csv(Path(folder, "table.csv"), index=False)
    start = time.perf_counter()
    inputs = f"data.inputs=[{','.join(table.columns.drop('time'))}]"
    arguments = [str(COMMAND), "train", "data.path=table.csv", inputs, *settings]
    with subprocess.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"train failed on {len(table):,} rows.")
    return {
        "rows": len(table),
        "wall_seconds": time.perf_counter() - start,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_gib": usage.ru_maxrss * MAXRSS_BYTES / 2**30,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--method", default="ensemble")
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--json", action="store_true", help="print a list of records")
    arguments = parser.parse_args()

    with TemporaryDirectory() as folder:
        records = [
            measure(synthetic_runs(rows), folder, f"method={arguments.method}", f"out=run{rows}")
            for rows in arguments.rows
        ]
    table = pd.DataFrame(records).round(2).to_string(index=False)
    print(json.dumps(records, indent=1) if arguments.json else table)


if __name__ == "__main__":
    main()
