"""Whether new runs are worse than the old ones: slower, failed or missing.

All runs are tested together, then those that share a value of an input, then each configuration. The tests
split one allowance for false alarms, by Bonferroni's rule.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from mlperf_predict.design.inputs import find_label
from mlperf_predict.errors import UserError
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.reading import load_measurements
from mlperf_predict.models.levels import labels_of
from mlperf_predict.questions.check.changes import Changes, sessions
from mlperf_predict.runs.metrics import LEVEL
from mlperf_predict.runs.parts import PARTS
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.table.configurations import number_configurations
from mlperf_predict.table.formulas import Formula
from mlperf_predict.table.measurements import TIME, Measurements
from mlperf_predict.table.names import match
from mlperf_predict.table.units import bytes_in

OUTCOME = " outcome"  # no column that was read has a space in front
FINISHED, FAILED, TIMED_OUT, UNKNOWN = "finished", "failed", "timed out", "not judged"
WORSE, BETTER, UNCHANGED, UNSURE = "slower", "faster", "no change found", "measure again"
MISSING, MUTED = "missing", "muted"
FAILING = (WORSE, FAILED, TIMED_OUT, MISSING)
FEW_COMMITS = 10  # with fewer, the noise between commits is largely assumed
_WHOLE_SHARE = 0.7  # of the false alarms, for the test of all runs, which cannot set shared noise aside
_STRAGGLER_SHARE = 1.5  # times `false_alarms`, so that one odd commit in forty does not blind the check


@dataclass(kw_only=True)
class CheckSettings:
    threshold: float
    thresholds: dict[str, float]
    mute: list[str]
    false_alarms: float
    commit_noise: float
    markdown: bool
    data: ReadSettings


@dataclass(frozen=True)
class Check:
    findings: pd.DataFrame  # verdict, scope and figures; the test of all runs is first, if any finished
    inputs: pd.DataFrame  # the values that the runs of each finding share
    commits: int  # of the old runs
    old: Measurements
    new: Measurements

    @property
    def regression(self) -> bool:
        return bool(self.findings["verdict"].isin(FAILING).any())


def check(runs: Sequence[TrainedRun], settings: CheckSettings) -> Check:
    if len(runs) > 1:
        raise UserError(f"check judges against one run. Name one, as in run={runs[0].folder}.")
    for name, limit in ("threshold", 1), ("commit_noise", 1), ("false_alarms", 0.5):
        if not 0 <= (value := getattr(settings, name)) < limit:
            raise UserError(f"{name} is {value:g}, but must lie in [0, {limit}). For 5%, give 0.05.")
    # The command line splits a benchmark's name at its dots.
    own = pd.to_numeric(pd.json_normalize(settings.thresholds).iloc[0], errors="coerce")
    if not own.between(0, 5, "left").all():
        raise UserError("Each of thresholds must lie in [0, 5). For 20%, give 0.2.")
    return _judge(runs[0], replace(settings, thresholds=own.to_dict()))


def _judge(run: TrainedRun, settings: CheckSettings) -> Check:
    old, new = run.measurements, _read(run, settings.data)
    runs = _as_the_run_has_them(run, new)
    if (runs[OUTCOME] == UNKNOWN).all():
        example = ", ".join(f"{name}={value}" for name, value in runs[old.inputs].iloc[0].items())
        raise UserError(
            f"The run has measured nothing like the new runs, such as {example}. Name the right run=, "
            "or train it with data.exclude for a column that is new each time."
        )
    count, runs = len(runs), pd.concat([runs, _absent(run, runs)], ignore_index=True)
    runs.loc[_named(runs[old.inputs], settings.mute), OUTCOME] = MUTED
    judged, rest = runs[runs[OUTCOME] == FINISHED], runs[runs[OUTCOME] != FINISHED]
    group, first = number_configurations(rest[[*old.inputs, OUTCOME]])
    counts, rest = np.bincount(group, rest.index < count), rest.iloc[first]
    findings = [pd.DataFrame({"verdict": rest[OUTCOME], "scope": "configuration", "runs": counts})]
    inputs, commits = [rest[old.inputs].astype(object)], 0
    if len(judged):
        points = judged[old.inputs].iloc[number_configurations(judged[old.inputs])[1]].reset_index(drop=True)
        changes = Changes.of(run, judged, points)
        tested, shared = _test_all(changes, points, old.quantity.worse, settings)
        findings, inputs, commits = [tested, *findings], [shared, *inputs], changes.commits
    all_findings, all_inputs = (pd.concat(each, ignore_index=True) for each in (findings, inputs))
    return Check(all_findings, all_inputs, commits, old, new)


def _read(run: TrainedRun, data: ReadSettings) -> Measurements:
    """With the run's own settings and inputs."""
    if data.path is None:
        raise UserError("Name the new measurements: data.path=today.csv.")
    given = {name: value for name, value in vars(data).items() if name == "path" or value}
    data = replace(ReadSettings(**run.recipe.reading | given), exclude=[])
    columns = _load_without_inputs(run.measurements, data)
    inputs = list(_names_in_run(run, columns.frame))
    return load_measurements(replace(data, target=columns.target, inputs=inputs), bounds_suffice=True)


