"""How far a model can be trusted, in plain words."""

from dataclasses import dataclass

from scipy.special import stdtrit

from mlperf_predict.report.wording import percent, value_of
from mlperf_predict.runs.evaluation import Evaluation
from mlperf_predict.runs.metrics import LEVEL, Scores, Trial
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.table.splits import RUNS_ON_A_NEW_MACHINE

# The largest average error, in percent, that earns each description.
_GRADES = (
    (5, "accurate"),
    (15, "fairly accurate"),
    (40, "only a rough guide"),
    (float("inf"), "not to be relied on"),
)
_FEWEST_TO_GRADE = 5
_FEW_TESTS = 15
_CLEARLY = 0.8  # of this model's error: where another method's is worth a mention
_LOW_COVERAGE = 100 * LEVEL - 12  # chance alone often takes a few dozen test rows this far below the level
_KINDS = {
    "simulated": "The values come from a simulator, which has no noise. A real machine is harder to predict.",
    "emulated": "The values come from real runs over an emulated network. A real cluster's will differ.",
}


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    caution: bool = False


def headline(evaluation: Evaluation) -> str:
    machines, tick = evaluation.new_machine, evaluation.checks.clock_tick
    if tick and 100 * tick / evaluation.trial.test["measured"].median() > _GRADES[1][0]:
        untested = "" if evaluation.scale_out else " Beyond the measured range they are untested."
        return f"The clock, with its steps of {tick:g} s, is too coarse to judge predictions by.{untested}"
    if machines and (grade := _grade(machines.trial.scores)):
        return f"{_by_range(evaluation)} For a new {machines.column} they are {grade}."
    return _by_range(evaluation)


def _by_range(evaluation: Evaluation) -> str:
    trial, check = evaluation.trial, evaluation.scale_out
    where = "At the measured configurations" if trial.tests_repetitions else "Within the measured range"
    inside, beyond = _grade(trial.scores), check and _grade(check.trial.scores)
    if inside and beyond == inside and not trial.tests_repetitions:
        return f"Predictions are {inside}, both within the measured range and one step beyond it."
    first = f"{where}, predictions are {inside}." if inside else f"{where}, {_too_few(trial.scores)}."
    if check is None:
        return f"{first} Beyond that they are untested."
    if beyond is None:
        return f"{first} One step beyond it, {_too_few(check.trial.scores)}."
    return f"{first} One step beyond it they are {beyond}."


def findings(run: TrainedRun, evaluation: Evaluation) -> list[Finding]:
    found = [
        _inside(evaluation.trial),
        _beyond(run, evaluation),
        _new_machine(evaluation),
        _timed_out(run),
        _intervals(evaluation.trial.scores),
        _rivals(evaluation),
        _data(evaluation),
    ]
    if note := _KINDS.get(evaluation.kind):
        found.append(Finding(f"{evaluation.kind.capitalize()} runs", note, caution=True))
    return [finding for finding in found if finding]


def _grade(scores: Scores) -> str | None:
    """By an upper 90% confidence bound on the average error. A few tests can condemn, but not commend."""
    error = scores.average_error_percent
    if scores.test_rows < _FEWEST_TO_GRADE:
        return _GRADES[-1][1] if error > _GRADES[-2][0] else None
    error += stdtrit(scores.test_rows - 1, 0.9) * (scores.stdev_error_percent or 0) / scores.test_rows**0.5
    return next(words for limit, words in _GRADES if not error > limit)


def _too_few(scores: Scores) -> str:
    return (
        f"only {_configurations(scores.test_rows)} could be tested (off by "
        f"{percent(scores.average_error_percent)}), which is too few to judge by"
    )


def _inside(trial: Trial) -> Finding:
    scores = trial.scores
    tested = _configurations(scores.test_rows)
    text = (
        f"On {f'the latest runs of {tested}, which' if trial.tests_repetitions else f'{tested} that'} it had "
        f"not seen, the model was off by {percent(scores.average_error_percent)} on average, and by at most "
        f"{percent(scores.median_error_percent)} on half of them."
    )
    if few := scores.test_rows < _FEW_TESTS:
        text += " So few tests make these figures uncertain themselves."
    return Finding("Within the range", text, few or scores.average_error_percent > _GRADES[1][0])


