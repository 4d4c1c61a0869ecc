"""The target of one table: its column, what it measures, and its values in seconds if it is a time."""

import re
import shlex
from enum import IntEnum

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.cells import SHORT_CLOCK, parse
from mlperf_predict.io.columns.kinds import LIMIT_WORDS, is_count, is_round, is_timestamp
from mlperf_predict.io.columns.outcomes import mark_outcomes, were_not_run
from mlperf_predict.io.file_table import OUTCOME, TEXT, WIDE_CELLS, FileTable, as_text
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.source import NoMeasurementsError
from mlperf_predict.table import names, units
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.names import AVERAGE_WORDS, is_timing, quantity_named, says, vocabulary, words
from mlperf_predict.table.quantity import Quantity
from mlperf_predict.table.roles import guess_roles, resource_columns
from mlperf_predict.table.units import SECONDS, seconds_per

Rank = IntEnum("Rank", "BARE WHOLE_RUN LATENCY MEAN MEDIAN PART EXTREME LETTER CELLS")  # best first
_WHOLE_RUN_WORDS = vocabulary(
    "total overall wall clock real run exec execution taken measured in of to solution t"
)
_MOMENT_WORDS = vocabulary("start end submit begin finish date")
_DEVICE_WORDS = vocabulary("gpu cuda hip opencl ocl sycl openacc metal vulkan fpga tpu npu device")
# No run took that long: `ideal time`, `time (%)`, `node-hours`, `steps per time`, `queue_time`.
_NO_RUN_TIME = re.compile(
    r"\b(?:ideal|theoretical|expected|predicted|estimated|relative|normali[sz]ed|saved|ratio|faster|pct)\b"
    r"|\b(?:percent|queued?|gain|savings?|speedup)\b|%|\b(?:node|core|gpu) (?:hours?|hrs?|h)\b"
    rf"|\bper (?:unit )?time$|\b(?:{'|'.join(names.SPREAD_WORDS | LIMIT_WORDS)})\b"
)
_ACROSS = "If each is one version or one repetition, set data.across=version or data.across=repetition."
_ASK_FOR_UNIT = (
    "Give the unit: data.unit=s for seconds, or ms, us, ns, min, h, or such as data.unit=ops/s for a rate."
)
_GARBLED = "If a name is garbled, give the code page, as in data.encoding=gbk or shift_jis. "
_RATE_GROWTH = 0.6  # few times grow so fast with the processes, and few rates more slowly
# What may stand in brackets after a time without being its unit.
_QUALIFIERS = names.STATISTIC_WORDS | vocabulary(
    "time min max best total sum wall elapsed clock real user sys cpu gpu mpi omp openmp cuda serial "
    "parallel seq sequential inc incl inclusive exc excl exclusive self n p of runs"
)
_OTHER_CLOCKS = r"%|\ufffd|\b(?:percent\w*|pct|[kmg]?cycles|ticks|clocks|jiffies|tsc)\b"
_ODD_UNIT = rf"(?i){_OTHER_CLOCKS}|[秒分]$|(?<!per) ([kcdfp]s|mn?|micro|nano|hour|(day|week|month|year)s?)$"
_SCALED = r"[(\[][^=)\]]*(?:[?\ufffd]|\de-?\d|10\^|x ?10|10+ ?[mun]?s\b)"


def is_plain_time(name: str) -> bool:
    """`time`, `Elapsed (s)` or `total_runtime`, but not `mean_time` or `setup_time`."""
    return rank_of(name) in (Rank.BARE, Rank.WHOLE_RUN)


