"""What a user may choose about the report and its figures."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(kw_only=True)
class ReportSettings:
    at: dict[str, Any] = field(default_factory=dict)
    figures: list[str] = field(default_factory=list)
    price: Any = None
