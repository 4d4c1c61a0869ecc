"""The values of an axis, from a list or a range."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mlperf_predict.errors import UserError
from mlperf_predict.measure.schema import check_keys, listed

Value = int | float | str

_SAMPLED_LEVELS = 64  # of a range that gives only its ends
_MOST_LEVELS = 100_000


def axis_values(name: str, written: Any, sampled: bool) -> list[Value]:
    given = _range(name, written, sampled) if isinstance(written, Mapping) else listed(written)
    if not (values := [as_value(name, value) for value in given]):
        raise UserError(f"The axis {name!r} has no values. List some, as in {name}: [1, 2, 4].")
    return list({spelling(value): value for value in values}.values())


def as_value(name: str, value: Any) -> Value:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and math.isfinite(value):
        # Whoever writes 1e6 means a count, and few programs read "1000000.0" as one.
        return whole_if_possible(value) if abs(value) >= 1000 else value
    if isinstance(value, int) or (isinstance(value, str) and not set(value) & set("\0\r\n")):
        return value
    raise UserError(f"{value!r} cannot be a value of {name!r}. Give a number or one line of text.")


def whole_if_possible(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def has_text(values: Iterable[Value]) -> bool:
    return any(isinstance(value, str) for value in values)


def spelling(value: Any) -> str:
    """Equal for equal values, whether they come from a study or from the text of a table."""
    try:
        number = float(text := str(value))
    except ValueError:
        return text
    return str(int(number)) if number.is_integer() and text == str(number) else text


def _range(name: str, keys: Mapping[str, Any], sampled: bool) -> list[float]:
    check_keys(f"The range of {name!r}", keys, ["from", "to", "step", "factor", "count", "scale"])
    numbers = {key: as_value(name, value) for key, value in keys.items() if key != "scale"}
    low, high = (keys.get(end, math.nan) for end in ("from", "to"))
    spacing = {key: keys[key] for key in numbers if key not in ("from", "to")}
    scale = keys.get("scale", "log" if "factor" in keys else "linear")
    is_sound = not has_text(numbers.values()) and low <= high and (scale != "log" or low > 0)
    match is_sound and (scale, *spacing.items()):
        case "linear", ("step", step) if step > 0:
            count = math.floor((high - low) / step + 1e-9) + 1
            last = low + (count - 1) * step
        case "log", ("factor", factor) if factor > 1:
            count = math.floor(math.log(high / low, factor) + 1e-9) + 1
            last = low * factor ** (count - 1)
        case "linear" | "log", ("count", wanted):
            count, last = int(wanted), high
        case ["linear" | "log"] if sampled:
            count, last = _SAMPLED_LEVELS, high
        case _:
            raise UserError(
                f"The range of {name!r} needs numbers that rise: `from`, `to`, and one of `step`, `factor` "
                "and `count`, as in {from: 1, to: 64, factor: 2}. A logarithmic one starts above zero."
            )
    if not 1 <= count <= _MOST_LEVELS:
        raise UserError(f"The range of {name!r} has {count} values; it may have 1 to {_MOST_LEVELS}.")
    values = (np.geomspace if scale == "log" else np.linspace)(float(low), float(last), count).tolist()
    is_whole = all(isinstance(numbers.get(key, 0), int) for key in ("from", "to", "step"))
    if is_whole and (not spacing or high - low + 1 >= count):
        return [round(value) for value in values]
    return [float(f"{value:.12g}") for value in values]