def rank_of(name: str) -> Rank | None:
    """How plainly it is the name of a run's time. None if it is not named like a time at all."""
    name = re.sub(r"(?:\u00b1|\+/-) ?\w+\.?(?: ?dev)?", "", name)  # Time (mean ± sd) is the time
    rest = set(_without_unit(name)) - names.TIME_WORDS
    if _NO_RUN_TIME.search(" ".join(words(name))):
        return None
    is_wall = (rest & {"wall", "real"} and rest <= {"t", "wall", "real", "clock"}) or rest == {"t", "total"}
    if is_wall or names.TEXTBOOK_TIME.match(name):
        return Rank.WHOLE_RUN
    if not is_timing(name):
        return Rank.LETTER if rest and rest <= AVERAGE_WORDS | {"t", "wall", "real"} else None
    if "cputime" in words(name) or rest & {"cpu", "user", "sys", "system", "min", "max"}:
        return Rank.EXTREME
    if rest <= _WHOLE_RUN_WORDS:
        return Rank.BARE if _without_unit(name) == ("time",) else Rank.WHOLE_RUN
    if not (rest := rest - _WHOLE_RUN_WORDS - names.LATENCY_WORDS) <= AVERAGE_WORDS:
        return Rank.PART
    return Rank.LATENCY if not rest else Rank.MEDIAN if "median" in rest else Rank.MEAN


def _without_unit(name: str) -> tuple[str, ...]:
    return tuple(word for word in words(name) if SECONDS.get(word, 0) != names.time_unit(name))


def _choose_time(table: FileTable, written: pd.DataFrame) -> str:
    """Its name must say so, and its numbers must not say otherwise."""
    frame = table.frame.iloc[:10_000].select_dtypes(float)
    frame = frame[[name for name in frame if not is_timestamp(frame[name])]]
    ranks = {name: rank for name in frame if (rank := rank_of(name) or _rank_by_unit(name, table))}
    measured = [name for name in table.frame if _looks_measured(table.frame[name].iloc[:10_000])]
    # Of two with the same rank, such as `solve_avg` and `solve_last`, the mean wins.
    merit = {name: (rank, not says(name, AVERAGE_WORDS - {"median"})) for name, rank in ranks.items()}
    best = min(merit, key=merit.__getitem__, default="")
    # `time`, `time.1` and `time_b` may be repetitions, as may any columns if none is named as a time.
    stems = {name: re.sub(r"[ _][a-zA-Z]$|\W*\d+$", "", name) for name in frame}
    alike = [n for n in frame if (stems[n] in (stems[best], "unnamed") if best else n in measured)]
    alike = [name for name in alike if np.allclose(frame[name], frame[best or alike[0]], 0.3, 0)]
    if len(alike) > 1:
        advice = f"if {', '.join(alike)} are repetitions, set data.across=repetition."
        raise (UserError if best else NoMeasurementsError)(f"{advice} {_choices(alike)}")
    if not best:
        raise NoMeasurementsError(
            f"none of its columns ({', '.join(list(table.frame)[:20])}) is a time, by name and content. "
            + _GARBLED * bool(table.code_page)
            + _choices(measured or list(frame)[1:])
            + f" {_ACROSS}" * (frame.shape[1] > 2)
            + " If the file is a program's log, set data.pattern."
        )
    rivals = [name for name in measured if name != best]
    plain = [name for name in rivals if name in ranks and is_plain_time(name)]
    if rivals and (doubt := _doubt(frame, best, rivals, as_text(written[best].iloc[0]))):
        if len(plain) != 1:
            raise UserError(f"{best!r} is named like the time, but {doubt}. {_choices([*rivals[:5], best])}")
        table.notes.append(f"{best!r} is not taken for the time: {doubt}.")
        return plain[0]
    # Beside a device's time, `cpu` is another version. Beside a wall clock, `time` may be a simulation's.
    twin = {"cpu", "time", *words(best), *SECONDS} if says(best, _DEVICE_WORDS) else set()
    tied = [name for name in ranks if merit[name] == merit[best] or twin >= {"cpu", *words(name)}]
    tied += [name for name in plain if ranks[best] == Rank.BARE and _correlation(frame, best, name) < 0.5]
    if len(set(map(_without_unit, tied))) > 1:
        raise UserError(f"several columns hold times ({', '.join(tied)}). {_choices(tied)} {_ACROSS}")
    return best


def _rank_by_unit(name: str, table: FileTable) -> Rank | None:
    """By the unit of its cells, or for `value`, by that in a column `unit`."""
    has_units = name.casefold() in ("value", "score", "result") and names.match("unit", table.frame)
    is_value = has_units and any(units.is_unit(str(cell)) for cell in table.frame[has_units].iloc[:1000])
    is_timed = rank_of(f"{name} time") and seconds_per(table.units.get(name, ""))
    return Rank.CELLS if is_value or is_timed else None


