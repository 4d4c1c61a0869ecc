"""The OSU Micro-Benchmarks, the Intel MPI Benchmarks and nccl-tests, which may share one job's log."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from math import isnan, nan

from mlperf_predict.io.file_table import LAUNCH, Record, Records
from mlperf_predict.io.formats.tool import Output, Tool, figure, is_number, log_lines, prints
from mlperf_predict.io.source import Source
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.names import words

PROCESSORS, MESSAGE_BYTES = "processors", "message_bytes"
_END_OF_TABLE = re.compile(r"# (Benchmarking|All processes|OSU|nThread)")
_FAILURE = re.compile(r"time-out|out-of-mem|int-overflow")
_RENAMED = {"size": MESSAGE_BYTES, "bytes": MESSAGE_BYTES, "mb_s": "bandwidth", "messages_s": "message_rate"}
# `Overall` and `t_ovrl` of the non-blocking benchmarks include dummy computation.
_TIMES = ("pure_comm", "avg_latency", "latency", "t", "t_max", "t_pure")
_PIPELINED = "Bandwidth tests print no time, so they are read as the time per message in a pipelined window."


@dataclass(frozen=True)
class _Printout:
    """The named groups of the title, the facts and the announcements are columns of the rows below them."""

    title: str
    columns: Callable[[str], list[str]]  # of a header; none for any other line
    complete: Callable[[Record], Record]  # adds what the tool does not print
    facts: str
    announcements: str = "(?!)"  # these come before the title

    def __call__(self, output: Output) -> Records:
        test: Record = {"benchmark": "unnamed"}
        announced: Record = {}
        columns: list[str] = []
        start, aborted = 0, {}
        for line, text in log_lines(output.source):
            if found := re.match(self.title, text):
                test, announced, columns, start = announced | _groups(found), {}, [], line
                aborted[line] = self.complete(test)["benchmark"]
            elif found := re.search(self.announcements, text):
                is_late = start and not columns and text.startswith("#")
                (test if is_late else announced).update(_groups(found))
            elif names := self.columns(text):
                columns = names
            elif _END_OF_TABLE.match(text):
                columns = []
            elif text.startswith("#"):
                test |= _groups(found) if (found := re.search(self.facts, text)) else {}
            elif columns and (_FAILURE.search(text) or _is_row(text.split(), columns, start in aborted)):
                aborted.pop(start, None)
                if fault := _fault(output, line, text, columns, test):
                    output.skip(line, fault)
                    continue
                cells = zip(columns, text.split(), strict=True)
                row = {_name(name): figure(name, cell) for name, cell in cells if name != "Validation"}
                run = self.complete(test | row | {TIME: next((row[n] for n in _TIMES if n in row), nan)})
                is_known = not isnan(run.get(PROCESSORS, 0))
                yield line, run if is_known else run | {LAUNCH: f"{output.source.path}:{start or 1}"}
        for line, benchmark in aborted.items():
            output.skip(line, f"the {benchmark} test printed no rows, so its job probably aborted")


def _groups(found: re.Match[str]) -> Record:
    """A group's name may end in a digit, so that two forms of a line can give the same column."""
    groups = {name.rstrip("12"): text for name, text in found.groupdict().items() if text}
    return {name: float(text) if text.isdecimal() else text for name, text in groups.items()}


def _name(header: str) -> str:
    name = "_".join(words(re.sub(r"[(\[].*", "", header)))
    return _RENAMED.get(name, name)


def _is_row(fields: list[str], columns: list[str], is_first: bool) -> bool:
    """A warning can start with a digit, and a script can echo a number after the table."""
    if columns[0] not in ("Size", "#bytes", "#repetitions", "Group"):  # OSU's barrier has one row of times
        return is_first and is_number(fields[0]) and "." in fields[0]
    return fields[0].isdecimal() and len(fields) > 1 and is_number(fields[1])


