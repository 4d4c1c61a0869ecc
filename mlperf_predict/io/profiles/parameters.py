"""The parameters of profiled runs: their folders' names, and as little metadata as tells them apart."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

RANKS = "p"  # as Extra-P's users call it
_PARAMETER = r"([^\W\d]+)(\d+(?:[.,]\d+)?)"
# Extra-P's naming: a prefix, names with their values, and a repetition: lulesh.p27.size25.r1 or mm.x1y2.
_FOLDER = re.compile(rf"(?:[^.]*\.)?((?:{_PARAMETER}\.?)+)")
_NO_PREFIX = re.compile(r"(p|n|np|ranks|procs|nodes)\d+\.")  # unlike a program's name, such as cp2k or app2
_REPETITION = re.compile(r"\.r\d+$")
# These count runs, and describe none.
_COUNTERS = ("r", "run", "rep", "repetition", "trial", "job", "case", "exp", "batch")


def folder_parameters(file: Path) -> dict[str, Any]:
    name = _REPETITION.sub("", file.absolute().parent.name)
    found = _FOLDER.fullmatch(f".{name}" if _NO_PREFIX.match(name) else name)
    pairs = re.findall(_PARAMETER, found[1]) if found else []
    return {
        name.strip("_"): float(value.replace(",", "."))
        for name, value in pairs
        if name.strip("_").casefold() not in ("", *_COUNTERS)
    }


def redundant_metadata(
    frame: pd.DataFrame, candidates: Sequence[str], given: Sequence[str]
) -> dict[str, str]:
    """Why each candidate that is no input is none. Earlier ones are preferred, and `given` ones most."""
    kept = [name for name in given if name in frame]
    candidates = [name for name in candidates if name in frame and name not in kept]
    runs = frame[[*kept, *candidates]].drop_duplicates()
    reasons = {}
    for name in candidates:
        column = runs[name]
        if column.isna().any() or (column == "").any():
            reasons[name] = "not stated by every run"
        elif column.nunique() == 1:
            reasons[name] = "the same in every run"
        elif kept and len(runs[[*kept, name]].drop_duplicates()) == len(runs[kept].drop_duplicates()):
            reasons[name] = f"follows from {', '.join(kept)}"
        elif kept and column.is_unique and len(runs) > 3 and not _is_whole(column):
            reasons[name] = "differs in every run, as a result or an identifier does"
        else:
            kept.append(name)
    return reasons


def _is_whole(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf" and bool((column == column.round()).all())
