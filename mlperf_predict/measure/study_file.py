"""Find a study's YAML, and read it as its author meant it."""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.resources import CONF


class _Loader(yaml.SafeLoader):
    """Values end up as arguments, so `on`, `no`, `007` and `1:30` stay text, and `1e6` is a number."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        for key, _ in node.value:
            if names.count(key.value) > 1:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value!r} is given twice", problem_mark=key.start_mark
                )
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"null|~|",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def read_study_file(path: Path) -> dict[str, Any]:
    try:
        keys = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise UserError(f"Cannot read the study {path}: {error.strerror}. Check study=.") from error
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise UserError(
            f"{path}{f', line {mark.line + 1}' if mark else ''}: {getattr(error, 'problem', error)}. "
            "Mend the YAML; text that starts with { or holds ': ' needs quotes."
        ) from error
    if not isinstance(keys, dict):
        raise UserError(f"{path} is not a study. It needs at least the keys `command` and `space`.")
    return keys


def read_workload(name: str, launcher: str) -> dict[str, Any]:
    """A built-in study. Keys in its file for `launcher`, if it has one, replace the general ones."""
    folder = CONF / "workload"
    known = sorted(file.stem for file in folder.glob("*.yaml"))
    if name not in known:
        raise UserError(
            f"There is no workload {name!r}. {did_you_mean(name, known)} For your own, write study=FILE."
        )
    variant = folder / name / f"{launcher}.yaml"
    return read_study_file(folder / f"{name}.yaml") | (read_study_file(variant) if variant.exists() else {})
