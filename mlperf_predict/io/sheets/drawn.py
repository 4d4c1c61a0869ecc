"""Tables drawn with bars and rules among other text: Markdown, psql's, and box-drawn ones."""

import re
from collections import Counter
from itertools import groupby, pairwise

from mlperf_predict.io.sheets import blocks
from mlperf_predict.io.sheets.blocks import Passage
from mlperf_predict.io.sheets.header import Row
from mlperf_predict.table.names import TIME_WORDS, says

_BOX = {code: "|" if chr(code) in "│┃║┆┊" else "+" for code in range(0x2500, 0x2580)}
_RULE = re.compile(r"(?=.*[-=+]{2}|\| ?:?-)(?=.*[|+])[-=+:| ]{3,}")
_BAR = re.compile(r"(?<!\\)\|")
_MARKUP = re.compile(
    r"(\*\*|__|`|\*|^[_$](?=\d))(?=\S)(.+?)(?<=\S)\1|\[([^\[\]]*)\]\([^()]*\)|</?(?:b|i|em|strong|code)>"
)
# A footnote's mark, a figure that was struck out, or an emoji after one.
_ORNAMENT = re.compile(
    r"(?<=[^\s\d])<sup>\w{1,3}</sup>| ?\[\^\w+\]|^~~[^~]+~~ +|(?<=\S) [\u26a1\u2b50\U0001f300-\U0001faff]+$"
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
            if found and len(prose) > 2:
                _add_footnote(found[-1], prose[0])
            found.append(Passage(rows, titles, has_header=True))
            prose = []
        elif has_bars and found and not prose:  # an empty line inside a table
            found[-1].rows += rows
        else:
            prose += [Row(number, [_plain(line)]) for number, line in run if line]
    if found and prose:
        _add_footnote(found[-1], prose[0])
    _number_namesakes(found)
    return [part for table in found for part in _cut_at_labels(table)]


def _add_footnote(table: Passage, below: Row) -> None:
    """The line below a table may give its unit: `All times are in ms.`"""
    if says(below.cells[0], TIME_WORDS) and not below.cells[0].startswith("#"):
        table.titles.insert(0, below)


def _number_namesakes(tables: list[Passage]) -> None:
    """Two tables are two things, even under headings that read the same."""
    seen = Counter[tuple[str, ...]]()
    for table in filter(lambda table: table.rows, tables):
        line, (title,) = table.titles[-1]
        seen[name := (title, *blocks.key(table.rows[0].cells))] += 1
        if seen[name] > 1:
            table.titles[-1] = Row(line, [f"{title} ({seen[name]})"])


def _cut_at_labels(table: Passage) -> list[Passage]:
    """A row that holds only a label is the title of the rows below it."""
    if not any(len(row.cells) > 1 and not any(row.cells[1:]) for row in table.rows[1:-1]):
        return [table]
    parts = blocks.passages(table.rows)
    parts[0].titles[:0] = table.titles
    return parts


def _cells(line: str) -> list[str]:
    return [_plain(cell) for cell in _BAR.split(line.removeprefix("|").removesuffix("|"))]


def _plain(text: str) -> str:
    text = text.strip().replace("\\|", "|").replace("\\_", "_").replace("<br>", " ")
    text = _ORNAMENT.sub("", re.sub(r"(?<=\d)<sup>(\d+)</sup>", r"^\1", text)).replace("\\pm", "\u00b1")
    # Markup wraps whole words: 2*n*n is arithmetic.
    if len(text) < 500 and not re.search(r"\w\*\w", text):
        for _ in range(2):
            text = _MARKUP.sub(lambda found: found[2] or found[3] or "", text)
    return text
