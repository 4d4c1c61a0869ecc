"""Values as people write them in YAML, checked."""

import math
from collections.abc import Mapping
from typing import Any

from mlperf_predict.errors import UserError, did_you_mean


def check_keys(owner: str, keys: Mapping[str, Any], known: list[str]) -> None:
    for key in keys:
        if key not in known:
            raise UserError(f"{owner} has no key {key!r}. {did_you_mean(key, known)}")


def mapping(key: str, written: Any) -> dict[str, Any]:
    if not isinstance(written, Mapping | None):
        raise UserError(f"{key} must map names to values, as in `{key}: {{name: ...}}`, not be {written!r}.")
    return {str(name): value for name, value in (written or {}).items()}


def listed(written: Any) -> list[Any]:
    return written if isinstance(written, list) else [] if written is None else [written]


def texts(written: Any) -> list[str]:
    return [str(text) for text in listed(written)]


def truth(key: str, written: Any) -> bool:
    if (word := str(written).lower()) not in ("true", "yes", "on", "false", "no", "off"):
        raise UserError(f"{key} must be true or false, not {written!r}.")
    return word in ("true", "yes", "on")


def whole(key: str, written: Any, least: int, most: float = math.inf) -> int:
    if isinstance(written, float) and written.is_integer():
        written = int(written)
    if isinstance(written, int | float) and written > most:
        raise UserError(f"{key} is {written}, beyond the limit of {most:,}. Lower it.")
    if not isinstance(written, int) or written < least:
        raise UserError(f"{key} must be a whole number, {least} or more, not {written!r}.")
    return written
