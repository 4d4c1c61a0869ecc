"""How far a model can be trusted, in plain words."""

from dataclasses import dataclass

from mlperf_predict.report.wording import percent, value_of
from mlperf_predict.runs.evaluation import Evaluation
from mlperf_predict.runs.metrics import LEVEL, Scores
from mlperf_predict.runs.trained_run import TrainedRun

# The largest average error, in percent, that earns each description.
_GRADES = (
    (5, "accurate"),
    (15, "fairly accurate"),
    (40, "only a rough guide"),
    (float("inf"), "not to be relied on"),
)
_FEW_TESTS = 15
_CLEARLY = 0.8  # of this model's error: where another method's is worth a mention
_LOW_COVERAGE = 100 * LEVEL - 12  # chance alone often takes a few dozen test rows this far below the level
_KINDS = {
    "simulated": "The times come from a simulator, which has no noise. A real machine is harder to predict.",
    "emulated": "The times come from real runs over an emulated network. A real cluster's will differ.",
}


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    caution: bool = False


def headline(evaluation: Evaluation) -> str:
    inside = _grade(evaluation.trial.scores)
    if evaluation.scale_out is None:
        return f"Within the measured range, predictions are {inside}. Beyond it they are untested."
    beyond = _grade(evaluation.scale_out.trial.scores)
    if beyond == inside:
        return f"Predictions are {inside}, both within the measured range and one step beyond it."
    return f"Within the measured range, predictions are {inside}. One step beyond it they are {beyond}."


def findings(run: TrainedRun, evaluation: Evaluation) -> list[Finding]:
    found = [
        _inside(evaluation.trial.scores),
        _beyond(run, evaluation),
        _intervals(evaluation.trial.scores),
        _rivals(evaluation),
        _data(evaluation),
    ]
    if note := _KINDS.get(evaluation.kind):
        found.append(Finding(f"{evaluation.kind.capitalize()} times", note, caution=True))
    return [finding for finding in found if finding]


def _grade(scores: Scores) -> str:
    return next(words for limit, words in _GRADES if not scores.average_error_percent > limit)


def _inside(scores: Scores) -> Finding:
    text = (
        f"On {_configurations(scores.test_rows)} that it had not seen, the model was off by "
        f"{percent(scores.average_error_percent)} on average, and by at most "
        f"{percent(scores.median_error_percent)} on half of them."
    )
    if few := scores.test_rows < _FEW_TESTS:
        text += " So few tests make these figures uncertain themselves."
    return Finding("Within the range", text, few or scores.average_error_percent > _GRADES[1][0])


def _beyond(run: TrainedRun, evaluation: Evaluation) -> Finding:
    if (check := evaluation.scale_out) is None:
        return Finding("Beyond the range", f"Not tested. {evaluation.skipped['scale-out']}", caution=True)
    scores = check.trial.scores
    held = round(scores.coverage_percent * scores.test_rows / 100)
    cut, reach = (value_of(run, check.axis, value) for value in (check.cut, check.reach))
    text = (
        f"Trained with {check.axis} up to {cut} and tested up to {reach}, it was off by "
        f"{percent(scores.average_error_percent)} on average, and its intervals held for "
        f"{held:,} of {_configurations(scores.test_rows)}. A limit that no run "
        "has met, such as full memory, cannot be foreseen."
    )
    doubtful = scores.average_error_percent > _GRADES[1][0] or scores.coverage_percent < _LOW_COVERAGE
    return Finding("Beyond the range", text, doubtful)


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
        text += " The times drift in the order of measurement."
    return Finding("The data", text, bool(checks.warnings))


def _configurations(count: int) -> str:
    return f"{count:,} configuration{'' if count == 1 else 's'}"