def _fault(output: Output, line: int, text: str, columns: list[str], test: Record) -> str:
    fields, whole = text.split(), output.source.text
    if failure := _FAILURE.search(text):
        return f"{test['benchmark']} reported {failure[0]}"
    # Times and rates have two decimals, so the file may be seen to end inside one.
    has_decimals = len(fields) <= 2 or "#repetitions" in columns
    is_unfinished = has_decimals and len(fields[-1].partition(".")[2]) < 2 and whole.endswith(fields[-1])
    if len(fields) != len(columns) or (is_unfinished and line > whole.count("\n")):
        return "the row is incomplete or mixed with other output"
    has_defects = columns[-1] == "defects" and figure("", fields[-1]) > 0
    return "validation failed" if has_defects or "fail" in text.casefold() else ""


def _osu_columns(text: str) -> list[str]:
    # The Java and Python benchmarks write `Size [B]` and `Latency [us]`.
    text = re.sub(r"Size ?\((?:B|[Bb]ytes)\)", "Size", text.replace("[", "(").replace("]", ")"))
    if not re.match(r"# ?(?:Size\b.*(?:\(us\)|/s\b)|(?:Avg )?Latency ?\(us\)|Overall ?\(us\))", text):
        return []
    # Names hold spaces and can touch their neighbours, so each is known by how it ends.
    name = r"MB/s|Messages/s|Iterations|Validation|Errors|(?:Transmit )?Size(?! ?\()|\S.*?\)"
    return re.findall(name, text.lstrip("# "))


_OSU_NAMES = {
    r"^(mpi|openshmem|upc\+*|nccl|xccl)(-[a-z]\w+)? |mpi_": "",
    r"multiple bandwidth / message rate": "mbw_mr",
    r"bi-?directional bandwidth": "bibw",
    r"bandwidth": "bw",
    r"non-blocking ": "i",
    r"all-to-all(v|w)? personalized exchange": r"alltoall\1",
    r"broadcast": "bcast",
    r"^multi latency": "multi_lat",
    r"(?<=.) latency": "",
    r"\W+": "_",
}
_PAIRWISE = r"latency|(?<!m)bw|put|(?<![a-z])get|accumulate|fetch|compare|multi_(thr|pro)"


def _complete_osu(printed: Record) -> Record:
    """The benchmark's usual name, its process count where that is known, and a time for a rate."""
    run, name = dict(printed), printed["benchmark"].lower()
    library = name.split()[0]
    for long, short in _OSU_NAMES.items():
        name = re.sub(long, short, name).strip("_")
    run["benchmark"] = name if library.startswith("mpi") or name.startswith(library) else f"{library}_{name}"
    run |= {"accelerator": library[4:].upper()} if library.startswith("mpi-") else {}
    run |= {"buffers": f"{run.pop('sent')} {run.pop('received')}"} if "sent" in run else {}
    run |= {PROCESSORS: 2 * run.pop("pairs")} if "pairs" in run else {}
    run.setdefault(PROCESSORS, 2.0 if re.search(_PAIRWISE, name) else nan)
    # Rates are totals over every stream of messages; MB is a million bytes.
    streams = run[PROCESSORS] / 2 if "mbw_mr" in name else 2 if "bibw" in name else 1
    bandwidth, rate = run.get("bandwidth", 0), run.get("message_rate", 0)
    if rate > bandwidth >= 0 and bandwidth < 10:  # both have two decimals, so the larger has more digits
        run[TIME] = streams / rate
    elif bandwidth > 0 and isnan(run[TIME]):
        run[TIME] = run.get(MESSAGE_BYTES, 0) * streams / (bandwidth * 1e6)
    return run


def _complete_imb(run: Record) -> Record:
    """The rate is a total over the pairs of processes, and in Biband over both directions."""
    streams = run.get(PROCESSORS, 2) // 2 * (2 if "biband" in run["benchmark"].casefold() else 1)
    return run | {TIME: streams / run["msg_sec"]} if run.get("msg_sec") and isnan(run[TIME]) else run


