"""Correct digits on NIST's certified nonlinear regression problems, beside SciPy's.

    python bench/nist.py FOLDER [--json]

FOLDER holds the 27 .dat files of the Statistical Reference Datasets. Each is solved from both
of its starting points. A run scores its worst parameter, from 0 to the 11 digits that NIST certifies.
"""

import argparse
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.optimize
import torch
from torch import Tensor, atan, cos, exp, pi, sin

from mlperf_predict.optim import least_squares

CERTIFIED_DIGITS = 11
SOLVED_DIGITS = 4


def saturation(b: Tensor, x: Tensor) -> Tensor:
    return b[0] * (1 - exp(-b[1] * x))


def damped_reciprocal(b: Tensor, x: Tensor) -> Tensor:
    return exp(-b[0] * x) / (b[1] + b[2] * x)


def three_decays(b: Tensor, x: Tensor) -> Tensor:
    return b[0] * exp(-b[1] * x) + b[2] * exp(-b[3] * x) + b[4] * exp(-b[5] * x)


def decay_and_two_peaks(b: Tensor, x: Tensor) -> Tensor:
    peaks = b[2] * exp(-((x - b[3]) ** 2) / b[4] ** 2) + b[5] * exp(-((x - b[6]) ** 2) / b[7] ** 2)
    return b[0] * exp(-b[1] * x) + peaks


def rational(b: Tensor, x: Tensor) -> Tensor:
    degree = len(b) // 2
    powers = x[:, None] ** torch.arange(degree + 1)
    return powers @ b[: degree + 1] / (1 + powers[:, 1:] @ b[degree + 1 :])


def three_cycles(b: Tensor, x: Tensor) -> Tensor:
    def cycle(period: Tensor | float, weights: Tensor) -> Tensor:
        return weights[0] * cos(2 * pi * x / period) + weights[1] * sin(2 * pi * x / period)

    return b[0] + cycle(12, b[1:3]) + cycle(b[3], b[4:6]) + cycle(b[6], b[7:9])


MODELS: dict[str, Callable[..., Tensor]] = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": saturation,
    "Chwirut1": damped_reciprocal,
    "Chwirut2": damped_reciprocal,
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": three_cycles,
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1": decay_and_two_peaks,
    "Gauss2": decay_and_two_peaks,
    "Gauss3": decay_and_two_peaks,
    "Hahn1": rational,
    "Kirby2": rational,
    "Lanczos1": three_decays,
    "Lanczos2": three_decays,
    "Lanczos3": three_decays,
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1a": saturation,
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x1, x2: b[0] - b[1] * x1 * exp(-b[2] * x2),
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - atan(b[2] / (x - b[3])) / pi,
    "Thurber": rational,
}


@dataclass(frozen=True)
class Reference:
    residuals: Callable[[Tensor], Tensor]
    starts: Tensor
    certified: np.ndarray

    def digits(self, found: np.ndarray) -> float:
        worst = np.nan_to_num(np.abs(found / self.certified - 1), nan=1).max()
        return float(np.log10(1 / np.clip(worst, 10.0**-CERTIFIED_DIGITS, 1)))


def read_reference(path: Path) -> Reference:
    text = path.read_text()
    parameters = np.loadtxt(re.findall(r"^\s*b\d+\s*=(.*)$", text, flags=re.MULTILINE))
    y, *x = torch.tensor(np.loadtxt(text.rpartition("Data:")[2].splitlines()[1:]).T.copy())
    response = y.log() if "log[y]" in text else y
    model = MODELS[path.stem]
    return Reference(lambda b: model(b, *x) - response, torch.tensor(parameters.T[:2]), parameters[:, 2])


def solve_with_scipy(reference: Reference, start: Tensor, method: str) -> np.ndarray:
    """With the same exact Jacobians, and tolerances as tight as it takes."""
    jacobian = torch.func.jacrev(reference.residuals)
    with np.errstate(all="ignore"):
        return scipy.optimize.least_squares(
            lambda b: reference.residuals(torch.tensor(b)).numpy(),
            start.numpy(),
            lambda b: jacobian(torch.tensor(b)).numpy(),
            method=method,
            ftol=1e-15,
            xtol=1e-15,
            gtol=1e-15,
            max_nfev=10_000,
        ).x


def score(path: Path) -> list[dict[str, object]]:
    reference = read_reference(path)
    return [
        {
            "problem": path.stem,
            "start": number,
            "iterations": (fit := least_squares(reference.residuals, start)).iterations,
            "ours": reference.digits(fit.x.numpy()),
            "scipy_trf": reference.digits(solve_with_scipy(reference, start, "trf")),
            "scipy_lm": reference.digits(solve_with_scipy(reference, start, "lm")),
        }
        for number, start in enumerate(reference.starts, 1)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "folder", type=Path, nargs="?", default=Path(__file__).resolve().parents[2] / "shared/nist"
    )
    parser.add_argument("--json", action="store_true", help="print a list of records")
    arguments = parser.parse_args()
    paths = [arguments.folder / f"{name}.dat" for name in MODELS]
    if missing := [path for path in paths if not path.is_file()]:
        parser.error(f"{missing[0]} is missing. Give the folder of NIST's nonlinear regression files.")

    records = [record for path in paths for record in score(path)]
    if arguments.json:
        print(json.dumps(records, indent=1))
        return
    table = pd.DataFrame(records)
    digits = table[["ours", "scipy_trf", "scipy_lm"]]
    print(table.round(1).to_string(index=False), end="\n\n")
    summary = {"mean digits": digits.mean(), "fewest": digits.min(), "solved": (digits > SOLVED_DIGITS).sum()}
    print(pd.DataFrame(summary).round(2).to_string())


if __name__ == "__main__":
    main()
