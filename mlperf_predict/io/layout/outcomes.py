"""How each run ended: a failed run is skipped, and one that timed out took at least that long."""

import re

import numpy as np

from mlperf_predict.io.layout.time_column import is_plain_time
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers.raw_table import TEXT, RawTable, as_text
from mlperf_predict.table.names import match, words

TIMED_OUT = "the run was stopped at its time limit (TIMEOUT)"
_STOPPED = r"timed?.?out|time.?limit"
_FAILED = (
    r"fail|error|cancel|abort|kill|crash|oom|out.of.mem|invalid|segfault|skip|incomplete|running|pending|dnf"
    r"|preempt|node.fail|unsuccessful|wrong|incorrect|mismatch"
)
_YES, _NO = r"(true|yes|y|1)$", r"(false|no|n|0)$"
# The names of columns that say how a run ended: the values that mean a time-out, and those of failure.
_OUTCOMES = {
    r"(run|job|exit)?(status|state|outcome)|result|check|validation|verification": (
        _STOPPED,
        _FAILED + r"|false$",
    ),
    r"(exit|return|ret|error)(code|status)|exit|rc": (_STOPPED, _FAILED + r"|-?[1-9]|0:[1-9]"),
    r"(is|result|results|output)?(success|successful|succeeded|ok|passed|valid|validated|completed|finished"
    r"|verified|correct|correctness|converged)": (_STOPPED, f"{_FAILED}|{_NO}"),
    r"(is)?(failed|cancell?ed|crashed|wrong|incorrect)": (_STOPPED, _YES),
    r"(is)?timedout": (_YES, "(?!)"),
    r"timeout": (r"(true|yes)$", "(?!)"),
    r"error": (_STOPPED, r"(true|yes)$"),
}
# These are as often settings or other results, unless a value says otherwise.
_DOUBTFUL = ("state", "result", "check", "timeout", "error")


def sort_by_outcome(table: RawTable, settings: ReadSettings) -> None:
    guessed = table.inputs is None
    stopped = np.zeros(len(table.frame), bool)
    failures: dict[int, str] = {}  # by position
    for name in table.frame if guessed else table.outcomes:
        key = "".join(words(name))
        patterns = [values for names, values in _OUTCOMES.items() if re.fullmatch(names, key)]
        if not patterns or name == match(settings.target, table.frame):
            continue
        codes, distinct = table.frame[name].factorize(use_na_sentinel=False)
        outcomes = [as_text(cell) for cell in distinct]
        if key == "status" and "0" in outcomes and (codes == outcomes.index("0")).mean() > 0.5:
            patterns = [(_STOPPED, r"-?[1-9]")]  # an exit status
        late, failed = (
            np.array([bool(re.match(pattern, cell, re.IGNORECASE)) for cell in outcomes], bool)[codes]
            for pattern in patterns[-1]
        )
        stopped |= late
        failures = {
            at: f"{name} is {outcomes[codes[at]][:40]}" for at in np.flatnonzero(failed).tolist()
        } | failures
        if late.any() or failed.any() or key not in _DOUBTFUL:
            table.left_out[name] = "how the run ended"
    if guessed:
        stopped |= _take_off_bounds(table, settings)
    # Later steps know a run by its line, so one that shares it with a finished run can only be skipped.
    shared = stopped & table.frame.index.isin(table.frame.index[~stopped]) if stopped.any() else stopped
    failures, stopped = (
        failures | dict.fromkeys(np.flatnonzero(shared).tolist(), TIMED_OUT),
        stopped & ~shared,
    )
    # A run that is stopped also exits with an error.
    failed = np.isin(np.arange(len(stopped)), list(failures)) & ~stopped
    table.skipped += [(table.frame.index[at], failures[at]) for at in np.flatnonzero(failed).tolist()]
    table.timed_out += list(table.frame.index[stopped])
    table.frame = table.frame[~failed] if failed.any() else table.frame


def _take_off_bounds(table: RawTable, settings: ReadSettings) -> np.ndarray:
    """The rows whose time is written as `>3600`, which becomes a number."""
    times = (
        [match(settings.target, table.frame)]
        if settings.target
        else [name for name in table.frame if is_plain_time(name)]
    )
    if len(times) != 1 or times[0] is None or table.frame[times[0]].dtype != TEXT:
        return np.zeros(len(table.frame), bool)
    cells = table.frame[times[0]]
    bounded = cells.str.startswith((">", "\u2265")).to_numpy(dtype=bool, na_value=False)
    if bounded.any():
        table.frame[times[0]] = cells.str.lstrip(">\u2265= ")
    return bounded
