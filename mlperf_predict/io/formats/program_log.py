"""The logs of programs and timing tools that need no `data.pattern`."""

import re
from collections import defaultdict
from dataclasses import dataclass

from mlperf_predict.errors import UserError
from mlperf_predict.io.file_table import OUTCOME, FileTable, Record, Records
from mlperf_predict.io.formats.tool import Output, Tool, log_lines, split_command
from mlperf_predict.io.patterns import LogPattern, find_runs
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.sheets.text import is_document
from mlperf_predict.io.source import NoMeasurementsError, Source
from mlperf_predict.table.measurements import TIME


@dataclass(frozen=True)
class _Program:
    marker: str  # text that its log always holds
    patterns: list[str]  # of lines without their indents
    inputs: str = ""  # as a `Tool` has them
    banner: str = "(?!)"  # by which the log of a run that never ended is known


_EXIT = r"(?:^Command (?:exited with non-zero status|terminated by signal) (?P<exit_code>\d+)\s+)?"
_UNITS = {"max_rss": "KiB", "gflops": "GFLOPS", "ns_per_day": "ns/day", "timesteps_per_s": "steps/s"}
_SAME_COMMAND = "Runs of one command are read as repetitions. If other lines differ, set data.pattern."
_COUNT = r"(?:threads|procs|processes|ranks|cores|nodes|np)"
_ECHOED_COUNT = re.compile(rf"(?i)(?P<before>\b[a-z_]*{_COUNT} ?[=:] ?)\d+|\b\d+(?P<after> {_COUNT}\b)")
_GROMACS = {
    "nsteps": r"^nsteps += (-?\d+)",
    "first": r"^init.step += (\d+)",
    "counted": r"^Statistics over (\d+)",  # with step 0, and with earlier launches
    "checkpoint": r"^Reading checkpoint file(?s:.{1,2000}?)^step: +(\d+)",
    "override": r"^Overriding nsteps with value passed on the command line: (\d+)",
    "stopped": r"(?:^Received the .{1,20} signal|Run time exceeded)(?s:.{1,20000}?)"
    r"^(?:Writing checkpoint, step|Statistics over) (\d+)",
    "nodes": r"^Running on (\d+) nodes?",
    "processors": r"^Using (\d+) MPI (?:process|thread)",
    "threads": r"^Using (\d+) OpenMP thread(?!.*for PME)",
    "atoms": r"^There are: (\d+) Atoms",
    "gpus": r"^(?:On host \S+ )?(\d+) GPUs? (?:auto-|user-)?selected",
    "untimed_steps": r"^step (\d+): resetting all time",
}
_GROMACS_SYSTEM = ["nsteps", "first", "atoms", "nodes"]
_GROMACS_INPUTS = ["processors", "threads", "atoms", "untimed_steps"]
_GROMACS_END = r"^Time: +\d+\.\d+ +(?P<time>\d+\.\d+)(?:(?s:.{1,200}?)^Performance: +(?P<ns_per_day>[\d.]+))?"
# gprof's first column is headed `time`, under a `%`.
_SHARES = r"(?m)^ *% +[a-z]+ +[a-z]+.*\n *time +[a-z]+"
_SELF_SECONDS = r"^ *[\d.]+ +[\d.]+ +(?P<time>[\d.]+) +(?:[\d.]+ +)*(?P<region>[^\d\s].*)"
# A program's own clock comes before that of a tool that ran it.
PROGRAMS = {
    "HPL": _Program(
        "Gflops",
        [
            r"^(?P<variant>W[RC]\d\w*) +(?P<N>\d+) +(?P<NB>\d+) +(?P<P>\d+) +(?P<Q>\d+) +(?P<time>\d+\.\d+)"
            r" +(?P<gflops>[\d.]+(?:e[-+]\d+)?)",
            r"\.{6} (?P<status>FAILED)",
        ],
        "N NB P Q variant*",
        r"^HPLinpack \d",
    ),
    "LAMMPS": _Program(
        "Loop time of",
        [
            r"^Loop time of (?P<time>\S+) on (?P<cores>\d+) procs.*? for (?P<steps>[1-9]\d*) steps with "
            r"(?P<atoms>\d+) atoms(?:\s+Performance: (?:(?P<ns_per_day>\S+) ns/day)?.*?"
            r"(?P<timesteps_per_s>\S+) timesteps/s.*)?"
            r"(?:\s+\S+ CPU use with \d+ MPI tasks x (?P<threads>\d+)?.*)?"
            r"(?:\s+(?P<stage>Minimization) stats)?",
            r" procs \(\d+ MPI x (?P<threads>\d+) OpenMP\)",
        ],
        "cores steps atoms threads* stage*",
        r"\ALAMMPS \(\d+ \w+ \d{4}",
    ),
    "GROMACS": _Program(
        "Wall t (s)",
        [],
        "processors threads steps* untimed_steps* atoms* gpus*",
        r"^GROMACS: +gmx\S* mdrun",
    ),
    "hyperfine": _Program(
        "Time (",
        [
            r"^Benchmark #?\d+: (?P<command>.*)\s+Time \((?:mean|abs) .*?\): +(?P<time>[\d.]+ \S*s)\b",
            r"^Warning: Ignoring (?P<status>non-zero) exit code",
        ],
        "command ...*",
    ),
    "perf stat": _Program(
        "seconds time elapsed",
        [
            # perf prints the signal that ended a command, but not its exit status.
            r"(?:^\S+: (?P<signal>Segmentation fault|Killed|Aborted|Terminated|Interrupt|Bus error"
            r"|Illegal instruction|Floating point exception|Hangup|Quit|Broken pipe|.* limit exceeded"
            r"|Alarm clock|User defined signal \d|Trace/breakpoint trap|Bad system call)\s+)?"
            r"^Performance counter stats for '(?P<command>.*)'",
            r"^(?P<time>[\d.,]+)(?: +\+- +\S+)? +seconds time elapsed",
        ],
        "command ...*",
    ),
    "GNU time -v": _Program(
        "Elapsed (wall clock) time",
        [
            _EXIT + r'^Command being timed: "(?P<command>.*)"',
            r"^Elapsed \(wall clock\) time .*: (?P<time>\S+)",
            r"^Maximum resident set size \(kbytes\): (?P<max_rss>\d+)",
            r"^Exit status: (?P<exit_status>\d+)",
        ],
        "command ...*",
    ),
    "GNU time": _Program(
        "elapsed ",
        [
            _EXIT + r"^\S+user \S+system (?P<time>\S+)elapsed "
            r"(?:.* (?P<max_rss>\d+)maxresident)?.*(?:\s+\d+inputs.*)?"
        ],
    ),
    "zsh's time": _Program(
        "% cpu ", [r"^(?P<command>.+?) +\S+s user \S+s system \d+% cpu (?P<time>\S+) total$"], "command ...*"
    ),
    "time": _Program("\nuser", [_EXIT + r"^real\s+(?P<time>\d\S*)\s+user\s.*\s+sys\s.*"]),
}