def _looks_measured(column: pd.Series) -> bool:
    """Uneven numbers, durations, or figures with units, which might be the target."""
    name, first = str(column.name), str(column.iloc[0])
    is_chosen = is_count(name) or says(name, names.SIZE_WORDS) or 2 * column.nunique() <= column.count()
    if is_chosen or names.is_speedup(name) or _NO_RUN_TIME.search(" ".join(words(name))):
        return False
    if column.dtype.kind != "f":
        return units.is_unit(parse(first)[1]) and not says(name, _MOMENT_WORDS)
    is_uneven = not is_round(column, strictly=bool((column % 1).any()))
    return bool(is_uneven or rank_of(name) or quantity_named(name)) and not is_timestamp(column)


def _doubt(frame: pd.DataFrame, name: str, rivals: list[str], first: str) -> str | None:
    """What the numbers have against this column, given that one of its rivals could be the target."""
    if len(values := frame[name].dropna()) < 3:
        return None
    # A load test runs for a set time, and counts the work that was done.
    if np.ptp(values) < 0.005 * values.min() and abs((values.median() + 2.5) % 5 - 2.5) < 0.1:
        return "it is all but the same in every row"
    has_steps = any("".join(words(each)) in ("dt", "step", "timestep", "cycle") for each in frame)
    is_even = np.allclose(np.diff(values), np.ptp(values) / (len(values) - 1), atol=0)
    if has_steps and (is_even or (rank_of(name) == Rank.BARE and any(map(is_plain_time, rivals)))):
        return "it may rise in equal steps, as a simulation's own clock does"
    if not (rivals := [other for other in rivals if not quantity_named(other)]):
        return None
    if first.count(":") == 2 and rank_of(name) == Rank.BARE and 6 * 3600 < values.median() < 86400:
        return "it may be the time of day"
    may_be_speedup = values.iloc[0] == 1 or not says(name, names.TIMING_WORDS)
    may_be_part = rank_of(name) in (Rank.PART, Rank.EXTREME)
    for other in frame.columns.intersection(rivals):
        product, is_longer = (frame[name] * frame[other]).dropna(), (frame[other] > frame[name]).all()
        if may_be_speedup and np.ptp(product) < 0.02 * product.mean() and values.iloc[0] * 1.5 < values.max():
            return f"it rises as the reciprocal of {other!r}, like a speed-up"
        if may_be_part and is_longer and not rank_of(other) and _correlation(frame, name, other) > 0.5:
            return f"it may be only a part of {other!r}"
    # A coarse clock also gives round values, so the plainer the name, the more it takes.
    is_limit = values.nunique() == 1 or (values * float(names.time_unit(name) or 1) % 300 == 0).all()
    timings = [each for each in frame.columns.intersection(rivals) if rank_of(each)]
    has_rival = any(is_plain_time(each) or _correlation(frame, name, each) < 0.5 for each in timings)
    is_chosen = (is_round(values) or (values % 5 == 0).all()) and (has_rival or not is_plain_time(name))
    return "its values look chosen" if is_limit or is_chosen else None


def _correlation(frame: pd.DataFrame, first: str, second: str) -> float:
    """Of their ranks. NaN if there are too few values to tell."""
    return float(frame[[first, second]].rank().corr(min_periods=3).iloc[0, 1])


def _choices(columns: list[str]) -> str:
    choices = " or ".join(shlex.quote(f"data.target={name}") for name in columns[:6])
    return f"Name the column to predict: {choices or 'data.target'}."