def _beyond(run: TrainedRun, evaluation: Evaluation) -> Finding:
    if (check := evaluation.scale_out) is None:
        return Finding("Beyond the range", f"Not tested. {evaluation.skipped['scale-out']}", caution=True)
    scores = check.trial.scores
    cut, reach = (value_of(run, check.axis, value) for value in (check.cut, check.reach))
    text = (
        f"Trained with {check.axis} up to {cut} and tested up to {reach}, {_outcome(scores)} "
        "A limit that no run has met, such as full memory, cannot be foreseen."
    )
    return Finding("Beyond the range", text, _is_doubtful(scores))


def _new_machine(evaluation: Evaluation) -> Finding | None:
    if (check := evaluation.new_machine) is None:
        return None
    errors = {name: trial.scores.average_error_percent for name, trial in check.trials.items()}
    worst = max(errors, key=errors.__getitem__)
    text = (
        f"Knowing only {RUNS_ON_A_NEW_MACHINE} small configurations of each {check.column} in turn, "
        f"{_outcome(check.trial.scores)} It did worst on {worst}, at {percent(errors[worst])}."
    )
    return Finding("A new machine", text, _is_doubtful(check.trial.scores))


def _timed_out(run: TrainedRun) -> Finding | None:
    if not (count := len(run.measurements.lower_bounds)):
        return None
    text = (
        f"{count:,} of {count + len(run.measurements.frame):,} runs timed out. The model takes them as lower "
        "bounds, but the errors here are on finished runs alone, and so leave out the slowest."
    )
    return Finding("Timed out", text, caution=True)


def _outcome(scores: Scores) -> str:
    held = round(scores.coverage_percent * scores.test_rows / 100)
    return (
        f"it was off by {percent(scores.average_error_percent)} on average, and its intervals held for "
        f"{held:,} of {_configurations(scores.test_rows)}."
    )


def _is_doubtful(scores: Scores) -> bool:
    few, rough = scores.test_rows < _FEWEST_TO_GRADE, scores.average_error_percent > _GRADES[1][0]
    return few or rough or scores.coverage_percent < _LOW_COVERAGE


def _intervals(scores: Scores) -> Finding:
    text = f"The {LEVEL:.0%} intervals held for {scores.coverage_percent:.0f}% of the test configurations."
    if narrow := scores.coverage_percent < _LOW_COVERAGE:
        text += " They are too narrow here: allow a wider margin."
    return Finding("Intervals", text, narrow)


def _rivals(evaluation: Evaluation) -> Finding | None:
    if not evaluation.baselines:
        return None
    best = min(evaluation.baselines, key=lambda trial: trial.scores.average_error_percent)
    text = f"The best baseline, {best.method}, was off by {percent(best.scores.average_error_percent)}"
    if better := best.scores.average_error_percent < _CLEARLY * evaluation.trial.scores.average_error_percent:
        text += f", which is clearly less: consider method={best.method}"
    return Finding("Other methods", f"{text}.", better)


def _data(evaluation: Evaluation) -> Finding:
    checks = evaluation.checks
    text = "No configuration was repeated, so the noise is unknown."
    if checks.noise_percent is not None:
        text = f"Repeated runs typically differ by {percent(checks.noise_percent)}."
    if count := len(checks.outliers):
        text += f" {count:,} of {checks.rows:,} runs {'is an outlier' if count == 1 else 'are outliers'}."
    if checks.runs_test and checks.runs_test.drifts:
        text += " The runs drift in the order of measurement."
    if checks.clock_tick:
        text += f" The clock counts in steps of {checks.clock_tick:g} s, which hides smaller errors."
    return Finding("The data", text, bool(checks.warnings))


def _configurations(count: int) -> str:
    return f"{count:,} configuration{'' if count == 1 else 's'}"
