"""From a command line to a command's typed `Config`.

Hydra picks the files. Plain values go round its grammar, which rejects ordinary paths and column names,
and everything is then held against the dataclass, so that no mistyped key is dropped in silence.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any, Self, get_origin

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Transformer
from hydra.errors import HydraException

from mlperf_predict.config import check_choice, complete, compose, is_group, literal, locate, long_form, put
from mlperf_predict.errors import UserError
from mlperf_predict.resources import CONF

PATH_KEYS = {"out", "run", "study", "data.path", "data.pattern"}  # taken as they are written
INPUT_VALUES = {"at", "region"}  # mappings from inputs to their values
_STRUCTURED = re.compile(r"""\{|range\(|(?:\[|.*,)?\s*['"]""")  # a range, or a list with quoted items


@dataclass(frozen=True)
class Request:
    """A parsed command line."""

    command: str
    schema: type
    overrides: list[str]  # for Hydra: choices of files, sweeps and its own settings
    values: dict[str, Any]  # nested as the config is
    config_dir: Path | None

    @classmethod
    def parse(
        cls, command: str, schema: type, settings: Sequence[str], config_dir: Path | None, sweeping: bool
    ) -> Self:
        overrides = [] if config_dir is None else [_search_path(config_dir)]
        values: dict[str, Any] = {}
        for setting in settings:
            written, equals, text = setting.partition("=")
            key = long_form(written.lstrip("+"))
            if not equals:
                raise UserError(f"Settings are written key=value, as in data.path=runs.csv; got {setting!r}.")
            if key.startswith(("hydra.", "hydra/")):
                _check_hydra_key(key, sweeping)
                overrides.append(setting)
            elif is_group(command, key):
                if not sweeping:
                    check_choice(key, text, config_dir)
                overrides.append(f"{key}={text}")
            elif sweeping and (swept := _swept(key, text)):
                locate(schema, key)
                overrides.append(f"++{key}={swept}")
            else:
                steps, hint = locate(schema, key)
                as_written = len(steps) > 1 and steps[-2] in INPUT_VALUES and not _STRUCTURED.match(text)
                put(values, steps, _split_list(text) if as_written else _read_value(key, text, hint))
        return cls(command, schema, overrides, values, config_dir)

    def compose(self) -> Any:
        return complete(self.schema, compose(self.command, self.overrides, self.config_dir), self.values)


def quoted(text: str) -> str:
    """`text` as a Hydra value that means just itself."""
    return "'" + re.sub(r"(\\*)('|\Z)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), literal(text)) + "'"


def _search_path(config_dir: Path) -> str:
    if not config_dir.is_dir():
        raise UserError(f"There is no folder {config_dir}. Give --config-dir a folder laid out as conf/.")
    for file in config_dir.rglob("*.yaml"):
        if (CONF / file.relative_to(config_dir)).exists():
            raise UserError(f"{file} is named like a built-in file, so Hydra would ignore it. Rename it.")
    return f"hydra.searchpath=[{quoted(f'file://{config_dir.resolve()}')}]"


def _check_hydra_key(key: str, sweeping: bool) -> None:
    if key in ("hydra.run.dir", "hydra.sweep.dir"):
        raise UserError(f"{key} is not used. Name the folder with out=DIR.")
    if not sweeping:
        raise UserError(f"{key} applies only to a sweep. Use it with `train -m`.")


def _swept(key: str, text: str) -> str | None:
    """The sweep that `text` stands for. A comma in a path makes one only between paths that exist."""
    if key not in PATH_KEYS:
        return text if (override := _parse(text)) and override.is_sweep_override() else None
    paths = text.split(",")
    if key != "out" and len(paths) > 1 and not Path(text).exists() and all(Path(p).exists() for p in paths):
        return ",".join(map(quoted, paths))
    return None


def _parse(text: str) -> Override | None:
    try:
        return OverridesParser.create().parse_overrides([f"key={text}"])[0]
    except HydraException:
        return None


def _read_value(key: str, text: str, hint: Any) -> Any:
    if text == "null":
        return None
    override = _parse(text)
    if hint in (str, Path) or key in PATH_KEYS:
        in_quotes = override and not override.is_sweep_override() and text[:1] in ("'", '"')
        return str(override.value()) if override and in_quotes else text
    if override is None:
        value = _as_flow_yaml(f"[{text}]" if get_origin(hint) is list and text[:1] != "[" else text)
    elif not override.is_sweep_override():
        value = override.value()
    elif override.is_discrete_sweep() and (hint is Any or get_origin(hint) is list):
        value = list(override.sweep_iterator(Transformer.encode))
    else:
        raise UserError(f"{key} takes one value, not {text}. To train with each of them, add -m.")
    if get_origin(hint) is list and not isinstance(value, list):
        return [value]
    if (get_origin(hint) is dict or is_dataclass(hint)) and not isinstance(value, dict):
        example = f"path={text}" if key == "data" else "NAME=VALUE"
        raise UserError(f"{key} is a group of settings: write {key}.{example}. See --help.")
    return value


def _split_list(text: str) -> list[str]:
    """The items stay text, as only their column tells the number 1.10 from the version."""
    items = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    return [item.strip() for item in items.split(",") if item.strip()]


def _as_flow_yaml(text: str) -> Any:
    try:
        return yaml.safe_load(text) if text.startswith(("[", "{")) else text
    except yaml.YAMLError as error:
        raise UserError(f"Cannot read {text!r}. Write a list as [a, b] and a mapping as {{a: 1}}.") from error