_OSU = _Printout(
    title=r"# ?OSU (?P<benchmark>.+?)(?: Test| Benchmark)?(?: v?\d[\w.-]*)?\s*$",
    columns=_osu_columns,
    complete=_complete_osu,
    facts=r"Datatype: (?P<datatype>\w+)|Window creation: (?P<window_creation>\S+)"
    r"|Synchronization: (?P<synchronization>\S+)"
    r"|(?:Send Buffer|Rank 0 Memory) on .*?\((?P<sent>\w+)\) and .* on .*?\((?P<received>\w+)\)"
    r"|\[ pairs: (?P<pairs>\d+) \](?: \[ window size: (?P<window>\d+))?",
    announcements=r"^# Number of (?:Sender threads: (?P<sender_threads>\d+)"
    r"|Receiver threads: (?P<receiver_threads>\d+)|forked processes in sender: (?P<sender_processes>\d+)"
    r"|forked processes in receiver: (?P<receiver_processes>\d+))"
    r"|\b(?:mpirun|mpiexec|srun|aprun|ibrun).*?\s(?:-np?|--np|--ntasks)[ =]?(?P<processors>\d+)\s.*osu_",
)
_COUNTS = "sender_threads receiver_threads sender_processes receiver_processes"
OSU = Tool(
    "OSU",
    {
        prints("# OSU ", rf"(?:^|\s|>:){_OSU.title}"): _OSU,
        prints("# Size  ", r"^# Size {2,}(?:Avg )?Latency ?\(us\)"): _OSU,
    },
    "benchmark accelerator datatype buffers window_creation synchronization "
    f"processors {_COUNTS} window message_bytes",
    labels="benchmark datatype buffers window_creation synchronization launch",
    units={"bandwidth": "MB/s", "message_rate": "messages/s"},
    absent={MESSAGE_BYTES: 0.0, "window": 0.0} | dict.fromkeys(_COUNTS.split(), 1.0),
    notes={"bandwidth": _PIPELINED},
)
_IMB = _Printout(
    title=r"# Benchmarking (?P<benchmark>\S+)",
    columns=lambda text: text.split() if "#repetitions" in text else [],
    complete=_complete_imb,
    facts=r"(?P<groups>\d+) groups of +(?P<processors1>\d+) process|MODE: (?P<mode>\S+)"
    r"|#processes = (?P<processors2>\d+)(?: \(threads: (?P<threads>\d+))?",
)
IMB = Tool(
    "IMB",
    {prints("# Benchmarking ", "#repetitions|MPI Benchmark"): _IMB},
    "benchmark mode processors groups threads message_bytes",
    labels="benchmark mode",
    units={"mbytes_sec": "MB/s", "msg_sec": "messages/s"},
    absent={MESSAGE_BYTES: 0.0, "groups": 1.0, "threads": 1.0},
    notes={
        "t_max": "IMB's time is t_max, that of the slowest rank. For the mean, set data.target=t_avg.",
        "msg_sec": _PIPELINED,
    },
)


# rccl-tests print the same table as nccl-tests.
_NCCL_HEADER = re.compile(r"# +size +count +type .*time +algbw")
_NCCL_PROGRAM = re.compile(r"\b(all_?reduce|all_?gather|reduce_?scatter|[a-z]+)_perf(?:_mpi)?\b")
# NCCL's own log lines can break into a row, whose rest then follows on a later line.
_NCCL_CHATTER = re.compile(r"(?:[A-Za-z][\w.-]*:\d+:\d+ \[\d+\] )?NCCL (?:INFO|WARN|version).*")
_NCCL_RANK = re.compile(
    r"# +Rank +(?P<rank>\d+)(?: +Group +(?P<group>\d+))? .*?\bon +(?P<host>\S+)(?:.*\] +(?P<gpu>.+))?"
)


