"""Settle the inputs of all files: ask where the rules leave them open, and never pool runs that differ."""

import re
import shlex

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.columns.kinds import RULES, Column, Rule, groups_of, is_implied, is_timestamp
from mlperf_predict.io.columns.target import Rank, rank_of
from mlperf_predict.io.file_table import FILE, LAUNCH, NO_CATEGORY, OUTCOME, SECTION, FileTable
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.table.logarithm import log_scale
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.names import REMARK_WORDS, quantity_named, require, says, vocabulary, words

_SAMPLE_ROWS = 20_000
_CHANCE = 6  # in ln(likelihood): what an idle column gains about once in 2,000 tables
_MOST_MISSING = 1 / 3  # beyond this share, gaps are no slips but a layout that was not understood
_REPETITIONS = vocabulary("run rep repetition repeat replicate trial attempt seed")  # one may be a warm-up


def choose_inputs(table: FileTable, settings: ReadSettings, order: list[str]) -> list[str]:
    """`table.left_out` then says why each other column is none. Rows with gaps are filled or skipped."""
    columns = [name for name in table.frame if name not in (TIME, table.target, OUTCOME)]
    settled = dict.fromkeys(order, "it puts the runs in order")
    settled |= {require(name, table.frame, "exclude"): "in data.exclude" for name in settings.exclude}
    if settings.inputs is None:
        passed_over = [*settled, *[FILE] * bool(order or table.by)]
        inputs = _by_rules(table, [name for name in columns if name not in passed_over])
    else:
        inputs = list(dict.fromkeys(require(name, table.frame, "inputs") for name in settings.inputs))
        if leaked := [name for name in inputs if name not in columns]:
            raise UserError(f"{leaked[0]!r} is the time or the target. Take it out of data.inputs.")
        table.left_out = dict.fromkeys(columns, "not in data.inputs")
    inputs = [name for name in inputs if name not in settled]
    inputs = [name for name in inputs if _close_gaps(table, name, inputs, settings.inputs is not None)]
    reasons = table.left_out | settled
    table.left_out = {name: reasons[name] for name in columns if name not in (*inputs, FILE)}
    return inputs


