"""What a column's name says about it."""

import re


def words(name: object) -> list[str]:
    """`AvgLatency_2 (us)` is avg, latency, 2, us."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", str(name))
    return re.findall(r"[^\W\d_]+|\d+|%", spaced.casefold())
