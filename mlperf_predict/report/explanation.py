"""An explanation in words and tables: for a terminal, for a pipe and for the page."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.messages import format_cell, say
from mlperf_predict.models.laws.search import MOST_TERMS
from mlperf_predict.questions.contributions import SMALLEST_SHARE, Contribution, Contributions
from mlperf_predict.questions.explain import Effects, Explanation, ScoredLaw
from mlperf_predict.report.law_notation import as_latex, as_python, as_text, coefficient_table, symbol
from mlperf_predict.report.terminal import show
from mlperf_predict.report.wording import target_name, value_of
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.table.measurements import TIME

_NOTATIONS = {"text": as_text, "python": as_python, "latex": as_latex}


def explanation_table(runs: Sequence[TrainedRun], explanations: Sequence[Explanation]) -> pd.DataFrame:
    """The columns `finding`, `about` and `value`, after `run` if there are several."""
    rows = []
    for run, explanation in zip(runs, explanations, strict=True):
        _say_notes(run, explanation)
        rows += [(str(run.folder or run.name), *finding) for finding in _findings(run, explanation)]
    table = pd.DataFrame(rows, columns=["run", "finding", "about", "value"])
    table = table if len(runs) > 1 else table.drop(columns="run")
    table.attrs["title"] = "Shares of the variation, scaling exponents and the law"
    return table


def show_explanation(run: TrainedRun, explanation: Explanation) -> None:
    effects, law = explanation.effects, explanation.law.law
    shares = pd.DataFrame(_share_rows(effects.contributions), columns=["input", "share %", _swing_name(run)])
    show(shares, f"Share of the variation in {target_name(run)}")
    if len(effects.exponents):
        show(exponent_table(run, effects), f"Scaling: {target_name(run)} ~ input^k")
    if explanation.law.is_shown:
        print(f"{as_text(law)}\n")
        if law.categories:
            show(coefficient_table(law))
        print(f"In Python:\n\n{as_python(law)}\n\nIn LaTeX:\n\n{as_latex(law)}\n")
    _say_notes(run, explanation)


def exponent_table(run: TrainedRun, effects: Effects) -> pd.DataFrame:
    def cell(name: str, stretch: pd.Series) -> str:
        start, end = (value_of(run, name, value) for value in (stretch.start, stretch.end))
        return f"{stretch.exponent:z.2f} ({start} to {end})"

    rows = [
        [name, f"{along.exponent.median():z.2f}", cell(name, along.iloc[0]), cell(name, along.iloc[-1])]
        for name, along in effects.exponents.groupby("input", sort=False)
    ]
    return pd.DataFrame(rows, columns=["input", "typical k", "at the small end", "at the large end"])


def effects_notes(effects: Effects) -> list[str]:
    """What the table cannot tell."""
    design = effects.design
    notes = [
        f"{name} follows from {', '.join(sources)}, so its effect counts as theirs."
        for name in design.names
        if len(sources := design.sources(name)) > 1
    ]
    if effects.machine:
        notes.append(
            f"{', '.join(effects.machine)} only changed together, so they have one share. "
            "Their powers in a law describe the measured machines, and are not causes."
        )
    if design.by in design.varying:
        notes.append(f"The exponents are medians over every {design.by}. `hotspots` gives the law of each.")
    return notes


def written_law(run: TrainedRun, scored: ScoredLaw) -> dict[str, Any]:
    """For the page. `cases` has a row of names, and then a row for each case."""
    cases = coefficient_table(scored.law)
    return {name: write(scored.law) for name, write in _NOTATIONS.items()} | {
        "symbol": symbol(scored.law),
        "fits": scored.is_shown,
        "verdict": _verdict(run, scored, run.configurations),
        "cases": [list(cases), *cases.map(format_cell).to_numpy().tolist()] if len(cases) else [],
    }


def _verdict(run: TrainedRun, scored: ScoredLaw, table: pd.DataFrame) -> str:
    """`table` has the configurations that were explained."""
    errors = (
        f"is off by {scored.error_percent:.3g}% on held-out configurations, "
        f"and the full model by {scored.predictor_error_percent:.3g}%."
    )
    if np.isnan(scored.error_percent):
        lead = "The law is untested" if scored.is_shown else "No law is shown"
        return f"{lead}, because none of these configurations was held out to test it."
    if scored.is_shown:
        stopped = " It leaves out the runs that were stopped, so it may be too low."
        return f"The law {errors}" + stopped * (len(run.measurements.lower_bounds) > 0)
    verdict = f"No short law fits. The best with up to {MOST_TERMS} terms {errors}"
    # Hundreds of regions or job names share no law, but each may have its own.
    counts = table[[name for name in run.measurements.inputs if not run.design[name].is_number]].nunique()
    if not (counts > 1).any():
        return verdict
    longest = run.configurations.sort_values(TIME)[name := counts.idxmax()]
    example = shlex.quote(f"at.{name}={longest[longest.isin(table[name])].iloc[-1]}")
    return f"{verdict} Each {name} may follow a law of its own: try explain {example}"


def _say_notes(run: TrainedRun, explanation: Explanation) -> None:
    effects = explanation.effects
    say(f"Explained {run.measurements.target}{f' in {run.folder}' if run.folder else ''}.")
    for note in [*effects_notes(effects), _verdict(run, explanation.law, effects.design.measured)]:
        say(note)


def _swing_name(run: TrainedRun) -> str:
    return "slowest / fastest" if run.measurements.quantity.is_time else "largest / smallest"


def _share_rows(found: Contributions) -> list[tuple[str, float, float | None]]:
    """A label, its share in percent, and for a single input its swing."""
    pairs = [pair for pair in found.pairs if pair.share >= SMALLEST_SHARE]
    rest = [Contribution(("(the rest)",), found.remainder)] if found.remainder >= SMALLEST_SHARE else []
    return [
        (item.label, round(100 * item.share, 1), item.swing and round(item.swing, 2))
        for item in [*found.inputs, *pairs, *rest]
    ]


def _findings(run: TrainedRun, explanation: Explanation) -> Iterator[tuple[str, str, float | str]]:
    for label, share, swing in _share_rows(explanation.effects.contributions):
        yield "share_percent", label, share
        if swing is not None:
            yield _swing_name(run).replace(" / ", "_over_"), label, swing
    for name, along in explanation.effects.exponents.groupby("input", sort=False):
        yield "exponent", name, float(f"{along.exponent.median():z.2f}")
        for stretch in along.itertuples():
            about = f"{name} from {format_cell(stretch.start)} to {format_cell(stretch.end)}"
            yield "local_exponent", about, float(f"{stretch.exponent:z.2f}")
    scored = explanation.law
    if scored.is_shown:
        yield from (("law", name, write(scored.law)) for name, write in _NOTATIONS.items())
    else:
        yield "law", "text", "No short law fits."
    yield "error_percent", "law", round(scored.error_percent, 3)
    yield "error_percent", "predictor", round(scored.predictor_error_percent, 3)
