"""The configs that describe the networks and their optimiser."""

from dataclasses import asdict
from pathlib import Path

import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mlperf_predict import UserError, train
from mlperf_predict.models.registry import OPTIMIZERS, MlpOptions, read_options
from mlperf_predict.resources import CONF

CURVES = {"error/train", "error/validation", "optimiser/damping", "optimiser/gradient_norm"}


def conf(name):
    return yaml.safe_load((CONF / f"{name}.yaml").read_text())


def test_the_files_show_the_defaults_that_python_has():
    for name, kind in OPTIMIZERS.items():
        assert conf(f"optimizer/{name}") == {"name": name, **asdict(kind())}
    for model in ("comm", "comp"):
        assert read_options("mlp", conf(f"model/{model}")["architecture"]["mlp"]) == read_options("mlp", {})
    assert {*conf("method/mlp")["options"], "optimizer"} == set(asdict(MlpOptions()))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimiser_keeps_its_limit_and_logs_the_same_tags(train_solver, name):
    network = "method=mlp", "method.options.hidden=2", "method.options.starts=1"
    assert train_solver("out=run", *network, f"optimizer={name}", "optimizer.iterations=2e0").status == 0
    events = EventAccumulator("run/tensorboard").Reload()
    assert {tag: len(events.Scalars(tag)) for tag in CURVES} == dict.fromkeys(CURVES, 2)


def test_a_models_file_describes_its_network_and_the_command_line_overrides_it(train_solver):
    Path("mine/model").mkdir(parents=True)
    Path("mine/model/deep.yaml").write_text(
        "name: deep\narchitecture:\n  mlp: {layers: 2, hidden: 2, starts: 1, activation: relu}\n"
    )

    def scores(*settings):
        result = train_solver("--config-dir", "mine", "method=mlp", "optimizer.iterations=2", *settings)
        assert result.status == 0, result.stderr
        return result.table.iloc[:, 1].tolist()

    typed = [f"method.options.{s}" for s in ("layers=2", "hidden=2", "starts=1", "activation=relu")]
    described = scores("model=deep")
    assert described == scores("model=auto", *typed)
    assert described != scores("model=deep", "method.options.layers=1")


def test_an_architecture_for_no_method_is_an_error(train_solver):
    Path("mine/model").mkdir(parents=True)
    Path("mine/model/typo.yaml").write_text("name: typo\narchitecture:\n  mpl: {layers: 2}\n")
    assert "'mpl'" in train_solver("--config-dir", "mine", "model=typo", "method=mlp").error


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("method.options.hidden=4", "method=log has no option 'hidden'"),
        ("optimizer=adam", "add method=mlp"),
        ("method=ensemble optimizer.damping=1", "add method=mlp"),
        ("method=ensemble method.options.activation=relu", "no option 'activation'"),
        ("method=ensemble by=solver method.options.hidden=4", "by=none"),
        ("method=ensemble model.architecture.mlp.hidden=4", "method.options.hidden"),
        ("method=mlp method.options.optimizer=adam optimizer.patience=2", "Keep only optimizer=NAME"),
        ("method=mlp optimizer.learning_rate=0.1", "optimizer=lm has no option 'learning_rate'"),
    ],
)
def test_a_setting_that_the_method_does_not_use_is_an_error(train_solver, settings, cause):
    assert cause in train_solver(*settings.split()).error


def test_python_chooses_an_optimiser_by_its_name_among_its_settings(solver):
    with pytest.raises(UserError, match="optimizer=adam cannot use learning_rate=-1"):
        train(solver, method="mlp", optimizer={"name": "adam", "learning_rate": -1})
