"""The table of methods. A class is imported when it is asked for, so that a baseline needs no torch."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.models.method import Method

METHODS = {
    "ensemble": "ensemble:Ensemble",
    "mlp": "published.mlp:PublishedNetwork",
    "linear": "published.baselines:Linear",
    "log": "published.baselines:PowerLaw",
    "ernest": "published.ernest:Ernest",
    "piecewise": "published.datta.piecewise:Piecewise",
    "product": "published.datta.product:Product",
}
_WITH_NETWORK_TERMS = {
    "linear": "published.datta.regressions:NetworkLinear",
    "log": "published.datta.regressions:NetworkLog",
}
_TERMS = {"inputs": METHODS, "network": METHODS | _WITH_NETWORK_TERMS}
# A method ignores the options of the others, so that one set serves a model and its baselines.
_OPTIONS = ("terms", "hidden")


def find_method(name: str, options: Mapping[str, Any]) -> type[Method]:
    for option in options:
        if option not in _OPTIONS:
            raise UserError(f"No method has the option {option!r}. {did_you_mean(option, _OPTIONS)}")
    terms = str(options.get("terms") or "inputs")
    if terms not in _TERMS:
        raise UserError(f"There are no terms called {terms!r}. {did_you_mean(terms, _TERMS)}")
    if not isinstance(name, str) or name not in METHODS:
        raise UserError(f"There is no method {name!r}. {did_you_mean(name, METHODS)}")
    return resolve_name(f"{__package__}.{_TERMS[terms][name]}")
