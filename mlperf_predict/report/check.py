"""The findings of `check` as a table, a verdict, and a comment on a pull request."""

from collections.abc import Callable

import pandas as pd

from mlperf_predict.messages import format_cell, say, warn
from mlperf_predict.questions.check import regression
from mlperf_predict.questions.check.regression import BETTER, UNCHANGED, UNSURE, WORSE, Check
from mlperf_predict.report.prediction import side_by_side
from mlperf_predict.report.tables import as_markdown, code
from mlperf_predict.report.wording import shortened
from mlperf_predict.runs.metrics import LEVEL
from mlperf_predict.table.summary import describe_skipped

# The verdicts whose benchmarks are named, most urgent first.
_NAMED = [*regression.FAILING, UNSURE, regression.UNKNOWN, regression.MUTED]
_MOST_NAMED = 8
_UNIT_SLIP = 50  # times too slow or too fast: the least that a wrong unit of time would make it
_MOST_ROWS, _LONGEST = 40, 120  # GitHub refuses a comment of more than 65,536 characters


def check_table(check: Check, markdown: bool) -> pd.DataFrame:
    """Says the verdict, and returns the findings with the urgent ones first."""
    found, by, is_whole = check.findings, check.old.by, check.findings["scope"] == "all"
    # Each region of a profile, or else each configuration; of the rest, what differs from the whole.
    regions = (found["scope"] == "group") & (check.inputs[by].notna() if by else False)
    shown = is_whole | (regions if regions.any() else found["scope"] == "configuration")
    shown |= ~found["verdict"].isin([UNCHANGED, *found["verdict"][is_whole]])
    urgency = -found["verdict"].map([*_NAMED, BETTER, UNCHANGED].index).mask(is_whole, -1)
    ranks = found.assign(urgency=urgency, size=abs(found.get("change_percent", 0)))[shown]
    found = found.loc[ranks.sort_values(["urgency", "scope", "size"], ascending=False).index]
    if (stopped := found["runs"].where(found["verdict"] == regression.TIMED_OUT, 0)).any():
        found.insert(3, "timed_out", stopped)
    first = found[["verdict", "scope"]].replace(_words(check))
    table = side_by_side(first, check.inputs.loc[found.index], found.iloc[:, 2:])
    for note in check.new.notes:
        say(note)
    for line in describe_skipped(check.new.skipped):
        warn(line)
    say(verdict := " ".join(_verdict(check, found, str)))
    table.attrs = {"regression": check.regression, "title": verdict}
    if markdown:
        head, *points = _verdict(check, found, code)
        rows = table[((found["verdict"] != UNCHANGED) | (found["scope"] == "all")).to_numpy()][:_MOST_ROWS]
        cells = rows.map(lambda value: shortened(value, _LONGEST) if isinstance(value, str) else value)
        lines = [f"**{head}**", "", *(f"- {point}" for point in points), "", as_markdown(cells)]
        table.attrs["markdown"] = "\n".join([*lines, f"Rows not shown: {len(table) - len(rows)}.", ""])
    return table


def _words(check: Check) -> dict[str, str]:
    return {} if check.old.quantity.kind in ("time", "rate") else {WORSE: "higher", BETTER: "lower"}


def _verdict(check: Check, found: pd.DataFrame, quote: Callable[[str], str]) -> list[str]:
    """Its sentences. `quote` is for the user's own text."""
    is_unsure = (found["verdict"] == UNSURE).any()
    passed = "No sure regression." if is_unsure else "No regression found."
    lines = ["Regression." if check.regression else passed]
    for whole in found[found["scope"] == "all"].to_dict("records"):
        change, low, high = (f"{whole[name + '_percent']:+.1f}%" for name in ("change", "low", "high"))
        lines.append(f"Over all runs the change is {change} ({LEVEL:.0%} interval: {low} to {high}).")
        if not 1 / _UNIT_SLIP < 1 + whole["change_percent"] / 100 < _UNIT_SLIP:
            lines.append("So large a change suggests another unit; data.unit states one.")
    varying = [name for name, values in check.inputs.items() if values.nunique() > 1] or list(check.inputs)
    for verdict in _NAMED:
        rows = check.inputs.loc[found.index[found["verdict"] == verdict], varying]
        if names := [_name(row.dropna(), quote) for _, row in rows[:_MOST_NAMED].iterrows()]:
            more = f" and {len(rows) - len(names)} more" if len(rows) > len(names) else ""
            lines.append(f"{_words(check).get(verdict, verdict).capitalize()}: {'; '.join(names)}{more}.")
    if check.new.skipped:
        lines.append(f"Rows that could not be read, and were not judged: {len(check.new.skipped):,}.")
    before, now = (each.provenance.machine.get("cpu") for each in (check.old, check.new))
    if before and now and before != now:
        lines.append(f"The CPU changed from {quote(str(before))} to {quote(str(now))}.")
    if is_unsure and check.commits < regression.FEW_COMMITS:
        lines.append("The history is short, so the noise between commits is assumed; commit_noise sets it.")
    return lines


def _name(inputs: pd.Series, quote: Callable[[str], str]) -> str:
    parts = [v if isinstance(v, str) else f"{name}={format_cell(v)}" for name, v in inputs.items()]
    return quote(shortened(", ".join(parts), _LONGEST)) if parts else "all runs"
