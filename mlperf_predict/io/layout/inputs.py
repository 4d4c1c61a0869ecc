"""Settle which columns are the inputs, and what becomes of rows that lack one."""

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.layout.result_columns import reasons_to_leave_out
from mlperf_predict.io.loading import Loaded
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers.raw_table import LAUNCH, NO_CATEGORY, PROCESSORS
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.names import is_timing, require

_MOST_MISSING = 1 / 3  # beyond this share, gaps are no slips but a layout that was not understood


def settle_inputs(loaded: Loaded, settings: ReadSettings) -> tuple[list[str], dict[str, str]]:
    """The inputs, and why each other column is none. Gaps in `loaded.frame` are filled or skipped."""
    targets = {TIME, *(table.target for table in loaded.tables)}
    columns = [name for name in loaded.frame if name not in targets]
    excluded = [require(name, loaded.frame, "exclude") for name in settings.exclude]
    if settings.inputs is None:
        inputs, left_out = _choose(loaded, [name for name in columns if name not in excluded])
    else:
        inputs = list(dict.fromkeys(require(name, loaded.frame, "inputs") for name in settings.inputs))
        if leaked := targets.intersection(inputs):
            raise UserError(f"{leaked.pop()!r} is the time, not an input. Take it out of data.inputs.")
        left_out = {name: "not in data.inputs" for name in columns if name not in inputs}
    left_out |= {name: "in data.exclude" for name in excluded if name in columns}
    inputs = [name for name in inputs if name not in left_out]
    left_out |= _close_gaps(loaded, inputs, chosen_by_user=settings.inputs is not None)
    inputs = [name for name in inputs if name not in left_out]
    if settings.inputs is None and LAUNCH in left_out and LAUNCH not in excluded:
        del left_out[LAUNCH]
        inputs += _keep_launches_apart(loaded, inputs)
    return inputs, left_out


def _choose(loaded: Loaded, columns: list[str]) -> tuple[list[str], dict[str, str]]:
    """By what the format or the path states, and otherwise by the evidence."""
    stated = list(loaded.given)
    left_out: dict[str, str] = {}
    after_target: set[str] = set()
    for table in loaded.tables:
        names = list(table.frame)
        after_target |= set(names[names.index(table.target) :] if table.target in names else [])
        if table.raw.inputs is not None:
            stated += table.raw.inputs
            left_out |= {name: "another timing" if is_timing(name) else "only recorded" for name in names}
        left_out |= table.raw.left_out
    left_out = {name: left_out[name] for name in columns if name in left_out and name not in stated}
    candidates = [name for name in columns if name not in left_out]
    if not set(candidates) <= set(stated):
        reasons = reasons_to_leave_out(loaded.frame, candidates, after_target)
        left_out |= {name: reason for name, reason in reasons.items() if name not in stated}
    return [name for name in dict.fromkeys([*stated, *columns]) if name in candidates], left_out


def _close_gaps(loaded: Loaded, inputs: list[str], chosen_by_user: bool) -> dict[str, str]:
    """Returns the inputs that have too many gaps to stay, with the reason."""
    absent = {name: value for table in loaded.tables for name, value in table.raw.absent.items()}
    labels = [name for name in inputs if loaded.frame[name].dtype.kind != "f"]
    dropped = {}
    for name in inputs:
        frame, column = loaded.frame, loaded.frame[name]
        missing = column == "" if name in labels else ~np.isfinite(column)
        if not missing.any():
            continue
        remedy = f"give it by data.constants.{name} or by {{{name}}} in data.path"
        if missing.all() and chosen_by_user:
            raise UserError(f"The input {name!r} is empty in every row; {remedy}.")
        if missing.all():
            dropped[name] = f"not stated; {remedy}" if name == PROCESSORS else "empty"
        elif name in labels or name in absent:
            filler = NO_CATEGORY if name in labels else absent[name]
            loaded.frame = frame.assign(**{name: column.mask(missing, filler)})
            loaded.notes.append(f"{name!r} is {filler!r} in the {missing.sum():,} rows that have none.")
        elif not chosen_by_user and _is_implied(frame, name, labels):
            dropped[name] = f"not stated in {missing.sum():,} rows; {remedy}"
        elif missing.mean() <= _MOST_MISSING or chosen_by_user:
            loaded.skip(missing, f"{name} is empty or not a number")
        else:
            file, line = frame.index[missing.argmax()]
            raise UserError(
                f"{name!r} has no number in {missing.sum():,} of {len(frame):,} rows, first in {file}, "
                f"line {line}. Fill it in, {remedy}, or leave it out with data.exclude=[{name}]."
            )
    return dropped


def _is_implied(frame: pd.DataFrame, name: str, labels: list[str]) -> bool:
    """Whether a few categories say all that the column does, so that leaving it out pools nothing."""
    return bool(labels) and bool((frame.groupby(labels)[name].nunique(dropna=False) == 1).all())


def _keep_launches_apart(loaded: Loaded, inputs: list[str]) -> list[str]:
    """Launches that do not state their size or their collective may differ in it: they are no repetitions."""
    frame = loaded.frame
    unknown = frame[frame[LAUNCH] != ""]
    if loaded.given or not inputs or not (unknown.groupby(inputs)[LAUNCH].nunique() > 1).any():
        return []
    loaded.frame = frame.assign(**{LAUNCH: frame[LAUNCH].replace("", NO_CATEGORY)})
    loaded.notes.append(
        f"Some launches do not state their process count or benchmark, so {LAUNCH!r} keeps them apart. Give "
        f"it as in data.path='np{{processors}}/run.log', or pool them with data.exclude=[{LAUNCH}]."
    )
    return [LAUNCH]
