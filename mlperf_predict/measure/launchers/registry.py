"""The launchers, by name."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import yaml

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.measure.launchers.launcher import Launcher
from mlperf_predict.resources import CONF

# Each is in the module of its name, which is imported only when it is chosen.
LAUNCHERS = {
    "local": "LocalLauncher",
    "emulated": "EmulatedLauncher",
    "slurm": "SlurmLauncher",
    "simgrid": "SimGridLauncher",
}


def make_launcher(name: str, settings: Mapping[str, Any]) -> Launcher:
    """With the defaults of conf/launcher/NAME.yaml for the settings that are not given."""
    if name not in LAUNCHERS:
        raise UserError(f"There is no launcher {name!r}. {did_you_mean(name, LAUNCHERS)}")
    defaults = yaml.safe_load((CONF / "launcher" / f"{name}.yaml").read_bytes())
    del defaults["name"]
    for key in settings:
        if key not in defaults:
            raise UserError(f"launcher={name} has no setting {key!r}. {did_you_mean(key, defaults)}")
    return getattr(import_module(f"{__package__}.{name}"), LAUNCHERS[name])(**{**defaults, **settings})