def _by_rules(table: FileTable, columns: list[str]) -> list[str]:
    """By what the format or the path states, and otherwise by the rules."""
    finished, target = table.frame[OUTCOME] == "", str(table.target)
    frame = (table.frame[finished] if finished.any() else table.frame).reset_index(drop=True)
    # The first rows, where repetitions stand together, and some of the rest.
    frame = frame[(frame.index < _SAMPLE_ROWS) | (frame.index % (len(frame) // _SAMPLE_ROWS + 1) == 0)]
    stated = [name for name in dict.fromkeys([*table.given, *(table.inputs or [])]) if name in columns]
    is_timed = bool(quantity_named(target)) or (rank_of(target) or Rank.CELLS) < Rank.LETTER
    inputs, rules = _without_idle(table, stated), dict[str, Rule]()
    undecided = [name for name in columns if name not in (*stated, *table.left_out, FILE)]
    candidates = [Column(name, frame, target, is_timed, table.units.get(name), inputs) for name in undecided]
    for rule in RULES:
        found = [column.name for column in candidates if column.name not in rules and rule.applies(column)]
        rules |= dict.fromkeys(found, rule)
        inputs += found if rule.result == "input" else []
    table.left_out |= {name: rule.reason for name, rule in rules.items() if rule.result == "left out"}
    inputs = [name for name in [*stated, *undecided] if name in inputs]
    if SECTION in columns and SECTION not in inputs and _tells_runs_apart(SECTION, frame, inputs):
        inputs.insert(0, SECTION)
    # Launches that do not state their size or their collective may differ in it.
    if LAUNCH in columns and not table.given and not is_implied(frame[frame[LAUNCH] != ""], LAUNCH, inputs):
        inputs += [LAUNCH] * (LAUNCH not in inputs)
        table.notes.append(
            f"Some launches do not state their process count or benchmark, so {LAUNCH!r} keeps them apart. "
            f"Give it as in data.path='np{{processors}}/run.log', or pool them with data.exclude=[{LAUNCH}]."
        )
    unclear = [name for name in undecided if rules[name].result == "asked"]
    # What looks like another timing or version may be a span that was simulated, and hosts may be machines.
    suspects = [each.name for each in candidates if each.name in table.left_out and each.may_be_a_cause()]
    unclear += [name for name in suspects if _drives_the_target(name, frame, inputs)]
    # Of a tool's own columns, only a remark can name a case.
    others = [name for name in columns if name in (*rules, FILE) or says(name, REMARK_WORDS)]
    _ask(frame, inputs, unclear, [name for name in others if name not in (*inputs, *unclear)])
    return inputs


def _ask(frame: pd.DataFrame, inputs: list[str], unclear: list[str], left_out: list[str]) -> None:
    """One question about all columns that may be inputs, with the likeliest answer ready to paste."""
    # An input that is missing from the list does more harm than a result that is in it.
    likely = [name for name in unclear if _drives_the_target(name, frame, inputs, or_surely=True)]
    telling = [name for name in left_out if _tells_runs_apart(name, frame, [*inputs, *likely])][:1]
    if not unclear and not telling:
        return
    lines = ["It is unclear which columns are inputs."]
    if unclear:
        lines.append(f"  {', '.join(unclear)} may have been chosen before the runs, or come out of them.")
    if telling:
        lines.append(f"  Repetitions differ far more than noise, and {telling[0]} tells them apart.")
    if telling == [FILE]:
        lines.append("  If the paths hold an input, name it, as in data.path='np{processors}/run.csv'.")
    chosen = [name for name in frame if name in (*inputs, *likely, *telling)]
    lines.append(f"Name what is known before a run. Most likely that is: {_setting('inputs', chosen)}")
    if rest := [name for name in unclear if name not in likely]:
        lines.append(f"Add {' or '.join(rest)} to that list if you chose it.")
    if likely or telling:
        lines.append(f"If none of these columns is an input, set {_setting('exclude', [*unclear, *telling])}")
    raise UserError("\n".join(lines))


def _setting(key: str, columns: list[str]) -> str:
    names = (name if re.fullmatch(r"[^\W\d]\w*", name) else f'"{name}"' for name in columns)
    text = f"data.{key}=[{','.join(names)}]"
    return shlex.quote(text) if '"' in text else text


def _drives_the_target(name: str, frame: pd.DataFrame, inputs: list[str], or_surely: bool = False) -> bool:
    """Whether the inputs leave it free, and it explains much of what they leave of the target.

    With `or_surely`, a little is enough if that is more than chance would explain.
    """
    before, after = _scatter(TIME, frame, inputs), _scatter(TIME, frame, [*inputs, name])
    if frame[name].dtype.kind != "f":
        return _tells_runs_apart(name, frame, inputs) or after < 0.3 * before > 0.06
    is_free = _scatter(name, frame, inputs) > _scatter(name, frame, []) / 2
    is_sure = after < before * np.exp(-_CHANCE / len(frame[[*inputs, name]].drop_duplicates()))
    return is_free and bool((before > 0.2 and after < 0.8 * before) or (or_surely and is_sure))


def _scatter(name: str, frame: pd.DataFrame, inputs: list[str]) -> float:
    """Of a column's logarithm round the best power law of the inputs; infinite for too few rows."""
    numbers = frame[[name, *inputs]].select_dtypes(float)
    frame = frame[np.isfinite(numbers).all(axis=1) & (frame[name] > 0)]
    terms = [log_scale(frame[each].to_numpy()) for each in inputs if each in numbers and len(frame)]
    labels = [pd.get_dummies(frame[n]) for n in inputs if n not in numbers and frame[n].nunique() <= 50]
    design, logs = np.column_stack([np.ones(len(frame)), *terms, *labels]), np.log(frame[name].to_numpy())
    weights, _, rank, _ = np.linalg.lstsq(design, logs)
    squares = np.sum((logs - design @ weights) ** 2)
    return float(np.sqrt(squares / (len(logs) - rank))) if len(logs) > rank else np.inf


def _tells_runs_apart(name: str, frame: pd.DataFrame, inputs: list[str]) -> bool:
    """Whether runs that would be repetitions differ by this column far more than they do within it."""
    column = frame[name]
    # A column `run` may hold 1 or `rep1`, but also `mesh1` or `np4_r1`.
    first = words(str(column.iloc[0]).removesuffix(".0"))
    is_repetition = says(name, _REPETITIONS) and _REPETITIONS.issuperset(first[:-1])
    is_named = name in (FILE, SECTION) or 2 * column.nunique() <= column.count()
    is_result = column.dtype.kind == "f" and not is_named  # which goes with the time, and names no case
    if column.nunique() < 2 or is_repetition or is_result or is_timestamp(column):
        return False

    def usual_range(groups: "pd.core.groupby.SeriesGroupBy") -> float:
        ranges = groups.quantile(0.9, interpolation="higher") - groups.quantile(0.1, interpolation="lower")
        return float(np.nan_to_num(ranges[groups.count() > 1].quantile(0.5, interpolation="higher")))

    logs = np.log(frame[TIME].where(frame[TIME] > 0))
    cases = logs.groupby([groups_of(frame, inputs), column.factorize()[0]])
    between = usual_range(cases.median().groupby(level=0))
    return between > max(np.log(1.5 if is_named else 2), 3 * usual_range(cases))


def _without_idle(table: FileTable, stated: list[str]) -> list[str]:
    """A tool's details count only if they vary, and a profile's metadata only if they add something."""
    kept, frame = list[str](), table.frame
    for name in stated:
        column, is_metadata = frame[name], name in table.metadata
        is_count = column.dtype.kind == "f" and not (column % 1).any()
        if name in table.given or not (is_metadata or name in table.details):
            kept.append(name)
        elif column.nunique(dropna=False) == 1:
            table.left_out[name] = "the same in every run"
        elif is_implied(frame, name, kept) if is_metadata else any(frame[n].equals(column) for n in kept):
            table.left_out[name] = f"follows from {', '.join(kept)}"
        elif is_metadata and (column.isna() | (column == "")).any():
            table.left_out[name] = "not stated by every run"
        elif is_metadata and kept and column.nunique() == frame[FILE].nunique() > 3 and not is_count:
            table.left_out[name] = "differs in every run, as a result or an identifier does"
        else:
            kept.append(name)
    return kept


def _close_gaps(table: FileTable, name: str, inputs: list[str], is_named: bool) -> bool:
    """Fills an input's empty cells, or skips their rows. False if it has too many to stay an input."""
    frame, labels = table.frame, [each for each in inputs if table.frame[each].dtype.kind != "f"]
    missing = frame[name] == "" if name in labels else ~np.isfinite(frame[name])
    remedy = f"give it by data.constants.{name} or by {{{name}}} in data.path"
    if not missing.any():
        return True
    if (name in labels or name in table.absent) and not missing.all():
        filler = NO_CATEGORY if name in labels else table.absent[name]
        table.frame = frame.assign(**{name: frame[name].mask(missing, filler)})
        table.notes.append(f"{name!r} is {filler!r} in the {missing.sum():,} rows that have none.")
    elif not is_named and (missing.all() or (labels and is_implied(frame, name, labels))):
        table.left_out[name] = f"not stated; {remedy}"
        return False
    elif (missing & (frame[OUTCOME] == "")).mean() <= _MOST_MISSING or (is_named and not missing.all()):
        table.skip(missing, f"{name} is empty or not a number")
    else:
        file, line = frame.index[missing][0]
        raise UserError(
            f"{name!r} has no number in {missing.sum():,} of {len(frame):,} rows, first in {file}, line "
            f"{line}. Fill it in, {remedy}, or leave it out with {_setting('exclude', [name])}."
        )
    return True
