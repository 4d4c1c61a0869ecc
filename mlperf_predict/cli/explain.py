"""`explain`: what the time depends on, and a short law for it."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from mlperf_predict.explain.contributions import Contributions
from mlperf_predict.explain.explanation import Explanation, explain
from mlperf_predict.explain.exponents import Exponents
from mlperf_predict.explain.law_notation import as_latex, as_python, as_text, coefficient_table
from mlperf_predict.messages import format_cell, say
from mlperf_predict.report.terminal import show
from mlperf_predict.runs.folders import find_runs

_NOTATIONS = {"text": as_text, "python": as_python, "latex": as_latex}
_SMALLEST_SHARE = 0.001  # that earns a pair its row


@dataclass
class Config:
    run: str | None = None


def run(config: Config) -> None:
    runs = find_runs(config.run)
    lines = []
    for trained in runs:
        say(f"Explaining {trained.measurements.target} in {trained.folder}.")
        explanation = explain(trained)
        for name, sources in explanation.contributions.recomputed.items():
            say(f"{name} follows from {', '.join(sources)}, so its effect counts as theirs.")
        if sys.stdout.isatty():
            _present(explanation)
        else:
            lines += [(str(trained.folder), *finding) for finding in _findings(explanation)]
        say(explanation.law.verdict)
    if lines:
        table = pd.DataFrame(lines, columns=["run", "finding", "about", "value"])
        show(table if len(runs) > 1 else table.drop(columns="run"))


def _present(explanation: Explanation) -> None:
    shares = pd.DataFrame(
        _shares(explanation.contributions), columns=["input", "share %", "slowest / fastest"]
    )
    show(shares, "Share of the variation in time")
    if exponents := [
        (along.input, _rounded(along.typical), *map(_stretch, (along, along), (0, -1)))
        for along in explanation.exponents
    ]:
        columns = ["input", "typical k", "at the small end", "at the large end"]
        show(pd.DataFrame(exponents, columns=columns), "Scaling: time ~ input^k")
    if explanation.law.fits:
        law = explanation.law.law
        print(f"{as_text(law)}\n")
        if law.categories:
            show(coefficient_table(law))
        print(f"In Python:\n\n{as_python(law)}\n\nIn LaTeX:\n\n{as_latex(law)}\n")


def _findings(explanation: Explanation) -> Iterator[tuple[str, str, float | str]]:
    """Everything as one tidy table, for a pipe."""
    for label, share, swing in _shares(explanation.contributions):
        yield "share_percent", label, share
        if swing is not None:
            yield "slowest_over_fastest", label, swing
    for along in explanation.exponents:
        yield "exponent", along.input, _rounded(along.typical)
        for stretch in along.stretches:
            about = f"{along.input} from {format_cell(stretch.start)} to {format_cell(stretch.end)}"
            yield "local_exponent", about, _rounded(stretch.exponent)
    scored = explanation.law
    if scored.fits:
        yield from (("law", name, write(scored.law)) for name, write in _NOTATIONS.items())
    else:
        yield "law", "text", "No short law fits."
    yield "error_percent", "law", round(scored.error_percent, 3)
    yield "error_percent", "predictor", round(scored.predictor_error_percent, 3)


def _shares(found: Contributions) -> list[tuple[str, float, float | None]]:
    together = [*((pair.label, pair.share) for pair in found.pairs), ("(the rest)", found.remainder)]
    return [
        *((item.label, round(100 * item.share, 1), round(item.swing, 2)) for item in found.inputs),
        *((label, round(100 * share, 1), None) for label, share in together if share >= _SMALLEST_SHARE),
    ]


def _rounded(exponent: float) -> float:
    return round(exponent, 2) + 0.0  # no negative zero


def _stretch(along: Exponents, which: int) -> str:
    stretch = along.stretches[which]
    return f"{stretch.exponent:z.2f} ({format_cell(stretch.start)} to {format_cell(stretch.end)})"
