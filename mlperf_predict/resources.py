"""Folders that lie at the top of a checkout, and inside the package once it is installed."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def _locate(installed: str, checkout: str) -> Path:
    return _PACKAGE / installed if (_PACKAGE / installed).is_dir() else _PACKAGE.parent / checkout


CONF = _locate("conf", "conf")
WORKLOADS = _locate("workloads", "bench/workloads")
TABLES = _PACKAGE / "table" / "shipped"
