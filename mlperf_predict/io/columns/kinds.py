"""The fourth step: which columns are inputs, by one table of rules.

No rule counts rows or fits a model. Each looks at the header, or at something that the rows show exactly,
so one more run of the same study never turns an input into a column that is left out, or the reverse.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import permutations, product
from math import gcd, prod
from typing import NamedTuple

import numpy as np
import pandas as pd

from mlperf_predict.table import names
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.names import is_timing, says, time_unit, vocabulary, words
from mlperf_predict.table.roles import HARDWARE, guess_roles, resource_columns
from mlperf_predict.table.units import SECONDS

LIMIT_WORDS = vocabulary("req requested reserved allocated allotted")
_DATE = re.compile(
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}"
    r"|(?:[A-Z][a-z]{2},? )?[A-Z][a-z]{2,8} +\d\d?,? (?:\d{4}|\d\d:\d\d)|\d\d[-/.]\d\d(?=[ _T]\d\d:\d\d))"
    r"(?:[T _,:].*)?|(\d\d?:)?\d\d[:h]\d\d( ?[AP]M)?|\d{4,8}[-_T]\d{4}(?:\d\d)?"
    r"|20[0-3]\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?\.0"
)
_COUNTER_WORDS = vocabulary(
    "run rep repetition repeat replicate attempt row index idx id uuid seed pid jobid"
)
_MAYBE_COUNTER_WORDS = names.REPETITION_WORDS | vocabulary("trials runs reps repetitions i")
_FILE_WORDS = vocabulary("log logfile output hash id uuid dir folder directory run file name")
_FILE = r"\.(log|out|err)$|^[\da-f-]{7,}$|^/|/$"  # a log, a hash or a folder
_LABEL_WORDS = _COUNTER_WORDS | vocabulary("name label tag case job config file filename path")
_SUMMARY_WORDS = names.STATISTIC_WORDS | vocabulary("min max minimum maximum best worst user sys system real")
# Whatever their place, these came out of a run. The last are `collect`'s, in a table without its record.
_RESULT = re.compile(
    r"(.* )?((max)?rss|(vm)?hwm|checksum|imbalance|misses|ipc|utili[sz]ation|oversubscribed)( .*)?"
    r"|(t )?(serial|sequential|seq|secuencial|s[eé]quentiel|seriell|baseline)|t ?(n )?[1s]"
    r"|t (?!max|end|final|stop|sim)\w\w+|[mgt]flops|(nodes|partition) used|starter|shared nodes|stopped after"
    r"|profiled .*|mpi (path|node bytes|typical) .*"
)
_PARAMETER_WORDS = names.SIZE_WORDS | vocabulary(
    "steps timesteps trials degree order level density sparsity tolerance tol alpha beta gamma theta lambda "
    "epsilon eps dt dx cutoff temperature clock ghz mhz frequency param parameter input arg factor scale"
)
_SPAN_WORDS = names.LATENCY_WORDS | vocabulary("end final stop sim simulation duration")
# Results in one table, and settings in the next.
_EITHER_WORDS = vocabulary(
    "bandwidth bw speed rate ratio flops peak iterations iteration iters iter niter niters its nits "
    "restarts newton"
)
_RESULT_WORDS = (names.STATISTIC_WORDS | names.MEMORY_WORDS) | vocabulary(
    "gflops mflops tflops gflop mflop gops mops mlups mips gbs mbs algbw busbw throughput perf performance "
    "score fom result res residual norm value found answer sum fps iops qps energy joules power watts cost "
    "op allocs calls cycles instructions usage accuracy loss % percent pct peak rmse"
)


@lru_cache(maxsize=4096)
def is_count(name: str) -> bool:
    """Whether it is named as a number of processes, threads, nodes, GPUs or bytes."""
    roles = guess_roles([name])
    return bool(resource_columns([name], roles)) or "message_bytes" in roles


def is_timestamp(column: pd.Series) -> bool:
    name, cells = str(column.name), [cell for cell in column.iloc[:200].dropna() if cell != ""]
    if column.dtype.kind != "f":
        return bool(cells and _DATE.fullmatch(str(cells[0])[:60]))
    # Unix time from 2010 to 2040, in seconds or a smaller unit.
    is_unix = any(all(1.26e9 < cell / unit < 2.2e9 for cell in cells) for unit in (1, 1e3, 1e6, 1e9))
    is_moment = is_unix or all(_DATE.fullmatch(str(cell)) for cell in cells)
    is_amount = time_unit(name) == SECONDS["ns"] or says(name, _PARAMETER_WORDS) or is_round(column)
    return says(name, vocabulary("date datetime timestamp stamp")) or (is_moment and not is_amount)


def is_round(column: pd.Series, strictly: bool = True) -> bool:
    """Whether its values are as people choose them: 0.5, 8, 250, 1024. Less strictly, also 18 or 0.36."""

    def is_chosen(value: float) -> bool:
        digits = f"{value:.9e}".partition("e")[0].replace(".", "").rstrip("0")
        if np.log2(value or 1) % 1 == 0 or value % 100 == 0 or np.log2(value / 3) in range(2, 60):
            return True
        if strictly:
            return value not in (3, 6, 7, 9) and bool(re.fullmatch(r"\d|[127]5|125", digits))
        # Whole numbers with small factors alone, such as 1458 and 13824, are sizes of grids.
        is_smooth = value % 1 == 0 and (value < 13 or value % 8 == 0 or 210**20 % int(value) == 0)
        return is_smooth or (len(digits) <= 2 and not (value % 1 == 0 and gcd(int(value), 30) == 1))

    return all(is_chosen(abs(value)) for value in column.unique()[:200] if np.isfinite(value))


def groups_of(frame: pd.DataFrame, inputs: list[str]) -> np.ndarray:
    """A number for each row, which is the same for rows with the same inputs."""
    return frame.groupby(inputs, dropna=False).ngroup().to_numpy() if inputs else np.zeros(len(frame), int)


def is_implied(frame: pd.DataFrame, name: str, others: list[str]) -> bool:
    """Whether the other columns say all that this one does, so that leaving it out pools nothing."""
    return bool((frame[name].groupby(groups_of(frame, others)).nunique(dropna=False) == 1).all())


@dataclass
class Column:
    """One column of a frame in which the target is also `time`. Its methods are the tests of `RULES`."""

    name: str
    frame: pd.DataFrame
    target: str
    is_timed: bool  # whether the target's name says what it measures, and not only of which version
    unit: str | None  # of its cells
    inputs: list[str]  # as far as they are known

    def __post_init__(self) -> None:
        self.values, place = self.frame[self.name], [*self.frame].index
        self.is_text, self.first = self.values.dtype.kind != "f", str(next(filter(None, self.values), ""))
        self.words = {word for word in words(self.name) if not word.isdigit()}
        # To the right of the target, people write what came out of a run.
        self.is_trailing = 0 < place(self.target if self.target in self.frame else TIME) < place(self.name)
        self.is_reported = bool(self.words & _RESULT_WORDS or names.rate_unit(self.name))
        self.is_doubtful = self.is_reported or is_timing(self.name) or bool(self.words & _EITHER_WORDS)
        self.is_parameter = bool(self.words & _PARAMETER_WORDS) and not self.is_doubtful

    def records_the_run(self) -> bool:
        parts = self.words - vocabulary("no nr num number n job random")
        is_counter = bool(parts & _COUNTER_WORDS) and parts <= _COUNTER_WORDS | _MAYBE_COUNTER_WORDS
        if is_timestamp(self.values):
            return True
        if self.is_text:  # `run` may hold "run3", but also "baseline", and `node` may hold "cn01" or "gpu"
            stem = re.fullmatch(r"(\D*?)[ _#-]*\d+", self.first.casefold())
            is_numbered = stem and (is_counter or stem[1] in _COUNTER_WORDS | {"trial", "job", "lauf"})
            is_host = self.words <= {"node", "nodes"} and re.search(r"[a-z][-\[]?\d", self.first)
            is_file = set() < parts <= _FILE_WORDS and re.search(_FILE, self.first)
            return bool(names.is_remark(self.name) or is_host or is_file or is_numbered)
        if parts and parts <= _MAYBE_COUNTER_WORDS:  # a `repeat` of 100 and 500 says how much work a run does
            is_counted = (np.diff(np.unique([0, *self.values.dropna()])) == 1).all()
            return bool(is_counted or (is_counter and (parts == {"run"} or self.values.min() < 10)))
        is_index = self.name.casefold().rstrip(".") in ("#", "no", "nr", "job", "unnamed 1", "unnamed: 0")
        return is_counter or "id" in parts or (is_index and not (self.values % 1).any())

    def is_named_as_result(self) -> bool:
        name, is_known = self.name, _RESULT.fullmatch(" ".join(words(self.name)))
        if self.is_text and names.is_speedup(name):
            return bool(re.search(r"\d", self.first))
        if self.is_text:  # figures such as 1.9x, 2.4 Melem/s, or 4.6-4.8 under the name of a time
            is_figure = re.match(r"\D{0,2}\d+[.,]\d" + r".*[x\u00d7]$" * (not self.is_doubtful), self.first)
            is_recorded = is_known and (name == "oversubscribed" or not name.isalpha())
            return bool(is_recorded or (is_figure and self.is_trailing))
        statistic = self.words - {"standard", "s", "ms", "us", "ns"}
        is_bound = statistic <= {"min", "max"} and not self.is_trailing
        is_statistic = set() < statistic <= _SUMMARY_WORDS and not is_bound
        is_time = (is_timing(name) or self.unit == "s") and not self.words & _SPAN_WORDS
        is_setting = self.words & (_EITHER_WORDS | _SPAN_WORDS) - {"peak"} and not self.words & _SUMMARY_WORDS
        is_reported = self.is_trailing and (self.is_reported or "mpi_calls" in self.frame) and not is_setting
        return bool(is_known or is_statistic or is_time or is_reported or names.is_speedup(name))

    def is_category(self) -> bool:
        """Unless it may be a name for each run, as `case-17.log` is, or a figure of each, as `$72` is."""
        is_label = set() < self.words <= _LABEL_WORDS and re.search(r"\d\d|\d\.[a-z]+$", self.first)
        is_figure = self.is_trailing and re.match(r"\W?\d", str(self.values.iloc[-1]))
        return self.is_text and not ((is_label or is_figure) and self.values.nunique() == len(self.frame) > 1)

    def is_computed(self) -> bool:
        if self.is_text or is_count(self.name) or self.values.nunique() < 2:
            return False
        rows = self.frame.loc[self.values.dropna().index[:500]].select_dtypes(float)
        near = {*rows.loc[:, : self.name].columns[-9:-1], *filter(is_count, rows)} - {self.target}
        usable = [name for name in rows.columns if name in near and 0 < rows[name].min() < rows[name].max()]
        own = rows[self.name].to_numpy()
        sources = rows[[name for name in usable if not is_timing(name) and (rows[name] != own).any()]]
        return self._is_a_formula(own, sources) or self._follows_the_target(rows, sources)

    def _is_a_formula(self, own: np.ndarray, sources: pd.DataFrame) -> bool:
        """A product, a share such as n^3 / ranks (which may have been rounded), a power or a logarithm."""
        # A size that was raised with the processes stays an input, even if it happens to be their square.
        singles = sources.drop(columns=[*filter(is_count, sources)] * self.is_parameter).to_numpy().T
        results = [each for a in singles for each in (a**2, a**3, 1 / a, np.log2(a), np.log10(a))]
        for a, b in permutations(sources.to_numpy().T, 2):
            results += [a * b, a / b, a**2 / b, a**3 / b]
        fits = any((abs(each - own) <= 1e-3 * own + 0.999 * (own >= 20)).all() for each in results)
        return fits and "cores_per_node" not in guess_roles([self.name])  # the cores follow from that

    def _follows_the_target(self, rows: pd.DataFrame, sources: pd.DataFrame) -> bool:
        """The target rounded, one of its two parts, a ratio such as size / time, or another version."""
        own, time = rows[self.name].to_numpy(), rows[TIME].to_numpy()
        others = rows.drop(columns=[self.name, self.target, TIME], errors="ignore").to_numpy().T
        is_rounded = not (own % 1).any() and (abs(own - time) < min(1, own.max() / 10)).all()
        if (is_rounded and self.is_trailing) or np.isclose(own + others, time, 1e-3, 0).all(axis=1).any():
            return True
        if self.is_parameter or self.is_round() or own.min() <= 0:
            return False
        works = product(*([1, a, 1 / a, a**2, a**3] for a in sources.to_numpy().T[:3]))
        ratios = (own * time**sign / prod(work) for work in works for sign in (1, -1))
        # To the left of the target, a rate may be what set the time.
        if self.is_trailing and any(np.ptp(ratio) < 0.01 * ratio.min() for ratio in ratios):
            return True
        is_version = not (self.is_timed or self.is_doubtful or self.is_named_as_input())
        return is_version and bool(((own < 30 * time) & (time < 30 * own)).all())

    def is_named_as_input(self) -> bool:
        # Beside a target that is named after a version, a letter may be another version.
        is_symbol = re.fullmatch(r"[a-su-zA-SU-Z]\d*" if self.is_timed else r"[nNx]\d*", self.name)
        is_hardware = HARDWARE.keys() & guess_roles([self.name]) and not re.match("band|lat", self.name)
        is_first = self.name == self.frame.columns[0] and not (self.is_doubtful or self.may_number_rows())
        is_ahead = (is_symbol or is_hardware or is_first) and not self.is_trailing
        is_parameter = self.is_parameter and (self.words & names.SIZE_WORDS or not self.is_trailing)
        return not self.is_text and bool(is_count(self.name) or is_parameter or is_ahead)

    def may_be_a_cause(self) -> bool:
        """Whether a rule may have left it out wrongly, though no repetitions would show that."""
        if self.is_text:
            return self.name.casefold() in ("host", "hostname") and not self.values.is_unique
        is_version = not (self.is_timed or self.is_doubtful or self.records_the_run())
        is_part = sum(map(is_timing, {*self.frame} - {self.target, TIME})) > 1 and not self.is_round()
        is_spread = self.words & (names.SPREAD_WORDS | {"imbalance"})  # an `error` may also be a tolerance
        may_be_set = not is_part if is_timing(self.name) else bool(is_spread)
        return is_version or (may_be_set and not self.is_trailing)

    def may_number_rows(self) -> bool:
        if self.is_trailing or self.values.iloc[0] not in (0, 1) or (np.diff(self.values) != 1).any():
            return False
        return bool((self.frame.loc[:, : self.target].iloc[:, :-1].nunique() > 1).sum() > 1)

    def is_round(self) -> bool:
        return is_round(self.values, strictly=not self.is_timed or self.is_doubtful or self.is_trailing)

    def was_chosen(self) -> bool:
        if self.is_text or self.may_number_rows():
            return False
        if self.is_round() or self.values.nunique() < 2:
            return True
        numbers = self.frame.select_dtypes(float).columns.difference([self.name, self.target, TIME])
        chosen = [name for name in numbers[:30] if is_round(self.frame[name])]
        others = [*{*self.inputs, *chosen} - {self.name}]
        # Each machine or case has its own value, as it has its own bandwidth or number of unknowns.
        labels = [name for name in others if name not in numbers and not self.frame[name].is_unique]
        is_property = not self.is_doubtful or HARDWARE.keys() & guess_roles([self.name])
        if is_property and any(is_implied(self.frame, self.name, [name]) for name in labels):
            return True
        # A grid has two clearly different values that were each run in the same two configurations.
        pairs = pd.DataFrame({"value": self.values, "group": groups_of(self.frame, others)}).drop_duplicates()
        pairs = pairs[pairs.duplicated("value", keep=False)].iloc[:1000]
        both = pairs.merge(pairs, on="group")
        return bool(both[both["value_x"] > 1.25 * both["value_y"]].duplicated(["value_x", "value_y"]).any())


class Rule(NamedTuple):
    reason: str
    result: str  # input, left out or asked
    applies: Callable[[Column], bool]


# The first rule that applies decides. docs/formats.md prints this table.
RULES = (
    Rule("a date, a counter, a remark or a host's name", "left out", Column.records_the_run),
    Rule("named as a result or another timing", "left out", Column.is_named_as_result),
    Rule("a category", "input", Column.is_category),
    Rule("computed from other columns, or another version of the target", "left out", Column.is_computed),
    Rule("named as a count, a size or a parameter, or the first column", "input", Column.is_named_as_input),
    Rule("round numbers, or the levels of a grid", "input", Column.was_chosen),
    Rule("anything else", "asked", lambda column: True),
)
