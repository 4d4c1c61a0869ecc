import csv
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from mlperf_predict.cli.main import main


class Bench:
    """An empty folder in which to write a study and collect it, as a user would."""

    def __init__(self, folder, capsys):
        self.folder, self.capsys, self.table = folder, capsys, folder / "runs.csv"
        self.collectors = []

    def study(self, script=None, **keys):
        """`script` becomes ./prog."""
        if script:
            self.program("prog", script)
        (self.folder / "study.yaml").write_text(yaml.safe_dump({"warmup": 0, **keys}, sort_keys=False))

    def program(self, name, script):
        (self.folder / name).write_text(script if script.startswith("#!") else f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def collect(self, *settings):
        status = main(["collect", "study=study.yaml", "out=runs.csv", *settings])
        out, err = self.capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    def start(self, *settings, **options):
        """A collector in a process of its own."""
        entry = "import sys; from mlperf_predict.cli.main import main; sys.exit(main())"
        argv = [sys.executable, "-c", entry, "collect", "study=study.yaml", "out=runs.csv", *settings]
        self.collectors.append(subprocess.Popen(argv, stderr=subprocess.PIPE, text=True, **options))
        return self.collectors[-1]

    def rows(self):
        return list(csv.DictReader(self.lines("runs.csv")))

    def runs(self, *columns):
        return sorted(tuple(row[name] for name in columns) for row in self.rows())

    def lines(self, name):
        return (self.folder / name).read_text().splitlines() if (self.folder / name).exists() else []

    def failures(self):
        return "\n".join(self.lines("runs.csv.failures.log"))

    @staticmethod
    def wait_until(condition):
        deadline = time.monotonic() + 90
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.05)

    @staticmethod
    def alive(pid):
        with suppress(OSError):
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
        return False


@pytest.fixture
def bench(tmp_path, monkeypatch, capsys):
    folder = tmp_path / "my runs, é=1"
    folder.mkdir()
    monkeypatch.chdir(folder)
    bench = Bench(folder, capsys)
    yield bench
    for collector in bench.collectors:
        collector.kill()
        collector.communicate()


@pytest.fixture
def mpi4py_program():
    """It counts its world in a file, and so tells the collector nothing."""
    return (
        f"#!{sys.executable}\n"
        "from mpi4py.MPI import COMM_WORLD as world\n"
        "size = world.allreduce(1)\n"
        "if world.rank == 0:\n"
        "    print(size, file=open('worlds', 'a'))\n"
    )
