"""What users write, checked against a declared type: studies, launchers' settings and clusters."""

import re
from collections.abc import Collection, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, get_args, get_origin, get_type_hints

import msgspec
import yaml

from mlperf_predict.errors import UserError, did_you_mean

Count = Annotated[int, msgspec.Meta(ge=1)]
CountOrZero = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[float, msgspec.Meta(gt=0, lt=1e18)]
PositiveOrZero = Annotated[float, msgspec.Meta(ge=0, lt=1e18)]
Share = Annotated[float, msgspec.Meta(gt=0, le=1)]


def checked(kind: Any, written: Any, owner: str) -> Any:
    """`written` as a `kind`. A type that is annotated with a function is read by that function."""
    try:
        return msgspec.convert(_long_form(kind, written, owner), kind, strict=False)
    except msgspec.ValidationError as error:
        if isinstance(error.__cause__, UserError):
            raise error.__cause__ from None
        problem, _, key = str(error).replace("`object`", "names with values").partition(" - at `$.")
        raise UserError(f"{owner} has a bad value{key and f' for `{key}'}. {problem}.") from None


def _long_form(kind: Any, written: Any, owner: str) -> Any:
    """People write one item for a list, and a number for text. A wrong type passes, to be refused."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated and callable(arguments[1]):
        return arguments[1](written)
    if origin is list:
        return [_long_form(arguments[0], item, owner) for item in listed(written)]
    if kind in (str, str | None):
        return as_text(written)
    if kind is bool:
        return {"yes": True, "on": True, "no": False, "off": False}.get(str(written).lower(), written)
    if origin is dict and isinstance(written, Mapping):
        return {str(name): _long_form(arguments[1], item, owner) for name, item in written.items()}
    if is_dataclass(kind) and isinstance(written, Mapping):
        check_keys(owner, written, [key.name for key in fields(kind)])
        hints = get_type_hints(kind, include_extras=True)
        return {name: _long_form(hints[name], item, owner) for name, item in written.items()}
    return written


def listed(written: Any) -> list[Any]:
    return written if isinstance(written, list) else [] if written is None else [written]


def as_text(written: Any) -> Any:
    """YAML reads a bare {size} as a mapping; take it for the placeholder that was meant."""
    if isinstance(written, Mapping) and list(written.values()) == [None]:
        return f"{{{next(iter(written))}}}"
    return str(written) if isinstance(written, int | float) else written


def check_keys(owner: str, names: Collection[str], known: Collection[str], kind: str = "key") -> None:
    for name in names:
        if name not in known:
            raise UserError(f"{owner} has no {kind} {name!r}. {did_you_mean(name, known)}")


class _Loader(yaml.SafeLoader):
    """Values end up as arguments, so `on`, `no`, `007` and `1:30` stay text, and `1e6` is a number."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        for key, _ in node.value:
            if names.count(key.value) > 1:
                raise yaml.MarkedYAMLError(None, None, f"{key.value!r} is given twice", key.start_mark)
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"null|~|",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def read_keys(path: Path, kind: str) -> dict[str, Any]:
    """The YAML file of a study or a cluster. YAML itself allows no tab after a colon."""
    try:
        keys = yaml.load(re.sub(rb"(?m)^([\w\x80-\xff ]+:)\t+", rb"\1 ", path.read_bytes()), _Loader)
    except OSError as error:
        raise UserError(f"Cannot read the {kind} {path}: {error.strerror}. Check {kind}=.") from error
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise UserError(
            f"{path}{f', line {mark.line + 1}' if mark else ''}: {getattr(error, 'problem', error)}. "
            "Fix the YAML; text that starts with { or holds ': ' needs quotes."
        ) from error
    if not (keys and isinstance(keys, dict)):
        raise UserError(f"{path} is not a {kind}. Write YAML lines of the form `key: value`.")
    return keys
