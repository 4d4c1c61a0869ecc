"""From a command line to a command's typed `Config`.

Hydra picks the files. Plain values go round its grammar, which rejects ordinary paths and column names,
and everything is then held against the dataclass, so that no mistyped key is dropped in silence.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, is_dataclass
from difflib import get_close_matches
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Self, Union, get_args, get_origin, get_type_hints

import hydra
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Transformer
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, MissingMandatoryValue, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.resources import CONF, TABLES

PATH_KEYS = {"out", "run", "study", "data.path"}
INPUT_VALUES = {"at", "region"}  # mappings from inputs to their values
BY_COLUMN = {*INPUT_VALUES, "where", "constants", "roles"}  # in their keys a dot is just a dot
_STRUCTURED = re.compile(r"""\{|range\(|(?:\[|.*,)?\s*['"]""")  # a range, or a list with quoted items

OmegaConf.register_new_resolver("shipped", lambda name: str(TABLES / f"{name}.csv"), replace=True)


@dataclass(frozen=True)
class Request:
    """A parsed command line."""

    command: str
    schema: type
    overrides: list[str]  # for Hydra: choices of files, sweeps and its own settings
    values: dict[str, Any]  # nested as the config is

    @classmethod
    def parse(
        cls, command: str, schema: type, settings: Sequence[str], config_dir: Path | None, sweeping: bool
    ) -> Self:
        overrides = [] if config_dir is None else [_search_path(config_dir)]
        values: dict[str, Any] = {}
        for setting in settings:
            written, equals, text = setting.partition("=")
            key = written.lstrip("+")
            if not equals:
                raise UserError(f"Settings are written key=value, as in data.path=runs.csv; got {setting!r}.")
            if key.startswith(("hydra.", "hydra/")):
                _check_hydra_key(key, sweeping)
                overrides.append(setting)
            elif _is_group(command, key):
                if not sweeping:
                    _check_choice(key, text, config_dir)
                overrides.append(f"{key}={text}")
            elif sweeping and (swept := _swept(key, text)):
                _locate(schema, key)
                overrides.append(f"++{key}={swept}")
            else:
                (*parents, leaf), hint = _locate(schema, key)
                branch = values
                for parent in parents:
                    branch = branch.setdefault(parent, {})
                as_written = parents and parents[-1] in INPUT_VALUES and not _STRUCTURED.match(text)
                branch[leaf] = _split_list(text) if as_written else _read_value(key, text, hint)
        return cls(command, schema, overrides, values)

    def compose(self) -> Any:
        with plain_errors(), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            return self.complete(hydra.compose(self.command, self.overrides))

    def complete(self, composed: DictConfig) -> Any:
        """The dataclass: its defaults, under the composed files, under the command line's values."""
        files = OmegaConf.to_container(composed)
        _check_keys(self.schema, files)
        _check_keys(self.schema, self.values)
        with plain_errors():
            merged = OmegaConf.merge(OmegaConf.structured(self.schema), files, _literal(self.values))
            return OmegaConf.to_object(merged)


def as_yaml(config: Any) -> str:
    return yaml.safe_dump(asdict(config), sort_keys=False, allow_unicode=True)


def quoted(text: str) -> str:
    """`text` as a Hydra value that means just itself."""
    return "'" + re.sub(r"(\\*)('|\Z)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), _literal(text)) + "'"


@contextmanager
def plain_errors() -> Iterator[None]:
    """Restate what Hydra and OmegaConf raise about a user's settings."""
    try:
        yield
    except MissingMandatoryValue as error:
        raise UserError(f"The setting {error.full_key} is needed: add {error.full_key}=...") from error
    except MissingConfigException as error:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        raise UserError(
            f"There is no {group}={option}. {did_you_mean(option, error.options or [])}"
        ) from error
    except OmegaConfBaseException as error:
        reason = str(error).splitlines()[0]
        raise UserError(f"Bad value for {error.full_key or 'a setting'}: {reason}. See --help.") from error
    except (HydraException, yaml.YAMLError) as error:
        reason = "\n".join(str(part) for part in (error, error.__cause__) if part and str(part))
        raise UserError(f"Cannot use these settings: {reason}") from error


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


def _is_group(command: str, key: str) -> bool:
    defaults = yaml.safe_load((CONF / f"{command}.yaml").read_bytes()) or {}
    entries = [name for entry in defaults.get("defaults", []) if isinstance(entry, dict) for name in entry]
    return key in [entry.split()[-1].partition("@")[0] for entry in entries]


def _check_choice(group: str, option: str, config_dir: Path | None) -> None:
    folders = [CONF] if config_dir is None else [CONF, config_dir]
    options = sorted(file.stem for folder in folders for file in (folder / group).glob("*.yaml"))
    if option in (*options, "null"):
        return
    if all(part in options for part in option.split(",")):
        raise UserError(f"{group}={option} names several choices. To train each of them, add -m.")
    own_file = f" For a file of your own, write data.path={option}." if group == "data" else ""
    raise UserError(f"There is no {group}={option}. {did_you_mean(option, options)}{own_file}")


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


def _literal(value: Any) -> Any:
    """Keep OmegaConf from reading `${` as a reference."""
    if isinstance(value, dict):
        return {name: _literal(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def _fields(schema: Any) -> dict[str, Any]:
    return {name: _without_none(hint) for name, hint in get_type_hints(schema).items()}


def _without_none(hint: Any) -> Any:
    if get_origin(hint) not in (Union, UnionType):
        return hint
    options = [option for option in get_args(hint) if option is not NoneType]
    return options[0] if len(options) == 1 else Any


def _all_keys(schema: Any, prefix: str = "") -> Iterator[str]:
    for name, hint in _fields(schema).items():
        yield prefix + name
        if is_dataclass(hint):
            yield from _all_keys(hint, f"{prefix}{name}.")


def _locate(schema: type, key: str) -> tuple[list[str], Any]:
    """The steps from the root to `key`, and the type of its value."""
    steps, hint = key.split("."), schema
    for depth, step in enumerate(steps):
        if get_origin(hint) is dict and steps[depth - 1] in BY_COLUMN:
            return [*steps[:depth], ".".join(steps[depth:])], _without_none(get_args(hint)[1])
        if hint is Any or get_origin(hint) is dict:
            return steps, Any
        if not is_dataclass(hint) or step not in _fields(hint):
            raise UserError(f"There is no setting {key!r}. {_nearest_key(schema, key)}")
        hint = _fields(hint)[step]
    return steps, hint


def _nearest_key(schema: type, key: str) -> str:
    known = list(_all_keys(schema))
    if "at" in known and not get_close_matches(key, known):
        return f"For the value of an input, write at.{key}=..."
    misplaced = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2]]
    return did_you_mean(misplaced[0] if misplaced else key, known)


def _check_keys(schema: type, values: Any, prefix: str = "") -> None:
    for name, value in values.items():
        _, hint = _locate(schema, f"{prefix}{name}")
        if is_dataclass(hint) and isinstance(value, Mapping):
            _check_keys(schema, value, f"{prefix}{name}.")