def take_target(table: FileTable, written: pd.DataFrame, settings: ReadSettings) -> None:
    """The target becomes the column `time`. `written` holds the cells before they were typed."""
    name = table.target = table.target or _choose_time(table, written)
    mark_outcomes(table, written)
    factors, unit = _unit_column(table, settings)
    unit = _unit(table, written[name], settings, unit)
    column = table.frame[name]
    values = column * factors if column.dtype.kind == "f" else pd.Series(np.nan, index=column.index)
    if seconds := seconds_per(unit):
        values = units.scale(values, seconds)
        table.quantity = Quantity(per=names.work_unit(unit) or names.work_unit(name))
        # The other timings of such a table, its wall clock among them, are in the same unit.
        timings = [each for each in table.frame.select_dtypes(float) if each == name or rank_of(each)]
        bare = [each for each in timings if each not in table.units and not names.time_unit(each)]
        for other in bare if name in bare and table.inputs is None and not table.quantity.per else []:
            if other not in (settings.inputs or []) and words(other)[-1:] != ["min"]:
                table.frame[other] = units.scale(table.frame[other] * factors, seconds)
    else:
        table.quantity = quantity_named(name, unit) or Quantity("other", unit)
    if name == WIDE_CELLS:
        table.target = table.quantity.kind.replace("other", "value")
        table.frame = table.frame.rename(columns={name: table.target})
    elif table.inputs is None and name != TIME and "other_time" not in table.frame:
        table.frame = table.frame.rename(columns={TIME: "other_time"})
    table.frame = table.frame.assign(**{TIME: values.to_numpy()})

    noun, outcomes = "the time" if seconds else table.target, table.frame[OUTCOME]
    unusable = ((~np.isfinite(values) & (outcomes == "")) | were_not_run(outcomes)).to_numpy()
    cells = (as_text(cell)[:40] for cell in written[name][unusable])
    faults = (f"{noun} {cell!r} is not a number" if cell else f"{noun} is empty" for cell in cells)
    table.skip(unusable, (why or fault for why, fault in zip(outcomes[unusable], faults, strict=True)))


def _unit_column(table: FileTable, settings: ReadSettings) -> tuple[np.ndarray | float, str | None]:
    """Each row's factor by a column such as `unit`, and the result's unit. Of mixed kinds, times stay."""
    target, columns = str(table.target), list(table.frame)
    if target in table.units or names.time_unit(target) or (table.unit and table.inputs and target == TIME):
        return 1.0, None
    named = [name for name in columns if words(name)[-1:] in (["unit"], ["units"])]
    own = [name for name in named if set(words(name)[:-1]) <= set(words(target))]
    unnamed = [name for name in columns[columns.index(target) + 1 :][:1] if name.startswith("unnamed")]
    for name in table.frame[[*dict.fromkeys([*own, *named, *unnamed])]].select_dtypes(exclude=[float, bool]):
        spellings = [unit for unit in table.frame[name].value_counts().index if unit]
        times = [] if quantity_named(target) else [unit for unit in spellings if seconds_per(unit)]
        if times or (name in own and spellings and name not in settings.exclude):
            table.left_out[name] = "the unit of the target"
            unit = "s" + "".join(times[0].partition("/")[1:]) if times else spellings[0]
            is_kept = table.frame[name].isin(times or ["", *spellings]).to_numpy()
            factors = units.factors_to(unit, table.frame[name].where(is_kept, "").tolist(), target)
            return np.where(is_kept, factors, np.nan), unit
    return 1.0, None


def _unit(table: FileTable, written: pd.Series, settings: ReadSettings, of_rows: str | None) -> str:
    """By the cells, the header, a column of units, the format, the setting or a title, in that order."""
    name = str(table.target)
    # `walks_sec` may be short for so many per second.
    is_plural = bool(re.search(r"(?i)s_s(ec)?$", name)) and not says(name, names.TIME_WORDS)
    is_timed, seconds = is_timing(name) and not is_plural, None if is_plural else names.time_unit(name)
    in_header = units.spelling_of(seconds) if seconds else names.unit_named(name)
    of_format = table.unit if table.inputs is not None and not quantity_named(name) else None
    stated = table.units.get(name, in_header or of_rows or of_format)
    if not of_format and (doubt := _unreadable_unit(table, written, stated)):
        if not settings.unit:
            raise UserError(f"the unit of {name!r} is unclear: {doubt}")
        return "s" if table.units.get(name) == "s" else settings.unit
    if stated is not None:
        if settings.unit not in (None, stated) and (in_header or of_rows):
            table.notes.append(f"{name!r} states its own unit, so data.unit is not applied to it.")
        return stated
    if settings.unit:
        if is_timed and "/" not in settings.unit:
            units.seconds_in(settings.unit)  # which refuses any other unit
        return settings.unit
    in_title = None if is_timing(name) else names.other_unit(table.titles)
    if quantity := quantity_named(name):
        if quantity.kind == "memory" and not in_title:
            table.notes.append(f"{name!r} states no unit. Give it, as in data.unit=MB.")
        return in_title or ""
    if not is_timed and (in_title or not table.unit):
        _require_plausible(table, in_title)
    unit = in_title or table.unit
    how = f"is read in {unit}, as the title says" if unit else "states no unit, so seconds are assumed"
    table.notes.append(f"{name!r} {how}. Otherwise set data.unit.")
    return unit or "s"


