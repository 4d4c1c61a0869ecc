"""A command's typed settings: its files in conf/, which hold every default, under the user's values."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, is_dataclass
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import MissingMandatoryValue, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.resources import CONF, TABLES

BY_COLUMN = {"at", "region", "price", "where", "constants", "roles"}  # in their keys a dot is just a dot

Settings = TypeVar("Settings")

OmegaConf.register_new_resolver("shipped", lambda name: str(TABLES / f"{name}.csv"), replace=True)


def configure(command: str, schema: type[Settings], keywords: Mapping[str, Any]) -> Settings:
    """The settings of a call from Python. A key is a name, as in `split={...}`, or a dotted path."""
    choices: list[str] = []
    values: dict[str, Any] = {}
    for key, value in _dotted(schema, keywords):
        if is_group(command, key) and isinstance(value, str | None):
            check_choice(key, value or "null", None)
            choices.append(f"{key}={value or 'null'}")
        else:
            if key == "optimizer" and isinstance(value, Mapping):  # each file has other keys
                choices.append(f"{key}={value.get('name', 'lm')}")
            steps, hint = locate(schema, long_form(key))
            alone = get_origin(hint) is list and isinstance(value, str)
            put(values, steps, [value] if alone else value)
    # The caller has a run already.
    files = {key: value for key, value in compose(command, choices).items() if key != "run"}
    return complete(schema, files, values)


def _dotted(schema: type, keywords: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in keywords.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and is_dataclass(locate(schema, key)[1]):
            yield from _dotted(schema, value, f"{key}.")
        else:
            yield key, value


def long_form(key: str) -> str:
    """`cluster=FILE` may stand beside `cluster.link_mbit=`, so the file is one more key of that group."""
    return "cluster.file" if key == "cluster" else key


def is_group(command: str, key: str) -> bool:
    """Whether the setting is a choice among files, as `method` is."""
    defaults = _own_file(command).get("defaults", [])
    entries = [name for entry in defaults if isinstance(entry, dict) for name in entry]
    return key in [entry.split()[-1].partition("@")[0] for entry in entries]


def put(values: dict[str, Any], steps: list[str], value: Any) -> None:
    for step in steps[:-1]:
        values = values.setdefault(step, {})
    values[steps[-1]] = value


def compose(command: str, overrides: Sequence[str], config_dir: Path | None = None) -> Mapping[str, Any]:
    """The content of the files that `overrides` choose.

    Hydra is slow, so it is asked only where there are files to choose among, and once for the built-in ones.
    """
    if "defaults" not in (own := _own_file(command)):
        return own
    return (_ask_hydra if config_dir else _ask_hydra_once)(command, tuple(overrides))


@cache
def _own_file(command: str) -> Any:
    return OmegaConf.to_container(OmegaConf.load(CONF / f"{command}.yaml"))


def _ask_hydra(command: str, overrides: tuple[str, ...]) -> Any:
    callers = GlobalHydra.instance().hydra  # the program that calls us may be driven by Hydra too
    GlobalHydra.instance().clear()
    try:
        with plain_errors(), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            return OmegaConf.to_container(hydra.compose(command, list(overrides)))
    finally:
        GlobalHydra.instance().hydra = callers


_ask_hydra_once = cache(_ask_hydra)


def complete(schema: type[Settings], files: Any, values: Mapping[str, Any]) -> Settings:
    _check_keys(schema, files)
    _check_keys(schema, values)
    with plain_errors():
        merged = OmegaConf.merge(OmegaConf.structured(schema), files, literal(values))
        return cast(Settings, OmegaConf.to_object(merged))


def as_yaml(config: Any) -> str:
    return yaml.safe_dump(
        json.loads(json.dumps(asdict(config), default=os.fspath)), sort_keys=False, allow_unicode=True
    )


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


def check_choice(group: str, option: str, config_dir: Path | None) -> None:
    folders = [CONF] if config_dir is None else [CONF, config_dir]
    options = sorted(file.stem for folder in folders for file in (folder / group).glob("*.yaml"))
    if option in (*options, "null"):
        return
    if all(part in options for part in option.split(",")):
        raise UserError(f"{group}={option} names several choices. To train each of them, add -m.")
    own_file = f" For a file of your own, write data.path={option}." if group == "data" else ""
    raise UserError(f"There is no {group}={option}. {did_you_mean(option, options)}{own_file}")


def literal(value: Any) -> Any:
    """As a value that OmegaConf takes, and in which it does not read `${` as a reference."""
    value = value.tolist() if hasattr(value, "tolist") else value
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(value, Mapping):
        return {name: literal(item) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [literal(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


@cache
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


def locate(schema: type, key: str) -> tuple[list[str], Any]:
    """The steps from the root to `key`, and the type of its value."""
    if key.startswith("model.architecture."):  # it would pass unused under any other method
        raise UserError(
            f"{key} is set in a file of conf/model/. Write method.options.{key.split('.')[-1]}=..."
        )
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
        _, hint = locate(schema, f"{prefix}{name}")
        if is_dataclass(hint) and isinstance(value, Mapping):
            _check_keys(schema, value, f"{prefix}{name}.")