def _nccl_log(output: Output) -> Records:
    for launch in filter(None, _nccl_launches(output.source)):
        inputs, table, start = _nccl_inputs(launch), _nccl_rows(launch), launch[0][0]
        if "benchmark" not in inputs or not inputs[PROCESSORS] > 0:
            inputs[LAUNCH] = f"{output.source.path}:{start}"
        if not table and any("# nThread" in text for _, text in launch):
            output.skip(start, "the test printed no rows, so its job probably aborted")
        for line, names, fields in table:
            pairs = list(zip(names, fields, strict=False))
            times = [figure("us", text) for name, text in pairs if name.endswith("time")]
            if len(fields) < len(names) or not times:
                output.skip(line, "the row is incomplete or mixed with other output")
            elif any(figure("", text) > 0 for name, text in pairs if name == "#wrong"):
                output.skip(line, "the result was wrong (#wrong is not 0)")
            else:
                run = inputs | {name: text for name, text in pairs if name in ("type", "redop")}
                run |= {MESSAGE_BYTES: float(fields[0]), TIME: times[0], "in_place_time": times[-1]}
                yield line, run | {"clock": "cpu" if "cputime" in names else "real"}


def _nccl_launches(source: Source) -> list[list[tuple[int, str]]]:
    """The lines of each launch, starting with the one that names its program where there is one."""
    runs: list[list[tuple[int, str]]] = [[]]
    program: list[tuple[int, str]] = []
    for line, text in log_lines(source):
        is_second_header = _NCCL_HEADER.match(text) and any(_NCCL_HEADER.match(each) for _, each in runs[-1])
        if text.startswith("# nThread") or is_second_header:
            runs.append([*program, (line, text)])
            program = []
        elif _NCCL_PROGRAM.search(text) and "concluded" not in text:
            program = [(line, text)]
        else:
            runs[-1].append((line, text))
    return runs


def _nccl_inputs(launch: list[tuple[int, str]]) -> Record:
    inputs = {"benchmark": found[1]} if (found := _NCCL_PROGRAM.search(launch[0][1])) else {}
    if not (ranks := [found for _, text in launch if (found := _NCCL_RANK.match(text))]):
        return inputs | {PROCESSORS: float("nan")}
    # A world that is split runs the collective in each group, side by side.
    group = [rank for rank in ranks if rank["group"] == ranks[0]["group"]]
    return inputs | {
        PROCESSORS: len({rank["rank"] for rank in group}),
        "nodes": len({rank["host"] for rank in group}),
        "groups": len({rank["group"] for rank in ranks}),
        "gpu": "+".join(sorted({rank["gpu"] or "" for rank in ranks})),
    }


def _nccl_rows(run: list[tuple[int, str]]) -> list[tuple[int, list[str], list[str]]]:
    """Each row's line, header and fields."""
    header: list[str] = []
    table: list[tuple[int, list[str], list[str]]] = []
    for line, text in run:
        fields = _NCCL_CHATTER.sub("", text).split()
        if _NCCL_HEADER.match(text):
            header = [name for name in fields[1:] if name != "timestamp"]
        elif text.startswith("# Out of bounds"):
            header = []
        elif not header or not fields or not is_number(fields[0]):
            continue
        elif len(fields) > 2 and fields[1].isdecimal() and not is_number(fields[2]):
            # Some versions leave redop blank where nothing is reduced.
            if header[3:4] == ["redop"] and len(fields) > 3 and is_number(fields[3]):
                fields.insert(3, "none")
            table.append((line, header, fields))
        elif table and len(table[-1][2]) + len(fields) <= len(header) + 2 and len(table[-1][2]) < len(header):
            table[-1][2].extend(fields)
    return table


NCCL = Tool(
    "nccl-tests",
    {prints("# nThread ", ""): _nccl_log, prints("algbw", _NCCL_HEADER.pattern): _nccl_log},
    "benchmark type redop processors nodes groups* gpu* clock* message_bytes",
    labels="benchmark type redop gpu clock launch",
    absent={"groups": 1.0},
    notes={TIME: "nccl-tests' time is the out-of-place one. For the other, set data.target=in_place_time."},
)