def _names_in_run(run: TrainedRun, table: pd.DataFrame) -> dict[str, str]:
    """For the table's columns that are the run's inputs, or that those are derived from."""
    sources = [name for text in run.design.derived.values() for name in Formula(text).names]
    return {found: name for name in [*sources, *run.measurements.inputs] if (found := match(name, table))}


def _latest_runs(new: Measurements) -> pd.DataFrame:
    """A row per run, with its `OUTCOME`. Of several commits, only each configuration's latest counts."""
    stopped = new.lower_bounds.assign(**{OUTCOME: TIMED_OUT if new.quantity.is_time else FAILED})
    crashed = pd.DataFrame(new.provenance.failed)  # `collect` writes no row for these
    failed = (each.assign(**{OUTCOME: FAILED}) for each in (new.failed, crashed) if len(each))
    runs = pd.concat([new.frame.assign(**{OUTCOME: FINISHED}), stopped, *failed])
    if new.order and len(new.frame):
        step = pd.Series(sessions(new))
        is_latest = step == step.groupby(number_configurations(new.frame[new.inputs])[0]).transform("max")
        order = new.frame[new.order]
        runs = runs[~runs[new.order].isin({*order[~is_latest]} - {*order[is_latest]})]
    return runs.reset_index(drop=True)


def _as_the_run_has_them(run: TrainedRun, new: Measurements) -> pd.DataFrame:
    """The new runs, with the inputs complete and spelt as in the run, and `time` in its unit."""
    known, design, runs = run.measurements, run.design, _latest_runs(new)
    points = runs[new.inputs].rename(columns=_names_in_run(run, runs[new.inputs]))
    is_known = pd.Series(True, runs.index)
    for name in points.columns.intersection(known.inputs):
        if not design[name].is_number:
            labels = known.frame[name].unique().tolist()
            exact = set(labels)
            spelling = {v: v if v in exact else find_label(v, labels) for v in points[name].dropna().unique()}
            spelt = points[name].map(spelling).astype(object)
            points[name], is_known = spelt.fillna(points[name]), is_known & spelt.notna()
        elif name in design.constants and name not in design.proportional:
            is_known &= points[name] == design.constants[name]
    is_judged = is_known & (runs[OUTCOME] == FINISHED)
    if is_judged.any():
        points = pd.concat([design.complete(points[is_judged]), points[~is_judged]])
    outcome = runs[OUTCOME].mask(~is_known & (runs[OUTCOME] == FINISHED), UNKNOWN)
    times = runs[TIME] * _unit_factor(new, known)
    return points.reindex(columns=known.inputs).assign(**{TIME: times, OUTCOME: outcome})


def _load_without_inputs(known: Measurements, data: ReadSettings) -> Measurements:
    """A table's own time may go by another name today. A part of it, or another quantity, may not."""
    try:
        return load_measurements(replace(data, target=data.target or known.target, inputs=[]), True, True)
    except UserError:
        if data.target or known.target in PARTS or not known.quantity.is_time:
            raise
    return load_measurements(replace(data, inputs=[]), bounds_suffice=True)


def _unit_factor(new: Measurements, known: Measurements) -> float:
    today, before = new.quantity, known.quantity
    if today.unit == before.unit or (not today.unit and not before.is_time):
        return 1
    if (size := bytes_in(today.unit)) and (base := bytes_in(before.unit)):
        return size / base
    raise UserError(
        f"The run predicts {known.target} in {before.unit or 'no stated unit'}, but {new.target} is in "
        f"{today.unit or 'none'}. Name the right column with data.target."
    )


