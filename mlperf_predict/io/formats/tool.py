"""A tool's format as a declaration, and what its parsers share: a log's lines, numbers and commands."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction

from mlperf_predict.errors import UserError
from mlperf_predict.io.cells import read_column
from mlperf_predict.io.file_table import FileTable, Record, Records, frame_of
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.sheets.layout import skip_summaries
from mlperf_predict.io.sheets.text import read_text
from mlperf_predict.io.sheets.typed import read_json
from mlperf_predict.io.source import MAX_RECORD_BYTES, MAX_RECORDS, Source, check_bytes, check_size
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.names import match, time_unit, words
from mlperf_predict.table.units import scale

# A run holds the inputs that the user named under this key. Among a tool's inputs it stands for all of them.
PARAMETERS = "..."


@dataclass
class Output:
    """One file as a tool's parser sees it. What is not a run, such as a note, goes into `table`."""

    source: Source
    settings: ReadSettings
    table: FileTable = field(default_factory=FileTable)

    def skip(self, line: int, reason: str) -> None:
        self.table.skipped.append((line, reason))

    def note(self, text: str) -> None:
        self.table.notes += [text] * (text not in self.table.notes)

    def sheet(self, numbers: str = "", keep_case: bool = False, has_totals: bool = False) -> Records:
        """The rows of a table, as text but for the columns whose names match `numbers`."""
        sheet = read_json(self.source, self.settings) or read_text(self.source, self.settings)
        check_size(len(sheet.frame), len(sheet.frame.columns), MAX_RECORDS)
        if has_totals:
            skip_summaries(sheet, self.settings)
        self.table.skipped, self.table.delimiter = sheet.skipped, sheet.delimiter
        if not keep_case:  # which the user's parameters do in any case, as in `Param: N`
            sheet.frame.columns = [re.sub(r"^[^:_]+", lambda m: m[0].lower(), name) for name in sheet.frame]
        typed = {n: read_column(sheet, n, self.settings) for n in sheet.frame if re.fullmatch(numbers, n)}
        return zip(sheet.frame.index, sheet.frame.assign(**typed).to_dict("records"), strict=True)


@dataclass(frozen=True)
class Tool:
    name: str
    forms: dict[Callable[[Source], object], Callable[[Output], Records]]  # a test: a parser
    inputs: str = ""  # their names; a * marks those that count only if they vary. A parser may add more
    labels: str = ""  # the columns that are names whatever they look like
    targets: tuple[str, ...] = (TIME,)  # the first that the file has
    unit: str | None = "s"  # of times that state none
    units: dict[str, str] = field(default_factory=dict)  # of the columns that are not times
    absent: dict[str, float] = field(default_factory=dict)  # for a parameter or an input with a *, 0
    notes: dict[str, str] = field(default_factory=dict)  # column: what to say of the default target
    memory: str | None = None  # the column of a job history that holds the peak memory
    most_bytes: int = MAX_RECORD_BYTES

    def __call__(self, source: Source, settings: ReadSettings) -> FileTable | None:
        if not (parse := next((parse for fits, parse in self.forms.items() if fits(source)), None)):
            return None
        check_bytes(len(source.content), self.most_bytes)
        # A parser may walk the file as its tool writes it: any other shape gets this one answer.
        try:
            return self.table(output := Output(source, settings), parse(output))
        except UserError:
            raise
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:100]
            raise UserError(f"not valid {self.name} output ({cause}). Export it again.") from error

    def table(self, output: Output, runs: Records) -> FileTable:
        table, own, given = output.table, {TIME, *self.inputs.replace("*", "").split()}, Record()

        def flatten(run: Record) -> Record:
            stated = run.pop(PARAMETERS, {}).items()
            named = {f"param_{name}" if name in own or name in run else name: each for name, each in stated}
            given.update(named)
            return run | named

        table.frame = frame_of(((line, flatten(run)) for line, run in runs), self.labels.split())
        names = {word: [*given] if PARAMETERS in word else [word.rstrip("*")] for word in self.inputs.split()}
        table.inputs = [name for word in names for name in names[word]] + (table.inputs or [])
        table.details |= {name for word in names for name in names[word] if word.endswith("*")}
        table.absent = dict.fromkeys([*given, *table.details], 0.0) | self.absent
        table.target = table.target or next(filter(None, (match(n, table.frame) for n in self.targets)), None)
        table.unit, table.units = self.unit, self.units | table.units
        table.memory = match(self.memory, table.frame)
        if not output.settings.target:
            table.notes += [note for name, note in self.notes.items() if name in table.frame]
        return table


def header(names: str) -> Callable[[Source], bool]:
    """Whether one of the first lines holds all these words."""
    return lambda source: any(
        set(names.split()) <= set(words(line)) and line[0] not in "{["
        for line in source.head[:20_000].split("\n")[:30]
    )


def prints(marker: str, line: str) -> Callable[[Source], object]:
    """The marker is a quick test, which spares large tables the search for the line."""
    return lambda source: source.holds(marker) and re.search(line, source.text, re.MULTILINE)


def with_prefix(prefix: str, cells: Record) -> Record:
    """The parameters among a CSV's columns."""
    return {name.removeprefix(prefix).strip(): cells[name] for name in cells if name.startswith(prefix)}


_LONGEST_LINE = 2_000  # no benchmark prints a longer one
# Open MPI's --tag-output, which also lands in the middle of a line.
_TAG = re.compile(r"(?:\[[\w.:,@-]{1,80}\]){1,3}<std(?:out|err)>: ?")
# The rank of `srun -l` or `mpiexec -prepend-rank`, or the time stamp of a log collector.
_PREFIX = re.compile(r"^\s*(?:\d+:\s|\[\d+\]\s|\[?\d{4}-\d\d-\d\d[T ][\d:.,]+(?:Z|[+-][\d:]+)?\]?:?\s)+")
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|-?nan|-?inf", re.IGNORECASE | re.ASCII)
_ARGUMENT = re.compile(
    r"(?<!\S)(?P<lead>--?(?P<option>[A-Za-z][\w-]*)[ =]|(?P<key>[A-Za-z_][\w.]*)=|-(?P<letter>[a-z]))?"
    r"(?P<number>\d+(?:\.\d+)?(?:e[-+]?\d+)?)(?!\S)"
)
_LAUNCHER = re.compile(r"\b(mpirun|mpiexec|srun|aprun)\b")


def log_lines(source: Source) -> Iterator[tuple[int, str]]:
    for number, line in source.lines():
        if len(line) <= _LONGEST_LINE and (bare := _PREFIX.sub("", _TAG.sub(" ", line) + " ").strip()):
            yield number, bare


def is_number(field: str) -> bool:
    return bool(_NUMBER.fullmatch(field))


def figure(header: str, field: str) -> float:
    """In seconds, if its header states a unit of time."""
    return scale(float(field if is_number(field) else "nan"), time_unit(header) or Fraction(1))


def split_command(command: str) -> Record:
    """`command` with a placeholder for each number, and the numbers under the names of their options."""
    numbers: dict[str, float] = {}

    def placeholder(found: re.Match[str]) -> str:
        name = (found["option"] or found["key"] or found["letter"] or "").replace("-", "_")
        if name == "n" and "processors" not in numbers and _LAUNCHER.search(command, 0, found.start()):
            name = "processors"
        if not name or name in (*numbers, "command", TIME):
            name = f"arg{sum(each.startswith('arg') for each in numbers) + 1}"
        numbers[name] = float(found["number"])
        return f"{found['lead'] or ''}{{{name}}}"

    return {"command": _ARGUMENT.sub(placeholder, command), PARAMETERS: numbers}
