"""Columns that record the course of the runs: how each ended, and which came first."""

import re
import warnings

import numpy as np
import pandas as pd

from mlperf_predict.io.columns.kinds import is_timestamp
from mlperf_predict.io.file_table import OUT_OF_MEMORY, OUTCOME, TEXT, TIMED_OUT, FileTable, as_text
from mlperf_predict.table.names import REMARK_WORDS, says, words

_STOPPED = r"timed?.?out|time.?limit|to$|[>\u2265]"
_NO_MEMORY = r"oom|.*out.of.me"
# These say nothing of the program.
_NOT_RUN = r"cancel|skip|running|pending|preempt|node.fail|requeue|suspend|resiz|in no state"
_FAILED = (
    rf"{_NO_MEMORY}|{_NOT_RUN}|fail|error|abort|kill|crash|invalid|segfault|incomplete|dnf|non-zero|wrong"
    r"|unsuccessful|incorrect|mismatch|not.(ok|pass|valid|correct|converged)|[\u2717\u2718\u274c]"
)
_YES, _NO = r"(true|yes|y|1)$", r"(false|no|non|nein|n|f|0)$"
_ENDED_WELL = r"(ok|pass(ed)?|succe\w+|completed?|done|finished|cd|correct|valid|verified|converged)\b"
_SUCCESS = (
    r".*\b(success(ful)?|succeeded|ok|passed|valid(ated)?|completed|finished|verified|correct([oa]|ness|ly)?"
    r"|korrekt|erfolgreich|converged)\b.*|pass"
    r"|((results?|output|checksums?) )?match(es)?( ref\w*| serial| expected)?"
)
# The names of columns that say how a run ended, and their values for failure, beyond the usual words.
_COLUMNS = {
    r"((run|job|exit) ?)?(status|outcome)": "false$",
    r"(exit|return|ret|error) ?(code|status)|exit|rc|(n|num)? ?(errors|mismatches)": "-?[1-9]|0:[1-9]",
    r"error (msg|message)|exception": f"(?!{_ENDED_WELL}|(no|none|null|nan|n/?a|no errors?|false)$)[a-z]",
    _SUCCESS: _NO,
    r"(is |has )?(failed|cancell?ed|crashed|wrong|incorrect|invalid|timed ?out)": _YES,
}
# These are as often settings or other results, unless a value says otherwise.
_DOUBTFUL = {"(job ?)?state|result": "false$", "timeout|error": "(true|yes)$"}
_CHECKS = "check|validation|verification|equal|identical"  # settings, if they stand before the target
# In a remark only these count, as it may also say "skip the warm-up" or "error bars".
_REMARKED = r"(?i)(crashed|failed|aborted|killed|segfault|oom|out of memory|timed? ?out)\b"
_OF_TOOLS = {"status", "exit", "exit_code", "exit_status"}


def mark_outcomes(table: FileTable, written: pd.DataFrame) -> None:
    """Fills the column `OUTCOME` from the cells as they were written, those of the target among them."""
    outcomes = pd.Series(table.frame.get(OUTCOME, ""), index=written.index, dtype=TEXT).fillna("")
    is_trailing = False
    for name, column in written.items():
        key, is_trailing = " ".join(words(name)), is_trailing or name == table.target
        known = _COLUMNS | _DOUBTFUL | {_CHECKS: _NO if is_trailing else "(?!)"}
        failed = next((values for each, values in known.items() if re.fullmatch(each, key)), None)
        if name == table.target and column.dtype == TEXT:
            column, failed = column.mask(column.between("0", ":").fillna(False), ""), "(?!)"
        elif name == table.target or (table.inputs is not None and name not in _OF_TOOLS - {*table.inputs}):
            continue
        elif says(name, REMARK_WORDS) and column.dtype == TEXT:
            column, failed = column.where(column.str.match(_REMARKED).fillna(False), ""), "(?!)"
        if not failed:
            continue
        codes, distinct = column.factorize(use_na_sentinel=False)
        cells = np.array([*map(as_text, distinct)], dtype=object)
        is_code = key.endswith("status") or (key in ("error", "timeout") and set(cells) <= {"0", "1"})
        if is_code and 2 * (cells[codes] == "0").sum() > len(codes):  # an exit status, or a flag
            failed = "-?[1-9]"
        elif any(re.match(_ENDED_WELL, cell, re.IGNORECASE) for cell in cells[:100]):  # so other words do not
            failed += f"|(?!{_ENDED_WELL}|{_YES}|cached|none|n/?a)[a-z]"
        found = np.array([_outcome(name, cell, failed) for cell in cells], dtype=object)[codes]
        # A run that is stopped also exits with an error.
        outcomes = outcomes.mask((outcomes == "") | np.isin(found, [TIMED_OUT, OUT_OF_MEMORY]), found)
        is_flag = any(re.fullmatch(each, key) for each in _COLUMNS) or (failed == _NO)
        table.left_out |= {name: "how the run ended"} if is_flag or found.any() else {}
    table.frame[OUTCOME] = outcomes.astype(str)