def read(source: Source, settings: ReadSettings) -> FileTable | None:
    if re.search(_SHARES, source.head):
        raise NoMeasurementsError(
            f"its `time` is a percentage. For its third column, set 'data.pattern={_SELF_SECONDS}'."
        )
    marked = [program for program in PROGRAMS.values() if source.holds(program.marker)]
    ended = [name for name in PROGRAMS if re.search(PROGRAMS[name].banner, source.head[:5000], re.M)]
    if not (marked or ended) or is_document(source.head):  # which may quote a log above its table
        return None
    # Without indents and the launcher's tags, each line in its place.
    lines = dict(log_lines(source))
    text = "\n".join(lines.get(number, "") for number in range(1, max(lines, default=0) + 1))
    for program in marked:
        rows = list(find_runs(text, program.patterns) if program.patterns else _gromacs_runs(text))
        runs = sum(TIME in row for _, row in rows)
        # A single report of `time` may only close a table that the program printed.
        if runs > 1 or (runs and (program.inputs or len(_other_lines_with_numbers(program, text)) <= 2)):
            return _table(program, Output(source, settings), rows, text)
    if ended:
        raise NoMeasurementsError(f"a {ended[0]} log in which no run ended. Check that the job finished.")
    return None


def _table(program: _Program, output: Output, rows: list[tuple[int, Record]], text: str) -> FileTable:
    commands = [row["command"] for _, row in rows if "command" in row]
    if len(rows) > 1 and (len(set(commands)) == 1 or not program.inputs):
        _require_repetitions(program, text)
    for _, row in rows:
        row |= split_command(row["command"]) if "command" in row else {}
        row |= {OUTCOME: f"the command was ended: {row.pop('signal')}"} if "signal" in row else {}
    output.table.notes += [_SAME_COMMAND] * (len(set(commands)) < len(commands))
    tool = Tool("", {}, program.inputs, "command variant", units=_UNITS, absent={"threads": 1.0})
    return tool.table(output, rows)


