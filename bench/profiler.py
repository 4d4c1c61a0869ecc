"""What `profile: mpi` costs: for each call under each installed MPI, and on LAMMPS.

    python bench/profiler.py

Runs with and without the profiler alternate, and each pair gives one difference or ratio.
"""

import argparse
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.stats import bootstrap

from mlperf_predict.measure.job import Job, Outcome
from mlperf_predict.measure.launchers.launcher import make_launcher
from mlperf_predict.resources import WORKLOADS

CALLS = 100
LOOP = f"""
#include <mpi.h>
#include <stdio.h>
int main(void) {{
    double out = 0, in;
    int rank;
    MPI_Status status;
    MPI_Comm pair;  /* not the world, whose ranks need no look-up */
    MPI_Init(0, 0);
    MPI_Comm_dup(MPI_COMM_WORLD, &pair);
    MPI_Comm_rank(pair, &rank);
    double fastest = 1e9;  /* of many short loops, so that other work on the machine does not count */
    for (int loop = 0; loop < 200; loop++) {{
        double start = MPI_Wtime();
        for (int call = 0; call < {CALLS}; call++)
            MPI_Sendrecv(&out, 1, MPI_DOUBLE, !rank, 0, &in, 1, MPI_DOUBLE, !rank, 0, pair, &status);
        if (MPI_Wtime() - start < fastest) fastest = MPI_Wtime() - start;
    }}
    printf("Loop time of %.9f\\n", fastest);
    return MPI_Finalize();
}}
"""


def alternate(argv: Sequence[str], ranks: int, pairs: int) -> tuple[np.ndarray, np.ndarray, Outcome]:
    """The loop's seconds by the program's own clock, without and with the profiler; and a profiled run."""
    plain = Job("plain", argv, {}, ranks)
    profiled = replace(plain, key="profiled", profile="mpi")
    jobs = [job for pair in range(pairs) for job in (plain, profiled)[:: 1 if pair % 2 else -1]]
    outcomes = list(make_launcher("local").run(jobs))

    def seconds(job: Job) -> np.ndarray:
        texts = [outcome.stdout for outcome in outcomes if outcome.job.key == job.key]
        return np.array([float(re.findall(r"Loop time of (\S+)", text)[0]) for text in texts])

    return seconds(plain), seconds(profiled), outcomes[0]


def median_of(values: np.ndarray, unit: str) -> str:
    low, high = bootstrap((values,), np.median, method="percentile").confidence_interval
    return f"{np.median(values):.3g}{unit} (95%: {low:.3g} to {high:.3g})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pairs", type=int, default=60, help="of LAMMPS runs; a sixth as many for each MPI")
    pairs = parser.parse_args().pairs
    with TemporaryDirectory() as folder:
        for compiler in filter(shutil.which, ("mpicc", "mpicc.openmpi")):
            program = str(Path(folder, f"loop-{compiler}"))
            subprocess.run([compiler, "-O2", "-xc", "-", "-o", program], input=LOOP, text=True, check=True)
            plain, profiled, _ = alternate([program], 2, max(pairs // 6, 2))
            added = median_of((profiled - plain) / CALLS * 1e9, " ns")
            alone = np.median(plain) / CALLS * 1e9
            print(f"{compiler}: a call takes {alone:.0f} ns, and the profiler adds {added}")
    lammps = ["lmp", "-in", str(WORKLOADS / "lammps" / "in.argon"), "-var", "cells", "6", "-log", "none"]
    plain, profiled, run = alternate(lammps, 2, pairs)
    calls = run.columns["mpi_calls"]
    added = median_of(100 * (profiled / plain - 1), "%")
    print(f"LAMMPS on 2 ranks: {np.median(plain):.3f} s and {calls:,} calls, and the profiler adds {added}")


if __name__ == "__main__":
    main()
