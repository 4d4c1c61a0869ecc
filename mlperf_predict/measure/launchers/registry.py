"""The launchers, by name."""

from collections.abc import Mapping
from importlib import import_module
from inspect import signature
from typing import Any

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.measure.launchers.launcher import Launcher

# Each is in the module of its name, which is imported only when it is chosen.
LAUNCHERS = {
    "local": "LocalLauncher",
    "emulated": "EmulatedLauncher",
    "slurm": "SlurmLauncher",
    "simgrid": "SimGridLauncher",
}


def make_launcher(name: str, settings: Mapping[str, Any]) -> Launcher:
    if name not in LAUNCHERS:
        raise UserError(f"There is no launcher {name!r}. {did_you_mean(name, LAUNCHERS)}")
    launcher = getattr(import_module(f"{__package__}.{name}"), LAUNCHERS[name])
    known = signature(launcher).parameters
    for key in settings:
        if key not in known:
            raise UserError(f"launcher={name} has no setting {key!r}. {did_you_mean(key, known)}")
    return launcher(**settings)