def _require_repetitions(program: _Program, text: str) -> None:
    """Runs of one command are no repetitions if a script echoed a different count before each."""
    counts: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for found in _ECHOED_COUNT.finditer(re.sub(program.patterns[0], "", text, flags=re.MULTILINE)):
        counts[found["before"] or "", found["after"] or ""].add(found[0])
    varied = [(before, after) for (before, after), echoes in counts.items() if len(echoes) > 1]
    if varied or (not program.inputs and _other_lines_with_numbers(program, text)):
        before, after = varied[0] if varied else ("size ", "")
        name = re.sub(r"\W", "", before + after)
        between = " and ".join(sorted(counts[before, after])[:2]) or "other lines with numbers"
        timing = next(pattern for pattern in program.patterns if "<time>" in pattern).removeprefix("^")
        count = rf"{before}(?P<{name}>\d+){after}"
        raise (UserError if varied else NoMeasurementsError)(
            f"one command ran several times, but {between} stand between its runs. Read them apart with "
            f"\"data.pattern=['{count}', '{timing}']\"."
        )


def _gromacs_runs(text: str) -> Records:
    """A restart appends to the log, and does not print the run's parameters again."""
    stated, start = dict[str, float](), 0
    for end in LogPattern(_GROMACS_END).matches(text):
        # It also cuts off the end of the launch before it, of which only the system still holds.
        before, marker, own = text[start : end.start].rpartition("Reading checkpoint file")
        stated = {name: stated[name] for name in _GROMACS_SYSTEM if name in stated}
        for part, names in ((before, _GROMACS_SYSTEM), (marker + own, list(_GROMACS))):
            found = {name: re.findall(_GROMACS[name], part, re.M) for name in names}
            stated |= {name: float(values[-1]) for name, values in found.items() if values}
        row = {name: stated[name] for name in stated if name in _GROMACS_INPUTS}
        # nsteps counts from the first step, and an override from the checkpoint.
        first = stated.get("first", 0)
        done = stated.get("checkpoint", first)
        planned = stated["override"] + done if "override" in stated else first + stated.get("nsteps", 0)
        is_continued = "counted" in stated and done and not first  # and perhaps extended beyond nsteps
        last = stated["counted"] - 1 if is_continued else stated.get("stopped", planned)
        row |= {"steps": last - done} if last > done else {}
        row |= {"gpus": stated["gpus"] * stated.get("nodes", 1)} if "gpus" in stated else {}  # of one node
        yield end.line, row | end.cells
        start = end.start


def _other_lines_with_numbers(program: _Program, text: str) -> list[str]:
    return re.findall(r"(?m)\d.*", re.sub(program.patterns[0], "", text, flags=re.MULTILINE))
