"""What was read, in plain words."""

from collections import defaultdict
from collections.abc import Sequence

from mlperf_predict.table.measurements import Measurements, SkippedRow
from mlperf_predict.table.names import unit_named

_MOST_REASONS = 8
_MOST_LISTED = 10


def heading(measurements: Measurements) -> str:
    """The target's name with its unit, such that a table under it reads back the same."""
    name, unit = measurements.label, measurements.quantity.unit
    return name if measurements.quantity.is_time or unit in ("", unit_named(name)) else f"{name} ({unit})"


def describe(measurements: Measurements) -> list[str]:
    """The inputs and the target, what was left out or assumed and why, and how to change it."""
    quantity = measurements.quantity
    target = measurements.target if quantity.is_time else heading(measurements)
    lines = [
        f"Read {len(measurements.frame):,} rows. Target: {target}"
        f"{', a rate: more is better' * (quantity.kind == 'rate')}. "
        f"Inputs: {', '.join(measurements.inputs) or 'none'}."
    ]
    if stopped := len(measurements.lower_bounds):
        ended = "timed out" if quantity.is_time else "ran out of memory"
        lines.append(f"Runs that {ended} count as lower bounds on the {quantity.kind}: {stopped:,} more.")
    by_reason = defaultdict(list)
    for name, reason in measurements.left_out.items():
        by_reason[reason].append(name)
    lines += [f"Left out {_first_of(names)}: {reason}." for reason, names in by_reason.items()]
    lines.append("To change that, set data.target, data.inputs=[...] or data.exclude=[...].")
    return [*lines, *measurements.notes, *describe_skipped(measurements.skipped)]


def describe_skipped(skipped: Sequence[SkippedRow]) -> list[str]:
    """A count, then a line for each file and reason."""
    if not skipped:
        return []
    groups = defaultdict(list)
    for row in skipped:
        groups[row.file, row.reason].append(row.line)
    lines = [f"Skipped {len(skipped):,} row{'s' * (len(skipped) > 1)}; fix or rerun what you need:"]
    for (file, reason), rows in list(groups.items())[:_MOST_REASONS]:
        numbers = [str(line) for line in dict.fromkeys(rows) if line]
        place = f", line{'s' * (len(numbers) > 1)} {_first_of(numbers)}" if numbers else ""
        lines.append(f"  {file}{place}: {reason}")
    if rest := sum(len(rows) for rows in list(groups.values())[_MOST_REASONS:]):
        lines.append(f"  and {rest:,} more")
    return lines


def _first_of(items: list[str]) -> str:
    rest = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + f" and {rest:,} more" * (rest > 0)
