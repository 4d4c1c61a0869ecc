"""A program's log, by `data.pattern` or by the patterns of a program that is known here."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from mlperf_predict.errors import UserError
from mlperf_predict.io.patterns import LogPattern, join_matches
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers.commands import split_command
from mlperf_predict.io.readers.job_log import log_lines
from mlperf_predict.io.readers.raw_table import RawTable, frame_of
from mlperf_predict.io.readers.source import NoMeasurementsError, Source
from mlperf_predict.io.sheets.drawn import is_drawn
from mlperf_predict.table.measurements import TIME


@dataclass(frozen=True)
class _Program:
    marker: str  # text that its log always holds
    patterns: list[str]  # of lines without their indents
    inputs: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)  # inputs only where they vary
    banner: str = "(?!)"  # by which the log of a run that never ended is known


_EXIT = r"(?:^Command (?:exited with non-zero status|terminated by signal) (?P<exit_code>\d+)\s+)?"
_UNITS = {"max_rss": "KiB", "gflops": "GFLOPS", "ns_per_day": "ns/day", "timesteps_per_s": "steps/s"}
_SAME_COMMAND = (
    "Runs of the same command are read as repetitions. If other lines say how they differ, pick those out "
    "with data.pattern."
)
_COUNT = r"(?:threads|procs|processes|ranks|cores|nodes|np)"
_ECHOED_COUNT = re.compile(rf"(?i)(?P<before>\b[a-z_]*{_COUNT} ?[=:] ?)\d+|\b\d+(?P<after> {_COUNT}\b)")
# A program's own clock comes before that of a tool that ran it.
PROGRAMS = {
    "HPL": _Program(
        "Gflops",
        [
            r"^(?P<variant>W[RC]\d\w*) +(?P<N>\d+) +(?P<NB>\d+) +(?P<P>\d+) +(?P<Q>\d+) +(?P<time>\d+\.\d+)"
            r" +(?P<gflops>[\d.]+(?:e[-+]\d+)?)",
            r"\.{6} (?P<status>FAILED)",
        ],
        ["N", "NB", "P", "Q"],
        ["variant"],
        r"^HPLinpack \d",
    ),
    "LAMMPS": _Program(
        "Loop time of",
        [
            r"^Loop time of (?P<time>\S+) on (?P<cores>\d+) procs.*? for (?P<steps>[1-9]\d*) steps with "
            r"(?P<atoms>\d+) atoms(?:\s+Performance: (?:(?P<ns_per_day>\S+) ns/day)?.*?"
            r"(?P<timesteps_per_s>\S+) timesteps/s.*)?"
            r"(?:\s+\S+ CPU use with \d+ MPI tasks x (?P<threads>\d+))?(?:\s+(?P<stage>Minimization) stats)?",
            r" procs \(\d+ MPI x (?P<threads>\d+) OpenMP\)",
        ],
        ["cores", "steps", "atoms"],
        ["threads", "stage"],
        r"\ALAMMPS \(\d+ \w+ \d{4}",
    ),
    "GROMACS": _Program(
        "Wall t (s)",
        [
            r"^nsteps += (?P<steps>\d+)",
            r"^Overriding nsteps with value passed on the command line: (?P<steps>\d+)",
            r"^Using (?P<processors>\d+) MPI (?:process|thread)",
            r"^Using (?P<threads>\d+) OpenMP thread",
            r"^There are: (?P<atoms>\d+) Atoms",
            r"^(?:On host \S+ )?(?P<gpus>\d+) GPUs? (?:auto-|user-)?selected",
            r"^step (?P<untimed_steps>\d+): resetting all time",
            r"(?:^Received the .{1,20} signal|Run time exceeded)"  # so nsteps is not what was run
            r"(?s:.{1,20000}?)^Statistics over (?P<steps>\d+)",
            r"^Time: +[\d.]+ +(?P<time>[\d.]+)",
            r"^Performance: +(?P<ns_per_day>[\d.]+)",
        ],
        ["processors", "threads"],
        ["steps", "untimed_steps", "atoms", "gpus"],
        r"^GROMACS: +gmx\S* mdrun",
    ),
    "hyperfine": _Program(
        "Time (",
        [
            r"^Benchmark #?\d+: (?P<command>.*)\s+Time \((?:mean|abs) .*?\): +(?P<time>[\d.]+ \S*s)\b",
            r"^Warning: Ignoring (?P<status>non-zero) exit code",
        ],
        ["command"],
    ),
    "perf stat": _Program(
        "seconds time elapsed",
        [
            r"^Performance counter stats for '(?P<command>.*)'",
            r"^(?P<time>[\d.,]+)(?: +\+- +\S+)? +seconds time elapsed",
        ],
        ["command"],
    ),
    "GNU time -v": _Program(
        "Elapsed (wall clock) time",
        [
            _EXIT + r'^Command being timed: "(?P<command>.*)"',
            r"^Elapsed \(wall clock\) time .*: (?P<time>\S+)",
            r"^Maximum resident set size \(kbytes\): (?P<max_rss>\d+)",
            r"^Exit status: (?P<exit_status>\d+)",
        ],
        ["command"],
    ),
    "GNU time": _Program(
        "elapsed ",
        [
            _EXIT + r"^\S+user \S+system (?P<time>\S+)elapsed "
            r"(?:.* (?P<max_rss>\d+)maxresident)?.*(?:\s+\d+inputs.*)?"
        ],
    ),
    "zsh's time": _Program(
        "% cpu ", [r"^(?P<command>.+?) +\S+s user \S+s system \d+% cpu (?P<time>\S+) total$"], ["command"]
    ),
    "time": _Program("\nuser", [_EXIT + r"^real\s+(?P<time>\d\S*)\s+user\s.*\s+sys\s.*"]),
}


def recognises(source: Source) -> bool:
    return bool(_program(source) or _banner(source))


def read(source: Source, settings: ReadSettings) -> RawTable:
    if (program := _program(source)) is None:
        raise NoMeasurementsError(
            f"a {_banner(source)} log in which no run ended. Check that the job finished."
        )
    text = _bare_text(source)
    rows: list[tuple[int, dict[str, Any]]] = [*_records(program.patterns, text)]
    columns = {name for pattern in program.patterns for name in LogPattern(pattern).columns}
    commands = [row["command"] for _, row in rows if "command" in row]
    if len(rows) > 1 and (len(set(commands)) == 1 or not program.inputs):
        _require_repetitions(program, text)
    for _, row in rows:
        row |= split_command(row["command"], columns) if "command" in row else {}
    frame = frame_of(rows, names=("command", "variant"))
    details = [*program.details, *(name for name in frame if name not in columns)]
    return RawTable(
        frame,
        [*program.inputs, *details],
        TIME,
        "s",
        units=dict(_UNITS),
        details=details,
        outcomes=[name for name in ("status", "exit_code", "exit_status") if name in frame],
        absent=dict.fromkeys(details, 0.0) | {"threads": 1.0},
        notes=[_SAME_COMMAND] * (len(set(commands)) < len(commands)),
    )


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


def read_by_pattern(source: Source, settings: ReadSettings) -> RawTable:
    expressions = _expressions(settings.pattern)
    for expression in expressions:
        if not LogPattern(expression).matches(source.text):
            raise NoMeasurementsError(f"nothing in it matches '{expression}'. Check data.pattern.")
    return RawTable(frame_of(_records(expressions, source.text)))


def _expressions(setting: Any) -> list[str]:
    """The command line passes the setting on as it was typed, so a list comes as `['one', 'two']`."""
    if isinstance(setting, str) and (listed := re.fullmatch(r"\[(['\"])(.*)\1\]", setting, re.DOTALL)):
        return re.split(f"{listed[1]}, *{listed[1]}", listed[2])
    written = setting if isinstance(setting, list | tuple) else [setting]
    return [each.pattern if isinstance(each, re.Pattern) else str(each) for each in written]


def _records(expressions: list[str], text: str) -> list[tuple[int, dict[str, str]]]:
    return list(join_matches([LogPattern(expression).matches(text) for expression in expressions]))


def _program(source: Source) -> _Program | None:
    marked = [program for program in PROGRAMS.values() if program.marker in source.text]
    if not marked or is_drawn(source.head):  # a document that quotes a log has its runs in a table
        return None
    text = _bare_text(source)
    for program in marked:
        runs = sum(TIME in record for _, record in _records(program.patterns, text))
        # A single report of `time` may only close a table that the program printed.
        if runs > 1 or (runs and (program.inputs or len(_other_lines_with_numbers(program, text)) <= 2)):
            return program
    return None


def _banner(source: Source) -> str | None:
    start = source.head[:5000]
    names = (name for name, program in PROGRAMS.items() if re.search(program.banner, start, re.MULTILINE))
    return None if is_drawn(start) else next(names, None)


def _other_lines_with_numbers(program: _Program, text: str) -> list[str]:
    return re.findall(r"(?m)\d.*", re.sub(program.patterns[0], "", text, flags=re.MULTILINE))


def _bare_text(source: Source) -> str:
    """Without indents and the launcher's tags, each line in its place."""
    lines = dict(log_lines(source))
    return "\n".join(lines.get(number, "") for number in range(1, max(lines, default=0) + 1))
