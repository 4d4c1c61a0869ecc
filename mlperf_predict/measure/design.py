"""Which points of a study to run."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.measure.axes import Value, as_value, has_text, identity
from mlperf_predict.measure.study import MOST_RUNS, PROCESSORS, Study
from mlperf_predict.table.formulas import Formula, add_derived, satisfies

Point = dict[str, Value]  # the axes, then the derived inputs

_SOBOL_BATCH = 2**12
_SOBOL_BATCHES = 64


def design(study: Study) -> pd.DataFrame:
    """The grid, or a Sobol sample of it, within the constraints: a column an axis."""
    points = _grid(study) if study.sample is None else _sample(study, study.sample)
    if points.empty:
        raise UserError(f"No point meets the constraints ({'; '.join(study.constraints)}). Loosen them.")
    return points


def complete(study: Study, given: pd.DataFrame) -> list[Point]:
    """The distinct points of `given`, checked, with their derived inputs. They need not lie on the grid."""
    for axis, values in study.space.items():
        if axis not in given and len(values) > 1:
            raise UserError(f"The points have no column {axis!r}, which is an axis of the study. Add it.")
    columns = {
        axis: _like(axis, given[axis].tolist(), values) if axis in given else values * len(given)
        for axis, values in study.space.items()
    }
    frame = pd.DataFrame(columns, dtype=object)
    if len(outside := frame.drop(_allowed(study, frame).index)):
        raise UserError(f"The point {describe(outside.iloc[0].to_dict())} breaks a constraint. Remove it.")
    points = {}
    for row in add_derived(frame, study.derived).to_dict("records"):
        point = row | {name: _whole_if_possible(row[name]) for name in study.derived}
        if not isinstance(ranks := point.get(PROCESSORS, 1), int) or ranks < 1:
            raise UserError(
                f"processors counts MPI ranks, so it must be a whole number above 0, not {ranks!r}."
            )
        points[identity(point[axis] for axis in study.space)] = point
    return list(points.values())


def describe(point: dict[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in point.items())


def _like(axis: str, given: list[Any], listed: list[Value]) -> list[Value]:
    """Spell values as the study does: a table may have turned 4 into 4.0, which a program would reject."""
    spelling = {identity([value]): value for value in listed}
    values = [as_value(axis, value) for value in given]
    values = [spelling.get(identity([value]), _whole_if_possible(value)) for value in values]
    if not has_text(listed) and (text := [value for value in values if isinstance(value, str)]):
        raise UserError(
            f"The axis {axis!r} holds numbers, but a point gives it {text[0]!r}. Mend that point."
        )
    return values


def _whole_if_possible(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _grid(study: Study) -> pd.DataFrame:
    shape = [len(values) for values in study.space.values()]
    if math.prod(shape) > MOST_RUNS:
        raise UserError(f"The grid has {math.prod(shape):,} points. Measure some of them: add `sample: 200`.")
    return _allowed(study, _at(study, np.indices(shape).reshape(len(shape), -1).T)).reset_index(drop=True)


def _sample(study: Study, size: int) -> pd.DataFrame:
    """The first points of one Sobol sequence, so that a larger sample holds a smaller one."""
    points = pd.DataFrame()
    for levels in _sobol_levels(study):
        points = pd.concat([points, _allowed(study, _at(study, levels))]).drop_duplicates()
        if len(points) >= size:
            break
    return points.head(size).reset_index(drop=True)


def _sobol_levels(study: Study) -> Iterator[np.ndarray]:
    from scipy.stats import qmc  # takes a second to import, and a grid does without it

    shape = np.array([len(values) for values in study.space.values()])
    sequence = qmc.Sobol(len(shape), rng=study.seed)
    for _ in range(_SOBOL_BATCHES):
        yield (sequence.random(_SOBOL_BATCH) * shape).astype(int)


def _at(study: Study, levels: np.ndarray) -> pd.DataFrame:
    axes = zip(study.space.items(), levels.T, strict=True)
    return pd.DataFrame(
        {name: np.array(values, object)[level] for (name, values), level in axes}, dtype=object
    )


def _allowed(study: Study, points: pd.DataFrame) -> pd.DataFrame:
    """Constraints on axes alone go first: they may exclude the very points where a formula has no value."""
    on_derived = [text for text in study.constraints if study.derived.keys() & set(Formula(text).names)]
    for text in study.constraints:
        if text not in on_derived:
            points = points[satisfies(points, [text])]
    return points[satisfies(add_derived(points, study.derived), on_derived)]