def _absent(run: TrainedRun, runs: pd.DataFrame) -> pd.DataFrame:
    """What the latest commit had and the new runs lack. Only a missing benchmark fails."""
    old, design, step = run.measurements, run.design, sessions(run.measurements)
    latest = old.frame.loc[step == step.max(), old.inputs].drop_duplicates()

    def is_absent(names: list[str]) -> np.ndarray:
        number, _ = number_configurations(pd.concat([latest[names], runs[names].astype(object)]))
        return ~np.isin(number[: len(latest)], number[len(latest) :])

    # A history repeats its sizes, while a study may be checked in part. The queue decides where and on how
    # many nodes a job runs, and a compiler may inline a region away.
    others = *design.resources, *design.machine, *design.derived, design.roles.get("machine"), design.regions
    names = [name for name in (old.inputs if step.any() else labels_of(old)) if name not in others]
    is_missing = is_absent([name for name in names if latest[name].nunique() > 1])
    return latest.assign(**{OUTCOME: np.where(is_missing, MISSING, UNKNOWN)})[is_absent(old.inputs)]


def _named(points: pd.DataFrame, patterns: list[str]) -> np.ndarray:
    """The points with a value that a pattern matches, by itself (`io*`) or with its input (`nodes=64`)."""
    found = np.zeros(len(points), bool)
    for name, column in points.items() if patterns else []:
        for value in column.dropna().unique():
            texts = [value, f"{name}={value}"] if isinstance(value, str) else [f"{name}={value:.15g}"]
            if any(text == pattern or fnmatchcase(text, pattern) for text in texts for pattern in patterns):
                found |= (column == value).to_numpy()
    return found


def _test_all(
    changes: Changes, points: pd.DataFrame, sign: int, settings: CheckSettings
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The findings, and the inputs that the runs of each share. `sign` is -1 where less is worse."""
    thresholds = pd.Series(settings.threshold, points.index, float)
    for pattern, value in settings.thresholds.items():
        thresholds[_named(points, [pattern])] = value
    scopes = [("all", [] if len(points) > 1 else list(points))]
    scopes += [("group", [name]) for name in points if 1 < points[name].nunique() < len(points)]
    scopes += [("configuration", list(points))] * (len(points) > 1)
    tests, inputs = [], []
    for scope, names in scopes:
        group, first = number_configurations(points[names])
        level = np.where(np.bincount(group) == 1, changes.level[first], np.nan)
        threshold = np.log1p(thresholds.groupby(group).median())
        test = changes.test(group, settings.commit_noise)
        is_kept = (np.bincount(group) > 1) | (scope != "group")  # else its configuration's test says it all
        tests.append(test.assign(scope=scope, level=level, threshold=threshold)[is_kept])
        inputs.append(points[names].iloc[first[is_kept]].astype(object))
    found = pd.concat(tests, ignore_index=True)
    whole, is_whole, change = found.iloc[0], found.index == 0, found["change"]
    share = np.where(is_whole, _WHOLE_SHARE, (1 - _WHOLE_SHARE) / max(len(found) - 1, 1))
    p_value = (found["p_value"] / (share if len(found) > 1 else 1)).clip(upper=1)
    error = np.hypot(found["error"], np.where(is_whole, 0, whole["error"]))
    margin = error * stdtrit(found["freedom"], (1 + LEVEL) / 2)

    is_worse, is_better = change > found["threshold"], change < -found["threshold"]
    is_sure = p_value <= settings.false_alarms
    is_doubted = is_worse & (found["stragglers"] > _STRAGGLER_SHARE * settings.false_alarms)
    is_shown = (is_worse | is_better) & ((is_sure & ~is_doubted) | found["is_far"])
    # A change of all the runs is also one of each part that clearly has it.
    inherits = is_shown[0] & (change * np.sign(whole["change"]) > np.maximum(margin, found["threshold"]))
    is_shown, p_value = is_shown | inherits, p_value.mask(inherits & ~is_sure, p_value[0])
    is_unsure = is_worse & (is_sure | (is_whole & (changes.commits < FEW_COMMITS)))
    expected = np.exp(found["level"] + sign * found["accepted"])
    table = {
        "verdict": np.select([is_shown & is_worse, is_shown, is_unsure], [WORSE, BETTER, UNSURE], UNCHANGED),
        "scope": found["scope"],
        "runs": found["runs"],
        "expected": expected,
        "measured": expected * np.exp(sign * change),
        "change_percent": 100 * np.expm1(sign * change),
        "low_percent": 100 * np.expm1(sign * change - margin),
        "high_percent": 100 * np.expm1(sign * change + margin),
        "p_value": p_value,
    }
    return pd.DataFrame(table), pd.concat(inputs, ignore_index=True).reindex(columns=list(points))
