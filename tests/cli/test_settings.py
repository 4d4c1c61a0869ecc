import os
import subprocess
import sys

import pytest
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from mlperf_predict.cli.command_line import Request, quoted
from mlperf_predict.cli.main import COMMANDS, find_command, main
from mlperf_predict.resources import CONF

AWKWARD_TEXT = st.text(alphabet="aé1 ,=()#~'\"\\${}[]*:", min_size=1, max_size=10)


def compose(command, *arguments):
    schema, _ = find_command(command)
    return Request.parse(command, schema, arguments, None, sweeping=False).compose()


@pytest.mark.parametrize(
    ("setting", "remedy"),
    [
        ("sead=1", "'seed'"),
        ("+split.tset=0.3", "'split.test'"),
        ("++data.taget=x", "'data.target'"),
        ("target=x", "'data.target'"),
        ("modle=comp", "'model'"),
        ("method=lgo", "'log'"),
        ("data=runs.csv", "data.path=runs.csv"),
        ("seed=one", "Bad value for seed"),
        ("seed=1,2", "add -m"),
        ("model=comp,comm", "add -m"),
        ("roles=np", "roles.NAME=VALUE"),
        ("hydra.run.dir=x", "out=DIR"),
        ("hydra/launcher=joblib", "train -m"),
        ("runs.csv", "key=value"),
    ],
)
def test_a_mistyped_setting_names_its_remedy(cli, setting, remedy):
    assert remedy in cli("train", setting).error


def test_a_mistyped_command_names_the_nearest(cli):
    assert "'predict'" in cli("predcit").error


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_each_commands_defaults(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert (CONF / f"{command}.yaml").read_text().splitlines()[-1] in capsys.readouterr().out


@pytest.mark.parametrize("group", ["data", "model", "method", "experiment"])
def test_every_choice_of_train_composes(group):
    files = sorted((CONF / group).glob("*.yaml"))
    assert len({repr(compose("train", f"{group}={file.stem}")) for file in files}) == len(files) > 1


@pytest.mark.parametrize(("model", "counts"), [("comm", (220, 53, 27)), ("comp", (140, 60, 20))])
def test_the_yavuz_experiment_fixes_the_papers_splits(model, counts):
    split = compose("train", "experiment=yavuz", f"model={model}").split
    assert (split.train, split.test, split.validation) == counts


def test_the_network_model_defaults_to_its_own_table():
    assert compose("train", "model=network").data.path.endswith("datta.csv")
    assert compose("train", "model=network", "data=yavuz").data.path.endswith("yavuz.csv")


@settings(max_examples=10, deadline=None, derandomize=True)
@given(AWKWARD_TEXT)
def test_a_path_arrives_as_typed(text):
    assert compose("evaluate", f"run=x{text}").run == f"x{text}"


@settings(max_examples=200, deadline=None, derandomize=True)
@given(AWKWARD_TEXT)
def test_quoted_text_survives_hydras_grammar(text):
    value = OverridesParser.create().parse_overrides([f"key={quoted(text)}"])[0].value()
    assert OmegaConf.create({"key": value}).key == text


def test_column_names_need_no_quoting():
    config = compose("predict", "at.größe=1,2", "at.n.x=3", "data.target=Time (ms)", "data.inputs=a b,ü")
    assert config.at == {"größe": ["1", "2"], "n.x": ["3"]}
    assert (config.data.target, config.data.inputs) == ("Time (ms)", ["a b", "ü"])


def test_a_flag_may_stand_between_settings(cli):
    shown = yaml.safe_load(cli("train", "seed=3", "--cfg", "job", "method=mlp").stdout)
    assert (shown["seed"], shown["method"]["name"]) == (3, "mlp")


def test_own_config_files_are_used_checked_and_never_ignored(cli, tmp_path):
    folder = tmp_path / "my (conf)" / "experiment"
    folder.mkdir(parents=True)
    (folder / "mine.yaml").write_text("# @package _global_\nseed: 7\n")
    (folder / "typo.yaml").write_text("# @package _global_\nsead: 7\n")
    show = "train", "--config-dir", folder.parent, "--cfg", "job"
    assert yaml.safe_load(cli(*show, "experiment=mine").stdout)["seed"] == 7
    assert "'seed'" in cli(*show, "experiment=typo").error
    (folder / "yavuz.yaml").write_text("# @package _global_\nseed: 7\n")
    assert "Rename" in cli(*show, "experiment=yavuz").error


def test_help_and_collect_never_import_torch(tmp_path):
    (tmp_path / "study.yaml").write_text("command: echo {size}\nspace: {size: [1, 2]}\nrepetitions: 1\n")
    script = """
import contextlib, sys
from mlperf_predict.cli.main import main
for arguments in ["--help"], ["train", "--help"]:
    with contextlib.suppress(SystemExit):
        main(arguments)
assert main(["collect", "study=study.yaml", "out=runs.csv"]) == 0
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "runs.csv").exists()


def test_a_piped_table_is_utf_8_in_any_locale(tmp_path):
    (tmp_path / "runs.csv").write_text("größe,time\n1,2.5\n", encoding="utf-8")
    script = "from mlperf_predict.cli.main import main; main(['convert', 'data.path=runs.csv'])"
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=ascii_only, capture_output=True)
    assert done.stdout.decode() == "größe,time\n1,2.5\n"
