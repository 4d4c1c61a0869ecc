"""Which reader a file gets."""

from collections.abc import Callable, Sequence

from mlperf_predict.io.cells import plain_numbers
from mlperf_predict.io.file_table import NAME, OUTCOME, TEXT, TIMED_OUT, FileTable
from mlperf_predict.io.files import File
from mlperf_predict.io.formats import program_log
from mlperf_predict.io.formats.extrap import EXTRA_P
from mlperf_predict.io.formats.google_benchmark import GOOGLE_BENCHMARK
from mlperf_predict.io.formats.harnesses import HYPERFINE, JMH, PYTEST_BENCHMARK
from mlperf_predict.io.formats.mpi_benchmarks import IMB, NCCL, OSU
from mlperf_predict.io.formats.profiles import CALIPER, CUBE
from mlperf_predict.io.formats.result_folders import ASV, CRITERION
from mlperf_predict.io.formats.sacct import SACCT
from mlperf_predict.io.formats.workflows import NEXTFLOW, REFRAME, SNAKEMAKE
from mlperf_predict.io.patterns import read_by_pattern
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.sheets.text import read_text
from mlperf_predict.io.sheets.typed import read_frame, read_json, read_parquet, read_workbook
from mlperf_predict.io.source import Source
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.provenance import Provenance
from mlperf_predict.table.safe_csv import unguard

Reader = Callable[[Source, ReadSettings], FileTable | None]
# The first reader that knows a file reads it. Those of one group may share a job's log.
READERS: list[Sequence[Reader]] = [
    *([each] for each in (CUBE, read_parquet, read_workbook, CALIPER, EXTRA_P, HYPERFINE, PYTEST_BENCHMARK)),
    *([each] for each in (GOOGLE_BENCHMARK, JMH, ASV, CRITERION, SNAKEMAKE, NEXTFLOW, REFRAME)),
    [OSU, IMB, NCCL],
    *([each] for each in (read_json, SACCT, program_log.read, read_text)),
]


def read_file(file: File, settings: ReadSettings, follow_record: bool = True) -> list[FileTable]:
    """With `follow_record`, what `collect` noted beside a table settles its columns."""
    if file.frame is not None:
        table, record = read_frame(file.frame, settings), file.frame.attrs.get("provenance")
        if record and set(record["inputs"]) <= set(table.frame):  # as `collect` returned it
            _follow_record(table, Provenance(**record))
        return [table]
    provenance = Provenance.beside(file.path) if follow_record else None
    source = Source(file.path, settings.encoding)
    if settings.pattern is not None:
        return [read_by_pattern(source, settings)]
    found = (list(filter(None, (read(source, settings) for read in group))) for group in READERS)
    tables = next(filter(None, found))
    if source.code_page:
        tables[0].code_page = source.code_page
        tables[0].notes.append(f"The text is read as {source.code_page}. Otherwise set data.encoding.")
    if provenance:
        _follow_record(tables[0], provenance)
    return tables


def _follow_record(table: FileTable, provenance: Provenance) -> None:
    """A table that `collect` wrote needs no guessing: its cells are plain numbers or plain text."""
    for name, column in table.frame.items():
        if column.dtype != TEXT or name not in provenance.inputs:
            continue
        if (numbers := plain_numbers(column)) is not None:
            table.frame[name] = numbers
            continue
        # A spreadsheet that saved it again may have added decimal commas or thousands separators.
        is_resaved = column.str.fullmatch(r"[-+]?\d[\d.,' ]*(?:[eE][-+]?\d+)?|").all()
        is_text = any(isinstance(value, str) for value in provenance.space.get(name, []))
        if (is_text or not is_resaved) and not column.isin(["True", "False"]).all():
            table.frame[name] = column.map(unguard).astype(NAME)
    table.provenance, table.inputs = provenance, provenance.inputs or None
    table.unit = "s" if provenance.times else None
    table.units |= {"peak_memory": "B"}
    if TIME in table.frame or len(provenance.times) == 1:
        table.target = TIME if TIME in table.frame else provenance.times[0]
    if "status" in table.frame and "status" not in provenance.inputs:
        table.frame[OUTCOME] = table.frame["status"].map({"timeout": TIMED_OUT}).astype(NAME)
    table.left_out |= dict.fromkeys(provenance.times, "another timing")
