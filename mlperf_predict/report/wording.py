"""How names, values and settings are written in the page and its figures."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mlperf_predict.design.scaling import WEAK
from mlperf_predict.messages import duration, format_cell, printable
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.table.call_paths import SEPARATOR, functions_of

_TIMES = {"comp_time": "computation time", "comm_time": "communication time"}
HOURS = {"core_hours": "core-hours", "gpu_hours": "GPU-hours", "node_hours": "node-hours"}
_DIRECTIONS = {0: "one-way", 1: "two-way"}


def target_name(run: TrainedRun) -> str:
    return _TIMES.get(run.measurements.target, run.measurements.label)


def capitalised(run: TrainedRun) -> str:
    """The target's name at the start of a sentence. A column's own name keeps its case."""
    return target_name(run).capitalize() if run.measurements.quantity.is_time else target_name(run)


def target_label(run: TrainedRun) -> str:
    return of_kind(run, with_unit(run, target_name(run)))


def with_unit(run: TrainedRun, name: str) -> str:
    """In the unit of the target."""
    return _in_unit(name, _target_unit(run))


def amount(run: TrainedRun, value: float) -> str:
    """A value of the target, with its unit."""
    quantity = run.measurements.quantity
    if quantity.is_time and not quantity.per:
        return duration(value)
    return f"{format_cell(float(value))} {_target_unit(run)}".strip()


def _target_unit(run: TrainedRun) -> str:
    quantity = run.measurements.quantity
    return f"{quantity.unit} per {quantity.per}" if quantity.is_time and quantity.per else quantity.unit


def of_kind(run: TrainedRun, label: str) -> str:
    """A figure gets passed on without its page, so it says itself if its values are not real ones."""
    return label if run.provenance.kind == "measured" else f"{run.provenance.kind} {label}"


def speed_up_label(run: TrainedRun, kind: str | None) -> str:
    return of_kind(run, f"{'scaled ' * (kind == WEAK)}speed-up (times)")


def unit_of_charge(column: str | None) -> str:
    """Of a column of hours, or of `cost`."""
    return HOURS.get(str(column), "at this price")


def _unit_of(run: TrainedRun, name: str) -> str:
    stated = (run.provenance.study.get("units") or {}).get(name)
    return stated or ("B" if name == run.roles.get("message_bytes") else "")


def input_label(run: TrainedRun, name: str) -> str:
    return _in_unit(shortened(name, 44), _unit_of(run, name))


def _in_unit(name: str, unit: str) -> str:
    return name if not unit or f"({unit})" in name or f"[{unit}]" in name else f"{name} ({unit})"


def value_of(run: TrainedRun, name: str, value: Any) -> str:
    if name == run.roles.get("direction") and set(run.configurations[name]) <= set(_DIRECTIONS):
        return _DIRECTIONS[value]
    if isinstance(value, str):
        return value
    if name == run.roles.get("message_bytes"):
        return in_bytes(value)
    return f"{format_cell(value)} {_unit_of(run, name)}".strip()


def values_of(run: TrainedRun, name: str, values: Iterable[Any]) -> list[str]:
    texts = [value_of(run, name, value) for value in values]
    return path_endings(texts) if name == run.design.by else texts


def measured_at(run: TrainedRun, name: str, most: int = 8) -> str:
    """An input's values; or its range, or its first labels, if it has many."""
    values = sorted(run.design.measured[name].unique())
    *first, last = (value_of(run, name, value) for value in (*values[:most], values[-1]))
    if len(values) > most and run.design[name].is_number:
        return f"{first[0]} to {last}"
    return ", ".join(first) + ", …" * (len(values) > most)


def path_endings(call_paths: Iterable[str]) -> list[str]:
    """Of each call path, only as much of the end as tells it from the others."""
    paths = [functions_of(path) for path in call_paths]
    endings = Counter(tuple(path[start:]) for path in paths for start in range(len(path)))

    def ending(path: Sequence[str]) -> str:
        start = next((s for s in reversed(range(len(path))) if endings[tuple(path[s:])] == 1), 0)
        return SEPARATOR.join(path[start:])

    return list(map(ending, paths))


def setting_of(run: TrainedRun, setting: Mapping[str, Any]) -> str:
    values: dict[str, str] = {}
    for name, value in setting.items():
        if isinstance(value, str) and name not in run.measurements.frame:  # the numbers of a machine
            values |= zip(name.split(", "), value.split(", "), strict=False)
        else:
            values[name] = value_of(run, name, value)
    return ", ".join(
        f"{text} traffic" if text in _DIRECTIONS.values() else f"{name} = {text}"
        for name, text in values.items()
    )


def in_bytes(count: float) -> str:
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count and count % 2**power == 0:
            return f"{count / 2**power:.0f} {unit}"
    return f"{format_cell(float(count))} B"


def percent(value: float) -> str:
    """Three significant digits, and no exponent for any error that a reader could care about."""
    if not 1e-6 <= value < 1e7:
        return f"{value:.2g}%"
    return f"{np.format_float_positional(value, precision=3, fractional=False, trim='-')}%"


def counted(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun}{'' if count == 1 else 's'}"


def shortened(text: str, most: int) -> str:
    """One printable line. Names that share a start often differ at the end, so the middle goes."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
