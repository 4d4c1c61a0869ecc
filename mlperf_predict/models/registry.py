"""The table of methods, and the options of the two that train neural networks.

conf/model/ and conf/optimizer/ show the options to users. A method's class is imported when it is asked for,
so that a baseline needs no torch.
"""

import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields, replace
from pkgutil import resolve_name
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec import Meta

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.models.method import Method

METHODS = {
    "ensemble": "ensemble.estimator:Ensemble",
    "mlp": "published.mlp:PublishedNetwork",
    "linear": "published.baselines:Linear",
    "log": "published.baselines:PowerLaw",
    "ernest": "published.ernest:Ernest",
    "piecewise": "published.datta:Piecewise",
    "product": "published.datta:Product",
}
_WITH_NETWORK_TERMS = {"linear": "published.datta:NetworkLinear", "log": "published.datta:NetworkLog"}
_TERMS = {"inputs": METHODS, "network": METHODS | _WITH_NETWORK_TERMS}

Options = TypeVar("Options")
Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0, le=1e100)]
Tolerance = Annotated[float, Meta(ge=0, le=1e100)]

# `xp` is NumPy or torch. Each function is shifted to pass through zero, which the next layer's bias makes
# up for. So a unit with zero weights stays unused, and networks of several sizes can share a batch.
ACTIVATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "tanh": lambda xp, z: xp.tanh(z),
    "sigmoid": lambda xp, z: xp.tanh(z / 2) / 2,
    "relu": lambda xp, z: z * (z > 0),
    "leaky_relu": lambda xp, z: xp.where(z > 0, z, z / 100),
    "elu": lambda xp, z: xp.where(z > 0, z, xp.expm1(z.clip(max=0))),
    "softplus": lambda xp, z: xp.logaddexp(z, xp.zeros_like(z)) - math.log(2),
    "silu": lambda xp, z: z * (1 + xp.tanh(z / 2)) / 2,
    "gelu": lambda xp, z: z * (1 + xp.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3))) / 2,
}


def find_method(name: str, options: Mapping[str, Any]) -> type[Method]:
    """Refuses any option that the method does not use."""
    terms = str(options.get("terms") or "inputs")
    if terms not in _TERMS:
        raise UserError(f"There are no terms called {terms!r}. {did_you_mean(terms, _TERMS)}")
    if not isinstance(name, str) or name not in METHODS:
        raise UserError(f"There is no method {name!r}. {did_you_mean(name, METHODS)}")
    read_options(name, options)
    return resolve_name(f"{__package__}.{_TERMS[terms][name]}")


@dataclass(frozen=True)
class LevenbergMarquardt:
    """The defaults are those of MATLAB's trainlm."""

    iterations: Count = 1000
    patience: Count = 6
    damping: Positive = 1e-3
    damping_decrease: Annotated[float, Meta(gt=0, le=1)] = 0.1
    damping_increase: Annotated[float, Meta(ge=1.1, le=1e100)] = 10.0
    max_damping: Positive = 1e10
    gradient_tolerance: Tolerance = 1e-7
    loss_tolerance: Tolerance = 0.0


@dataclass(frozen=True)
class Adam:
    iterations: Count = 50
    patience: Count = 15
    steps: Count = 20
    learning_rate: Positive = 0.03
    weight_decay: Tolerance = 0.0


@dataclass(frozen=True)
class Lbfgs:
    iterations: Count = 50
    patience: Count = 3
    steps: Count = 20
    history: Annotated[int, Meta(ge=1, le=100)] = 20


Optimizer = LevenbergMarquardt | Adam | Lbfgs
OPTIMIZERS: dict[str, type[Optimizer]] = {"lm": LevenbergMarquardt, "adam": Adam, "lbfgs": Lbfgs}


@dataclass(frozen=True)
class EnsembleOptions:
    """None leaves the choice to the size of the table."""

    hidden: Annotated[int, Meta(ge=0)] | None = None
    networks: Annotated[int, Meta(ge=4, multiple_of=2)] | None = None


@dataclass(frozen=True)
class MlpOptions:
    """The defaults are the recipe of Yavuz's paper."""

    normalisation: str = "minmax"
    layers: Count = 1
    hidden: Count | Annotated[tuple[Count, ...], Meta(min_length=1)] = (3, 6, 10, 15)
    activation: str = "tanh"
    output: str = "sigmoid"
    starts: Count = 2
    optimizer: Any = "lm"  # a name, or a mapping with `name`; `read_options` makes an Optimizer of it


OPTIONS: dict[str, type] = {"ensemble": EnsembleOptions, "mlp": MlpOptions}


def read_options(method: str, given: Mapping[str, Any]) -> Any:
    """The method's options, checked. `terms` is none of them: it chooses between two forms of a method."""
    given = {name: value for name, value in given.items() if name != "terms"}
    if "optimizer" in given and method != "mlp":
        raise UserError(
            f"method={method} does not use the optimizer settings. Remove them, or add method=mlp."
        )
    if given and method not in OPTIONS:
        raise UserError(
            f"method={method} has no option {next(iter(given))!r}. Only ensemble and mlp have any."
        )
    options: Any = _read(OPTIONS[method], given, f"method={method}") if method in OPTIONS else None
    if not isinstance(options, MlpOptions):
        return options
    _require_choice("normalisation", options.normalisation, ("minmax", "log"))
    _require_choice("activation", options.activation, ACTIVATIONS)
    _require_choice("output", options.output, ("sigmoid", "linear"))
    chosen = options.optimizer
    settings = dict(chosen) if isinstance(chosen, Mapping) else {"name": chosen}
    _require_choice("optimizer", name := str(settings.pop("name", "lm")), OPTIMIZERS)
    return replace(options, optimizer=_read(OPTIMIZERS[name], settings, f"optimizer={name}"))


def _read(kind: type[Options], given: Mapping[str, Any], owner: str) -> Options:
    """A value of None stands for the default."""
    known = [field.name for field in fields(kind)]  # type: ignore[arg-type]
    for name in given:
        if name not in known:
            raise UserError(f"{owner} has no option {name!r}. {did_you_mean(name, known)}")
    plain = {
        name: msgspec.to_builtins(value, enc_hook=_plain)
        for name, value in given.items()
        if value is not None
    }
    try:
        return msgspec.convert(plain, kind, strict=False)  # so that 1e3 is a count
    except msgspec.ValidationError as error:
        reason, name = re.split(r" - at `\$\.(\w+)", str(error))[:2]
        raise UserError(f"{owner} cannot use {name}={given[name]!r}. {reason}.") from error


def _plain(value: Any) -> Any:
    """Searches in scikit-learn pass NumPy's numbers."""
    return np.asarray(value).tolist() if isinstance(value, np.ndarray | np.generic | range) else str(value)


def _require_choice(setting: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise UserError(f"There is no {setting} {value!r}. {did_you_mean(value, choices)}")