def _unreadable_unit(table: FileTable, written: pd.Series, stated: str | None) -> str | None:
    """Why the file seems to state a unit that cannot be read, and what to do."""
    name = str(table.target)
    clocks = [cell for cell in written.iloc[:1000].dropna() if ":" in cell] if written.dtype == TEXT else []
    is_told = names.time_unit(name) or table.unit or re.search(r"(?i)h:m|m(in)?:s", name)
    if clocks and all(map(SHORT_CLOCK.fullmatch, clocks)) and not is_told:
        return f"set data.unit=min if {clocks[0]} is minutes and seconds, or data.unit=h if it is hours."
    if stated == "%" or (stated and is_timing(name) and not units.is_unit(stated)):
        return f"{stated!r} is no unit of time. {_ASK_FOR_UNIT}"
    foreign = [word for word in re.sub("[\u00b1\u03c3]", "", name).split() if not word.isascii()]
    asides = words(" ".join(re.findall(r"(?:[(\[]|(?:, |/)(?=[^ -~]))([^()\[\]=:]+)(?:[)\]]|$)", name)))
    is_minimum = any(says(other, AVERAGE_WORDS | {"max"}) for other in table.frame if other != name)
    signs = (
        foreign and not any(map(is_timing, foreign)),
        any(not word.isdigit() and word not in _QUALIFIERS for word in asides),
        re.search(_ODD_UNIT, name.replace("_", " ")) or (words(name)[-1:] == ["min"] and not is_minimum),
        not table.unit and re.search(f"(?i)(in |[(\\[])({_OTHER_CLOCKS})", "".join(table.titles[-1:])),
    )
    is_odd = re.search(_SCALED, name) or (any(signs) and not names.time_unit(name))
    if name in table.units or quantity_named(name) or not is_odd:
        return None
    return f"it may not be seconds. {_GARBLED * bool(table.code_page)}{_ASK_FOR_UNIT}"


def _require_plausible(table: FileTable, in_title: str | None) -> None:
    """Where no name says that the numbers are times, they must behave as times do, or as their title says."""
    frame, name = table.frame.iloc[:20_000].reset_index(drop=True), str(table.target)
    numbers = frame.select_dtypes(float)
    counts = resource_columns(numbers.columns.drop(name), guess_roles(numbers)) if name in numbers else []
    before = frame.loc[:, :name].columns[:-1].difference(counts)
    alike = [frame[each] for each in before if each not in numbers or is_round(frame[each], strictly=False)]
    slopes = {}
    for count in counts:  # the usual exponent with which it follows a count, among rows that are alike
        logs = np.log(numbers[[name, count]].where(numbers > 0)).dropna().sort_values(count)
        groups = logs.groupby(alike or (lambda _: 0), dropna=False)
        rise = groups.last() - groups.first()
        slopes[count] = np.nan_to_num((rise[name] / rise[count]).dropna().where(rise[count] > 0).quantile())
    if in_title and units.is_rate_unit(in_title) and min(slopes.values(), default=0) < 0:
        raise UserError(f"{name!r} falls as times do, yet a title says {in_title}. {_ASK_FOR_UNIT}")
    if not in_title and (rising := [count for count in slopes if slopes[count] > _RATE_GROWTH]):
        raise UserError(f"{name!r} rises with {rising[0]} as a rate does. {_ASK_FOR_UNIT}")
    if not in_title and name == WIDE_CELLS and any(map(quantity_named, table.titles[-1:])):
        raise UserError(f"by its title, {table.titles[-1]!r}, the table may hold no times. {_ASK_FOR_UNIT}")
