"""The short law's log error on fixed tasks, beside the peers' if the folder above has a peers.csv.

python bench/law.py TASKS
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from mlperf_predict.models.laws.search import fit_law
from mlperf_predict.report.law_notation import as_text
from mlperf_predict.report.terminal import show

PEERS = ["extra_p", "power_law"]  # those that also give a formula


def score(task: Path) -> dict[str, str | float]:
    train, test = pd.read_csv(task / "train.csv"), pd.read_csv(task / "test.csv")
    law = fit_law(train.drop(columns="time"), train["time"].to_numpy())
    error = 100 * np.abs(np.log(law.predict(test) / test["time"])).mean()
    return {"task": task.name, "law": as_text(law), "log_error": error}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tasks", type=Path, help="a folder of NAME/train.csv and NAME/test.csv")
    tasks = parser.parse_args().tasks
    table = pd.DataFrame(score(train.parent) for train in sorted(tasks.glob("*/train.csv")))
    if (published := tasks.resolve().parent / "peers.csv").exists():
        errors = pd.read_csv(published, index_col=[0, 1]).iloc[:, 0].unstack()
        table = table.join(errors[PEERS], on="task")
    show(table, "Mean |ln(predicted / measured)| x 100 on the test rows")


if __name__ == "__main__":
    main()
