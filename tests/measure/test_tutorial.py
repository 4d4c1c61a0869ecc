import csv
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from mlperf_predict.cli.main import main

PAGE = Path(__file__).resolve().parents[2] / "docs" / "tutorial.md"


@pytest.mark.skipif(not (shutil.which("xz") and shutil.which("shuf")), reason="xz or shuf is not installed")
def test_the_tutorial_runs_as_written_on_files_a_hundredth_of_the_size(bench, capsys):
    printed = {}
    for language, block in re.findall(r"```(sh|yaml)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        if language == "yaml":
            Path("study.yaml").write_text(block)
            continue
        for line in block.replace("${size}000", "${size}0").splitlines():
            if line.startswith("mlperf-predict"):
                arguments = shlex.split(line, comments=True)[1:]
                assert main(arguments) == 0, capsys.readouterr().err
                printed[arguments[0]] = capsys.readouterr().out
            else:
                subprocess.run(line, shell=True, check=True)

    assert len(bench.rows()) == 90
    [prediction] = csv.DictReader(printed["predict"].splitlines())
    assert prediction["extrapolated"] == "kilobytes"
    assert 0 < float(prediction["low"]) < float(prediction["predicted"]) < float(prediction["high"])
    checked = [(row["kilobytes"], row["level"]) for row in csv.DictReader(bench.lines("check.csv"))]
    assert checked == [(prediction["kilobytes"], prediction["level"])] * 3
