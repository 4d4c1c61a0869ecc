"""Apache Parquet."""

import pyarrow as pa

from mlperf_predict.errors import UserError
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers.raw_table import RawTable, with_text_cells
from mlperf_predict.io.readers.source import Source, check_size


def recognises(source: Source) -> bool:
    return (
        source.content.startswith(b"PAR1") and not source.content[4:5].isalnum() and b"\0" in source.content
    )


def read(source: Source, settings: ReadSettings) -> RawTable:
    import pyarrow.parquet as pq  # which other formats need not pay for

    try:
        file = pq.ParquetFile(pa.BufferReader(source.content))
        check_size(file.metadata.num_rows, file.metadata.num_columns)
        # Without pandas' metadata an index comes back as the column that it is.
        frame = file.read().flatten().replace_schema_metadata().to_pandas()
        frame.index = range(1, len(frame) + 1)
        return RawTable(with_text_cells(frame))
    except UserError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise UserError(f"damaged Parquet ({str(error).strip()[:100]}). Export it again.") from error
