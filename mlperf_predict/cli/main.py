"""The `mlperf-predict` command.

A command has a line in `COMMANDS` and its defaults in `conf/NAME.yaml`. One that takes `run=` is a function
in `questions.py`. Any other is a module `NAME.py` with a dataclass `Config` and a function `run(config)`.
"""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mlperf_predict import __version__
from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.resources import CONF

PROGRAM = "mlperf-predict"
COMMANDS = {
    "collect": "Measure a program over a study's points.",
    "probe": "Measure a cluster's cores and links, to predict on it with cluster=FILE.",
    "convert": "Print measurements of any known format as a tidy table.",
    "train": "Learn run times from measurements, and score the model on rows that it never saw.",
    "evaluate": "Say how far a run can be trusted; write its metrics.json and report.html.",
    "predict": "Predict the time at new points, with intervals.",
    "explain": "Show what the time depends on, and a short law for it.",
    "hotspots": "Rank the regions that will take the time at a larger scale.",
    "advise": "Pick the configuration and the wall-time to ask for.",
    "scaling": "Print the scaling table of a proposal, and save its plot.",
    "check": "Say whether new measurements got slower; exit with 3 if so.",
    "suggest": "List the points that are best measured next.",
}
INTERRUPTED = 130
PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    # The libraries that we import make a million lasting objects. Searching them for cycles again and
    # again, and once more at exit, would take a quarter of a short command's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # a table must not depend on the locale of a batch job
    try:
        status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader left, as `head` does. Python flushes once more at exit, so give it somewhere to write.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except (UserError, OSError) as error:
        from mlperf_predict.messages import say

        say(f"Error: {error}", style="red")
        return 1
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        return INTERRUPTED
    return status or 0


def find_command(name: str) -> tuple[type, Callable[[Any], int | None]]:
    """Its settings, and the function that takes them and may return an exit status."""
    if not find_spec(own := f"mlperf_predict.cli.{name}"):
        return import_module("mlperf_predict.cli.questions").question(name)
    module = import_module(own)
    return module.Config, module.run


def _dispatch(argv: list[str]) -> int | None:
    if not argv or argv[0].startswith("-"):
        parser = _program_parser()
        parser.parse_args(argv)
        parser.error("name a command; --help lists them")
    name, *rest = argv
    if name not in COMMANDS:
        raise UserError(f"There is no command {name!r}. {did_you_mean(name, COMMANDS)}")
    arguments = _command_parser(name).parse_intermixed_args(rest)

    from mlperf_predict.cli.command_line import Request
    from mlperf_predict.config import as_yaml

    schema, run = find_command(name)
    sweeping = getattr(arguments, "multirun", False)
    request = Request.parse(name, schema, arguments.settings, arguments.config_dir, sweeping)
    if sweeping and not arguments.cfg:
        from mlperf_predict.cli.sweep import sweep

        sweep(request)
    elif arguments.cfg:
        print(as_yaml(request.compose()), end="")
    else:
        return run(request.compose())
    return None


def _program_parser() -> argparse.ArgumentParser:
    commands = "\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        usage="%(prog)s COMMAND [key=value ...]",
        description=f"Predict the run time of parallel programs from measurements.\n\ncommands:\n{commands}",
        epilog=f"`{PROGRAM} COMMAND --help` lists a command's settings. To start:\n\n"
        f"  {PROGRAM} train data.path=runs.csv out=my-run\n"
        f"  {PROGRAM} evaluate run=my-run\n"
        f"  {PROGRAM} predict run=my-run data.path=new.csv",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    return parser


def _command_parser(name: str) -> argparse.ArgumentParser:
    defaults = (CONF / f"{name}.yaml").read_text(encoding="utf-8")
    groups = [
        f"  {folder.name}={'|'.join(sorted(option.stem for option in folder.glob('*.yaml')))}\n"
        for folder in sorted(CONF.iterdir())
        if folder.is_dir() and f"- {folder.name}: " in defaults
    ]
    choices = f"choices:\n{''.join(groups)}\n" if groups else ""
    parser = argparse.ArgumentParser(
        prog=f"{PROGRAM} {name}",
        description=COMMANDS[name],
        epilog=f"{choices}settings, with their defaults:\n\n{defaults}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("settings", nargs="*", metavar="key=value")
    parser.add_argument("-c", "--cfg", choices=["job"], help="print the settings instead of running")
    parser.add_argument(
        "-cd", "--config-dir", type=Path, help="a folder of your own choices, laid out as conf/"
    )
    if name == "train":
        parser.add_argument("-m", "--multirun", action="store_true", help="one run for each of key=a,b,c")
    return parser
