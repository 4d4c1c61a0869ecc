"""What is recorded of the machine that collects."""

import platform
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlperf_predict.measure.launchers.launcher import usable_cores


def describe_machine() -> dict[str, Any]:
    """No host or user name: tables get shared."""
    return {
        "cpu": _cpu_model(),
        "cores": usable_cores(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }


def _cpu_model() -> str:
    with suppress(OSError):
        if model := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return model[1]
    return platform.processor() or platform.machine()
