"""Tables drawn with bars and rules among other text: Markdown, psql's, and box-drawn ones."""

import re
from itertools import groupby, pairwise

from mlperf_predict.io.sheets.blocks import Passage
from mlperf_predict.io.sheets.header import Row

_BOX = {code: "|" if chr(code) in "│┃║┆┊" else "+" for code in range(0x2500, 0x2580)}
_RULE = re.compile(r"(?=.*[-=+]{2}|\| ?:?-)(?=.*[|+])[-=+:| ]{3,}")
_BAR = re.compile(r"(?<!\\)\|")
_MARKUP = re.compile(
    r"(\*\*|__|`|\*)(?=\S)(.+?)(?<=\S)\1|\[([^\[\]]*)\]\([^()]*\)|</?(?:b|i|em|strong|code)>"
)


def is_drawn(text: str) -> bool:
    lines = [line.strip() for line in text.translate(_BOX).split("\n")]
    return any(
        "|" in line and not _RULE.fullmatch(line) and _RULE.fullmatch(under)
        for line, under in pairwise(lines)
    )


def passages(text: str) -> list[Passage]:
    """One for each table, under the heading or else the line that stands above it."""
    found: list[Passage] = []
    prose: list[Row] = []
    lines = enumerate((line.strip() for line in text.translate(_BOX).split("\n")), start=1)
    for has_bars, group in groupby(lines, key=lambda each: "|" in each[1] or bool(_RULE.fullmatch(each[1]))):
        run = list(group)
        rows = [
            row
            for number, line in run
            if not _RULE.fullmatch(line) and any((row := Row(number, _cells(line))).cells)
        ]
        if has_bars and any(_RULE.fullmatch(line) for _, line in run):
            headings = [row for row in prose if row.cells[0].startswith("#")]
            titles = [*prose[-2:], *headings[-1:]] or [Row(0, [f"table {len(found) + 1}"])]
            found.append(Passage(rows, titles, has_header=True))
            prose = []
        elif has_bars and found and not prose:  # an empty line inside a table
            found[-1].rows += rows
        else:
            prose += [Row(number, [_plain(line)]) for number, line in run if line]
    return found


def _cells(line: str) -> list[str]:
    return [_plain(cell) for cell in _BAR.split(line.removeprefix("|").removesuffix("|"))]


def _plain(text: str) -> str:
    text = text.strip().replace("\\|", "|").replace("\\_", "_").replace("<br>", " ")
    # Markup wraps whole words: 2*n*n is arithmetic.
    if len(text) < 500 and not re.search(r"\w\*\w", text):
        for _ in range(2):
            text = _MARKUP.sub(lambda found: found[2] or found[3] or "", text)
    return text