def _outcome(name: str, cell: str, failed: str) -> str:
    if re.match(_STOPPED, cell, re.IGNORECASE):
        return TIMED_OUT
    if not re.match(f"{_FAILED}|{failed}", cell, re.IGNORECASE):
        return ""
    if re.fullmatch(r"(?i)(is.?)?timed?.?out", name):
        return TIMED_OUT
    return OUT_OF_MEMORY if re.match(_NO_MEMORY, cell, re.IGNORECASE) else f"{name} is {cell[:40]}"


def were_not_run(outcomes: pd.Series) -> pd.Series:
    """The runs that someone else ended, or that never began."""
    return outcomes.str.contains(f"(?i) is (?:{_NOT_RUN})|^(?:is)?.?cancel")


_COMMIT = re.compile(r"(git)?(commit|revision|sha|changeset)(id|hash|sha)?|git(hash|rev)")
_BUILD = re.compile(r"(ci)?(build|nightly|pipeline(?=.))(number|num|no|nr|id)?")
_DATE = re.compile(
    r"(run|commit|build)?(date|datetime|timestamp|when)|(start|submit|created)(ed|ted)?(time|date|at)?|datum"
)


def put_in_order(table: FileTable, names: list[str]) -> list[str]:
    """Sorts a history oldest first, with a commit's runs together. Returns its commits, builds and dates."""
    frame, keys = table.frame, {name: "".join(words(name)) for name in names}
    commits = [name for name in keys if _COMMIT.fullmatch(keys[name])]
    # A build may also be `debug` or `release`, and a job may wait long after it was submitted.
    builds = [name for name in keys if _BUILD.fullmatch(keys[name]) and frame[name].dtype.kind == "f"]
    dates = [name for name in keys if _DATE.fullmatch(keys[name]) and is_timestamp(frame[name])]
    dates = [name for name in dates if _moments(frame[name].iloc[:200]).notna().any()]
    clocks = [*builds, *sorted(dates, key=lambda name: keys[name].startswith("submit"))]
    if order := [*commits, *clocks]:
        steps = frame[order[0]].factorize(use_na_sentinel=False)[0]
        moments = _moments(frame[clocks[0]]).ffill().bfill() if clocks else pd.Series(steps)
        table.frame = frame.iloc[np.lexsort([moments, steps, moments.groupby(steps).transform("min")])]
    return order


def _moments(column: pd.Series) -> pd.Series:
    """Numbers that rise with time. Of 03/04 as March or April, the reading with the shorter span wins."""
    if column.dtype.kind == "f":
        return column
    text, readings = column.where(column.astype(str).str.contains(r"\d{4}|\d/\d\d?/\d")), []
    for form, day_first in (("ISO8601", False), ("mixed", False), ("mixed", True)):
        with warnings.catch_warnings(action="ignore"):  # about each format that pandas cannot infer
            moments = pd.to_datetime(text, errors="coerce", utc=True, format=form, dayfirst=day_first)
        readings.append((moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds())
        if readings[0].notna().all():
            break
    return min(readings, key=lambda each: (each.isna().sum(), each.max() - each.min()))
