"""What a column's name says about it."""

import re
from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.table.quantity import Quantity
from mlperf_predict.table.units import SECONDS, bytes_in, is_rate_unit, is_unit, seconds_per


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


TIME_WORDS = vocabulary(
    "time times timing timings runtime runtimes walltime wallclock wtime exectime cputime realtime elapsed "
    "duration makespan tiempo tempo temps durée zeit laufzeit dauer tijd tid czas время 时间 時間 tiempos "
    "tempos zeiten took"
)
_TIME_ENDING = re.compile(r"(time|zeit|时间|時間|耗时|시간)\b")  # of a compound word
LATENCY_WORDS = vocabulary("latency lat rtt")
TIMING_WORDS = TIME_WORDS | LATENCY_WORDS
AVERAGE_WORDS = vocabulary("mean avg average median")
LOSS_WORDS = vocabulary("slowdown overhead karp")
SPEEDUP_WORDS = LOSS_WORDS | vocabulary(
    "speedup speedups efficiency eff beschleunigung effizienz eficiencia aceleracion eficiência aceleración "
    "accélération efficacité ускорение эффективность 加速比 效率"
)
SPREAD_WORDS = vocabulary(
    "sd std stdev stddev stderr sem dev deviation variance var cv iqr mad ci err error spread"
)
STATISTIC_WORDS = AVERAGE_WORDS | SPREAD_WORDS
REPETITION_WORDS = vocabulary(
    "run rep repetition repeat replicate trial try attempt sample iter iteration measurement test exp "
    "experiment execution exec round r lauf versuch messung wiederholung essai ejecución prueba"
)
SIZE_WORDS = vocabulary(
    "size sizes batch block chunk tile nx ny nz grid mesh cells dofs elements atoms particles bodies points "
    "rows cols columns nnz vertices edges bytes length len width height depth dim dimension matrix "
    "resolution samples"
)
REMARK_WORDS = vocabulary("note notes comment comments remark remarks description")
_HOSTS = re.compile(r"(.* )?(hosts?( ?(names?|list|file))?|nodes? ?(names?|list))")
TEXTBOOK_TIME = re.compile(r"(?:T_?p|[Tt]_[pP]|[Tt] ?\((?:[nN], ?)?[npNP]\))(?: ?[(\[]\w+[)\]])?$")
# `time_limit` and `time_step` are chosen before a run, but `step_time` and `time per step` are measured.
_CHOSEN_TIME = re.compile(
    r"(?<!per )\b(limit|timeout|budget|interval|slice|window|horizon|simulated|physical|sleep|delay|points"
    rf"|zone|steps?(?!.*\b({'|'.join(TIME_WORDS)})\b))\b"
)
# Before a second these make a rate, as in `tokens_sec`; `solve_s` and `op_ms` are times.
_WORK_WORDS = vocabulary(
    "b kb mb gb tb kib mib gib byte bytes mbytes bit bits gbit mbit flop gflop mflop flops gflops op ops "
    "tok tokens img images samples steps timesteps it cells events req requests queries frames updates "
    "items messages msgs atoms particles throughput bandwidth evals iters hashes packets transactions txns"
)
MEMORY_WORDS = vocabulary(
    "memory mem rss maxrss averss hwm vmhwm vms vmem maxvmsize uss pss ram heap speicher"
)
_TRAFFIC_WORDS = vocabulary(
    "sent received recv written write read io mpi message msg disk file output traffic transferred volume"
)
_RATE_WORDS = vocabulary(
    "throughput bandwidth bw algbw busbw rate fom merit performance perf speed durchsatz bandbreite "
    "rendimiento débit vazão производительность 吞吐量"
)
_AMOUNT_WORDS = vocabulary(
    "energy power cost price count calls visits iterations cycles instructions misses flop operations "
    "messages imbalance"
)
_WHOLE_RUNS = vocabulary("run job rank process proc task thread core node trial repetition rep")
# Letters that more often mean something else: a dimension, a height, a minimum.
_DOUBTFUL_UNITS = vocabulary("m h d min ps day days hour micro nano second")
# Of units in a name in small letters, such as `peak_mb`.
_USUAL_SPELLINGS = {"bytes": "B", "byte": "B"} | {
    unit.casefold(): unit
    for unit in vocabulary("B kB MB GB TB KiB MiB GiB J kJ W kW Wh kWh MFLOPS GFLOPS TFLOPS")
}
_CAMEL_HUMP = r"(?<=[a-z]{2})(?=[A-Z])"
# `in seconds on Rome` states a unit, and `in second place` does not.
_UNIT_IN_TITLE = re.compile(
    r"(?i)(\bin |[(\[]|: ?)?(?<![\w/'\u2019-])([^\W\d_]+(?:/[^\W\d_]+)*)(?![\w-])"
    r"(?=([)\].,;:]| \(| (?:per|for|on|of|with|and)\b)?)"
)


