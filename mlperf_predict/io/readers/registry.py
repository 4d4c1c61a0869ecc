"""Which reader a file gets."""

from mlperf_predict.io.files import File
from mlperf_predict.io.layout.known_columns import follow_provenance
from mlperf_predict.io.profiles import caliper, cube
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers import (
    asv,
    criterion,
    dataframe,
    delimited,
    extrap,
    google_benchmark,
    hyperfine,
    imb,
    jmh,
    nccl,
    osu,
    parquet,
    program_log,
    pytest_benchmark,
    records,
    reframe,
    sacct,
    snakemake,
    workbook,
)
from mlperf_predict.io.readers.raw_table import RawTable
from mlperf_predict.io.readers.source import NoMeasurementsError, Source
from mlperf_predict.table.provenance import Provenance

# The first that recognises a file reads it, so binary formats come first and plain tables last.
_BINARY = (cube, parquet, workbook)
_HARNESSES = (hyperfine, pytest_benchmark, google_benchmark, jmh, asv, criterion, snakemake, reframe)
READERS = (*_BINARY, caliper, extrap, *_HARNESSES, osu, imb, nccl, records, sacct, program_log, delimited)
# One job log can hold the output of several of these.
_SHARE_A_LOG = (osu, imb, nccl)


def read_file(file: File, settings: ReadSettings, follow_record: bool = True) -> list[RawTable]:
    """With `follow_record`, what `collect` noted beside a table settles its columns."""
    if file.frame is not None:
        return [dataframe.read(file.frame, settings)]
    provenance = Provenance.beside(file.path) if follow_record else None
    tables = _read_source(Source(file.path), settings)
    if provenance:
        follow_provenance(tables[0], provenance)
    return tables


def _read_source(source: Source, settings: ReadSettings) -> list[RawTable]:
    if settings.pattern is not None:
        return [program_log.read_by_pattern(source, settings)]
    reader = next((reader for reader in READERS if reader.recognises(source)), None)
    if reader is None:
        raise NoMeasurementsError("the file is empty. Check that the run or the export finished.")
    readers = (
        [tool for tool in _SHARE_A_LOG if tool.recognises(source)] if reader in _SHARE_A_LOG else [reader]
    )
    return [reader.read(source, settings) for reader in readers]
