"""The numbers on a command line as inputs, so that `solve -t 4` and `solve -t 8` are one program."""

import re
from collections.abc import Collection

from mlperf_predict.table.measurements import TIME

_ARGUMENT = re.compile(
    r"(?<!\S)(?P<lead>--?(?P<option>[A-Za-z][\w-]*)[ =]|(?P<key>[A-Za-z_][\w.]*)=|-(?P<letter>[a-z]))?"
    r"(?P<number>\d+(?:\.\d+)?(?:e[-+]?\d+)?)(?!\S)"
)
_LAUNCHER = re.compile(r"\b(mpirun|mpiexec|srun|aprun)\b")


def split_command(command: str, taken: Collection[str]) -> dict[str, str | float]:
    """`command` with a placeholder for each number, and the numbers under the names of their options."""
    numbers: dict[str, float] = {}

    def placeholder(found: re.Match[str]) -> str:
        name = (found["option"] or found["key"] or found["letter"] or "").replace("-", "_")
        if name == "n" and "processors" not in numbers and _LAUNCHER.search(command, 0, found.start()):
            name = "processors"
        if not name or name in (*numbers, *taken, "command", TIME):
            name = f"arg{sum(each.startswith('arg') for each in numbers) + 1}"
        numbers[name] = float(found["number"])
        return f"{found['lead'] or ''}{{{name}}}"

    template = _ARGUMENT.sub(placeholder, command)
    return {"command": template, **numbers}