def words(name: object) -> list[str]:
    """`AvgLatency_2 (us)` is avg, latency, 2, us."""
    return re.findall(r"[^\W\d_]+|\d+|%", re.sub(_CAMEL_HUMP, " ", str(name)).casefold())


def _spelt_out(name: str) -> str:
    return " ".join(words(name.replace("/", " per ")))


def says(name: str, known: frozenset[str]) -> bool:
    return not known.isdisjoint(words(name))


@lru_cache(maxsize=4096)  # these are asked of every key of every record
def time_unit(name: str) -> Fraction | None:
    """The seconds in the unit of time that a name states, as in `Time (ms)`, `t[usec]` or `solve_s`."""
    is_plural = re.search(r"(?i)(thread|node|core|cpu|gpu|rank|task|proc\w*|byte)\(s\)", name)
    if is_plural or rate_unit(name) or re.search(r"\w:\w", name):
        return None
    # A leading S is a speed-up, as in S(p).
    text = _spelt_out(re.sub(r"\w+ ?=|^S(?![A-Za-z]| ?/|[ _]per)|^s(?:_p| ?\(.*)?$", "", name))
    bracketed = re.findall(r"[(\[](?:in )?([^\W\d_]+)(?:\.?[)\]]|/| per )", name.casefold())
    candidates = [
        *(unit for unit in bracketed if unit != "m" or says(name, TIME_WORDS)),
        *re.findall(r"(\w\w+) per ", text),  # hours/ns
        *(word for word in reversed(text.split()) if word not in _DOUBTFUL_UNITS),
        *["h"] * (text.endswith(" h") and says(name, TIME_WORDS)),
    ]
    return next((SECONDS[unit] for unit in candidates if unit in SECONDS), None)


def rate_unit(name: str) -> str | None:
    """Something per second: `MB/s`, `items_per_second`, `gb_s`; but `time/s` is a time in seconds."""
    name = re.sub(r"\bs(?:\^?-1|\u207b\u00b9)", "1/s", name)
    text = _spelt_out(re.sub(r"(?i)[(\[]s(ec)?[)\]]|wall.?(?=sec)", "", name))  # `Case B (s)` is no B/s
    if says(name, TIMING_WORDS) or re.search(_TIME_ENDING.pattern + " per", text):
        return None
    for work, per, unit in re.findall(r"\b(?=(\w+) (per )?(\w+))", text):
        is_amount = not _WORK_WORDS.isdisjoint([work, re.sub("^[kmg](?=....)", "", work)])
        is_implied = SECONDS.get(unit) == 1 if is_amount else f"{work} {unit}" in ("ns day", "ps day")
        if (per or is_implied) and is_rate_unit(f"{work}/{unit}"):
            written = re.search(r"[^\s(\[_]+/[^\W\d_]+", name)
            return written[0] if written else f"{_USUAL_SPELLINGS.get(work, work)}/{unit}"
    return None


@lru_cache(maxsize=4096)
def is_timing(name: str) -> bool:
    """Whether the name is that of a measured time."""
    text = _spelt_out(name)
    if _CHOSEN_TIME.search(text) or rate_unit(name) or re.search("speedup|efficiency", text):
        return False
    is_named = says(name, TIMING_WORDS) or _TIME_ENDING.search(text)
    return bool(is_named or TEXTBOOK_TIME.match(name) or time_unit(name))


def work_unit(name: str) -> str:
    """What a time is for, if not for a whole run: `step` in `ms/step` and in `time_per_step`."""
    text = _spelt_out(name)
    # `time/s` states a unit, and `hours/ns` is the time per simulated nanosecond.
    ratios = re.findall(r"(\w+) per (\w+)", text)
    works = [work for above, work in ratios if work not in SECONDS or above in SECONDS]
    work = [*works, *re.findall(r"\b(step|timestep|iteration|iter|epoch)\b", text), ""][0]
    usual = {"iter": "iteration", "it": "iteration", "timestep": "step", "steps": "step"}
    return "" if work in _WHOLE_RUNS else usual.get(work, work)


def is_speedup(name: str) -> bool:
    """Or an efficiency, or another figure that compares times, also as a textbook writes it: `S(p)`."""
    is_textbook = re.fullmatch(r"[SE](?:_?p| ?\((?:[np], ?)?[np]\))", name, re.IGNORECASE)
    return bool(is_textbook) or says(name, SPEEDUP_WORDS) or "speed up" in " ".join(words(name))


