"""A model file of format 1 or 2 as today's state. Its medians stay; its intervals follow today's rules."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.models.features import Features
from mlperf_predict.models.storage import to_state
from mlperf_predict.table.roles import USUAL_NAMES, guess_roles
from mlperf_predict.upgrade.format1_ensemble import Format1Ensemble

State = dict[str, Any]

RETIRED_METHODS = {"format1_ensemble": Format1Ensemble}

_OLD_ROLES = ("processors", "nodes", "ppn", "threads", "message_bytes", "direction", "size")
# Constants that format 1 did not save.
_FLOOR, _DISTANCE = 0.01, {"growth_in_gaps": 2.0, "growth_outside": 8.0}


def upgrade_model(old: State, version: int) -> State:
    """These files hold no table, so their designs know only the ranges and, in format 2, the gaps."""
    settings = old["settings"]
    if settings["options"]:
        settings["options"] = upgrade_options(settings["method"], settings["options"])
    if "groups" in old:
        return _with_groups(old)
    design = _design(old)
    fit = _format1_fit(old) if version == 1 else _format2_fit(old)
    return {
        "settings": old["settings"],
        "design": design,
        "runs": None,
        "history": old["history"],
        "fit": fit,
    }


def upgrade_options(method: str, old: State) -> State:
    """Only mlp used `hidden`."""
    return {name: value for name, value in old.items() if name != "hidden" or method == "mlp"}


def upgrade_roles(names: list[str], old: Mapping[str, str | None]) -> dict[str, str]:
    """The roles that did not exist yet were read from the names whenever they were needed."""
    roles = guess_roles(names, {role: name for role, name in old.items() if name in (None, *names)})
    counts_cores = "processors" in roles and "cores" in guess_roles([roles["processors"]])
    return roles | ({"cores": roles["processors"]} if counts_cores else {})


def upgrade_run_roles(names: list[str], old: Mapping[str, str]) -> dict[str, str | None]:
    """In a run, a role that is left out has no column."""
    return dict.fromkeys(USUAL_NAMES) | upgrade_roles(names, dict.fromkeys(_OLD_ROLES) | dict(old))


def _design(old: State, by: str | None = None) -> State:
    schema = old["schema"]
    names = [column["name"] for column in schema["inputs"]]
    support = schema.get("support") and schema["support"] | {"drifts": old["calibration"]["drifts"]}
    return {
        "inputs": schema["inputs"],
        "measured": {name: np.zeros(0) for name in names},
        "derived": schema["derived"],
        "dependent": {},
        "constraints": [],
        "by": by,
        "roles": upgrade_roles(names, old["settings"]["roles"] or {}),
        "support": support or {},
    }


def _varying(old: State) -> dict[str, Any]:
    """Each input that varied, with its labels or the ends of its range."""
    values = {c["name"]: c.get("categories") or [c["low"], c["high"]] for c in old["schema"]["inputs"]}
    return {name: listed for name, listed in values.items() if len(set(listed)) > 1}


def _fit(old: State, method: str, state: State, calibration: State) -> State:
    terms = {name: value for name, value in (old["settings"]["options"] or {}).items() if name == "terms"}
    inputs = list(_varying(old))
    return {"method": method, "options": terms, "state": state, "inputs": inputs, "calibration": calibration}


def _format2_fit(old: State) -> State:
    known = old["calibration"]
    calibration = {name: known[name] for name in ("errors", "repeated", "tick")} | {
        "noise": {"errors": known["noise"], "scale": known["noise_scale"]},
        "missing_noise": known["noise_share"],
    }
    if unfinished := old["unfinished"]:
        unfinished = unfinished | {"shifts": unfinished["lifts"]}
    return _fit(old, old["settings"]["method"], old["method"], calibration) | {"unfinished": unfinished}


def _format1_fit(old: State) -> State:
    method, state = old["settings"]["method"], old["method"]
    if method == "ensemble":
        method, state = "format1_ensemble", {"networks": state["panel"], "error": state["doubt"]}
    else:
        state = state | {"floor": _FLOOR, "distance": state["distance"] | _DISTANCE}
    numbers = {name: ends for name, ends in _varying(old).items() if not isinstance(ends[0], str)}
    features = Features.fit(pd.DataFrame(numbers, index=[0, 1], dtype=float), log=True)
    level = {
        "features": to_state(features),
        "typical": 1.0,
        "factors": [],
        "slopes": np.zeros(2 * len(numbers)),
    }
    # Only the sizes of the errors were kept.
    errors, noise = (
        np.sort(sizes * (-1) ** np.arange(len(sizes)))
        for sizes in map(old["calibration"].get, ("errors", "noise"))
    )
    repeated = {"columns": {}, "log_medians": np.zeros(0), "runs": np.zeros(0)}
    calibration = {"errors": errors, "noise": {"errors": noise, "scale": level}, "missing_noise": 1.0}
    return _fit(old, method, state, calibration | {"repeated": repeated, "tick": None})


def _with_groups(old: State) -> State:
    known, by = old["groups"], old["groups"]["by"]
    groups = {
        "inputs": [name for name in _varying(old) if name != by],
        "batched": known["batched"] and _batched(known["batched"]),
        "separate": [
            {"group": group, "design": _design(own), "fit": _format2_fit(own)}
            for group, own in known["separate"]
        ],
    }
    settings = old["settings"] | {"by": by}
    return {"settings": settings, "design": _design(old, by), "runs": None, "history": [], "groups": groups}


def _batched(old: State) -> State:
    """A law's weights were one row: the level, the terms' sizes, their exponents and the labels' factors."""
    known = old["posterior"]["hypotheses"]
    laws = {name: values.reshape(-1, *values.shape[2:]) for name, values in known.items()}
    count, terms, inputs = laws["logs"].shape

    def matrix(weights: np.ndarray, logs: np.ndarray) -> np.ndarray:
        level, sizes, exponents, labels = np.hsplit(weights, np.cumsum([1, terms, terms * inputs]))
        whole = np.hstack([level, np.zeros((count, 2 * inputs)), labels])
        unlabelled = np.zeros((count, terms, labels.shape[1]))
        return np.hstack(
            [whole[:, None], np.dstack([sizes, exponents.reshape(logs.shape), logs, unlabelled])]
        )

    laws |= {
        "weights": matrix(laws["weights"], laws["logs"]),
        "mean": matrix(laws["prior_mean"], laws["logs"]),
        "scale": matrix(laws["prior_scale"], 0 * laws["logs"]),
        "group": np.indices(known["kernel"].shape)[0].ravel(),
    }
    sample = old["posterior"]["sample"]
    return old | {"sample": sample, "hypotheses": laws, "scatter": np.zeros(len(old["groups"]))}
