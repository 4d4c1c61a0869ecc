"""A table for reading, and the same as Markdown or LaTeX. A user's text stays text in each."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from string import Template

import pandas as pd

from mlperf_predict.messages import duration, format_cell, plain_text

# Plain words or a number, which Markdown leaves alone.
_HARMLESS = re.compile(r"([a-zA-Z ()%-]|(?<=[a-z])_(?=[a-z]))*|-?\d[-+\d.:%e]*")
LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
_LATEX_TABLE = Template(r"""% Needs \usepackage{graphicx}.
\begin{table}
\centering
\caption{$caption}
\resizebox{\linewidth}{!}{\begin{tabular}{$sides} \hline
$head \hline
$body \hline
\end{tabular}}
\end{table}
""")


@dataclass(frozen=True)
class Column:
    heading: str
    cells: list[str]
    is_number: bool


def columns_of(frame: pd.DataFrame) -> list[Column]:
    """Rounded, and without the empty ones. Those in `attrs["seconds"]` show long times in hours."""
    columns = []
    for name, values in frame.items():
        numbers = [pd.api.types.is_number(value) and pd.notna(value) for value in values]
        write = duration if name in frame.attrs.get("seconds", ()) else format_cell
        cells = [write(v) if number else format_cell(v) for v, number in zip(values, numbers, strict=True)]
        columns.append(Column(str(name), cells, is_number=2 * sum(numbers) > sum(map(bool, cells))))
    return [column for column in columns if any(column.cells)]


def as_markdown(frame: pd.DataFrame) -> str:
    columns = columns_of(frame)
    head, *body = _rows(columns, lambda text: text if _HARMLESS.fullmatch(text) else code(text))
    rule = ["---:" if column.is_number else "---" for column in columns]
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *body))


def code(text: str) -> str:
    """A code span of Markdown, in which text is neither markup, HTML, a link nor a mention."""
    # A table is split at its bars before code spans are read. A backslash would undo a bar's escape.
    text = _one_line(text).replace("\\|", "\\ |").replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or text.endswith("\\") else f"`{text}`"


def as_latex(frame: pd.DataFrame, caption: str) -> str:
    columns = columns_of(frame)
    head, *body = (" & ".join(row) + r" \\" for row in _rows(columns, _latex))
    sides = "".join("r" if column.is_number else "l" for column in columns)
    return _LATEX_TABLE.substitute(caption=_latex(caption), sides=sides, head=head, body="\n".join(body))


def _rows(columns: list[Column], escape: Callable[[str], str]) -> list[tuple[str, ...]]:
    return list(zip(*(map(escape, [column.heading, *column.cells]) for column in columns), strict=True))


def _latex(text: str) -> str:
    # After the end of a row, a bracket or a star would be read as part of that command.
    return re.sub(r"^[\[*]", r"{\g<0>}", _one_line(text).translate(LATEX_ESCAPES))


def _one_line(text: str) -> str:
    return " ".join(plain_text(text).plain.split())