def unit_named(name: str) -> str | None:
    """The unit that a name states, if it is not one of time: `RSS (MB)`, `energy_kwh`, `steps_per_s`."""
    if is_timing(name):
        return None
    bracketed = re.findall(r"[(\[](?:in )?([^()\[\]]+)[)\]]", name)
    is_amount = says(name, MEMORY_WORDS | _AMOUNT_WORDS)
    *pieces, last = re.findall(r"[^\W\d_]+", re.sub(_CAMEL_HUMP, " ", name)) or [""]
    # A single letter is a unit only at the end of the name of what it measures.
    pieces = [piece for piece in [*pieces, last] if len(piece) > 1 or (is_amount and piece == last)]
    units = [_USUAL_SPELLINGS.get(each, each) for each in pieces if is_unit(each) and not seconds_per(each)]
    unknown = bracketed if is_amount or says(name, _RATE_WORDS) else []
    return next(filter(is_unit, bracketed), None) or rate_unit(name) or [None, *unknown, *units][-1]


def units_stated(title: str) -> set[str]:
    """The units that it gives a table's numbers. That of a figure, as in `100 Gb/s links`, is none."""
    title = re.sub(r"(?<![\w.])\d[\d.,]* ?-?[^\W\d_]+(?:/\w+)?", " 0 ", title.replace(" per sec", "/sec"))
    stated = set()
    for lead, unit, end in _UNIT_IN_TITLE.findall(title + "."):
        name = unit.casefold().partition("/")[0]
        if seconds_per(unit):
            is_plain = unit.startswith(("ms", "\u00b5s", "\u03bcs", "ns")) or name.endswith("seconds")
            stated |= {name} if is_plain or (lead and end and name not in ("m", "d")) else set()
        elif is_rate_unit(unit):
            stated |= set() if re.search(r"(?i)hz$|/[mdh]$|^ops$", unit) else {unit}
        elif lead and end and is_unit(unit) and len(unit) > 1:
            stated.add(unit)
    return stated


def other_unit(titles: list[str]) -> str | None:
    """The one unit that the titles state, if it is not one of time."""
    units = {unit for title in titles for unit in units_stated(title)}
    return units.pop() if len(units) == 1 and not any(map(seconds_per, units)) else None


def quantity_named(name: str, unit: str | None = None) -> Quantity | None:
    """What a column measures, by its name and any unit known from elsewhere; None if it may be a time."""
    unit = unit_named(name) if unit is None else unit
    if seconds_per(unit or "") or (unit is None and is_timing(name)):
        return None
    is_merit = says(name, _RATE_WORDS) or (is_speedup(name) and not says(name, LOSS_WORDS))
    if is_rate_unit(unit or "") or (is_merit and not bytes_in(unit or "")):
        return Quantity("rate", unit or "")
    is_memory = says(name, MEMORY_WORDS) and not unit
    if is_memory or (bytes_in(unit or "") and not says(name, _TRAFFIC_WORDS) and words(name) != ["bytes"]):
        return Quantity("memory", unit or "")
    return Quantity("other", unit or "") if unit is not None or says(name, _AMOUNT_WORDS) else None


def is_quantity(label: str) -> bool:
    """`Memory` and `Peak RSS (MB)` are, but `shared memory` is a version."""
    return bool(quantity_named(label) and (unit_named(label) or not re.search("[ -]", label)))


def is_remark(name: str) -> bool:
    """Or the names of hosts, which must not reach a report unasked."""
    return says(name, REMARK_WORDS) or bool(_HOSTS.fullmatch(" ".join(words(name))))


def match(name: object, columns: Iterable[str]) -> str | None:
    """The column that `name` means: itself, or the only one that differs in case, spacing or unit."""
    known = list(columns)
    if name is None or name in known:
        return None if name is None else str(name)
    letters = _letters(name)
    for key in (str.casefold, _letters, lambda text: _letters(re.sub(r"[(\[].*", "", text))):
        found = [column for column in known if key(str(column)) in (str(name).casefold(), letters or None)]
        if len(found) == 1:
            return found[0]
    return None


def _letters(name: object) -> str:
    """`MaxRSS` is `max_rss` and `ns/day` is `ns_per_day`, but `1.5` is not `15`."""
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(word for word in words(name) if word != "per"))


def require(name: object, columns: Iterable[str], setting: str) -> str:
    """The column that a setting names."""
    known = list(columns)
    if (column := match(name, known)) is None:
        raise UserError(
            f"data.{setting} names {name!r}, but there is no such column. {did_you_mean(name, known)}"
        )
    return column
