"""`convert`: measurements of any known format as a tidy table."""

from dataclasses import dataclass, field

from mlperf_predict.io.reading import ReadSettings, load_measurements, tidy_table
from mlperf_predict.messages import say
from mlperf_predict.report.terminal import show
from mlperf_predict.table.summary import describe


@dataclass
class Config:
    data: ReadSettings = field(default_factory=ReadSettings)
    keep: list[str] = field(default_factory=list)


def run(config: Config) -> None:
    measurements = load_measurements(config.data)
    table = tidy_table(measurements, config.keep)
    for line in describe(measurements):
        say(line)
    show(table, "A row a run; time in seconds")
