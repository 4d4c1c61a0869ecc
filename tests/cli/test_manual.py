"""The commands in the manual. The tutorial and the sweeps have tests of their own."""

import re
import shlex
from pathlib import Path

import pytest

DOCS = Path(__file__).resolve().parents[2] / "docs"
QUESTIONS = ("predict", "explain", "advise", "suggest")


def examples(page):
    """The arguments of each command in the page's code blocks."""
    blocks = "".join(re.findall(r"^```\w*\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M))
    lines = re.findall(r"^mlperf-predict ([a-z].*?)(?: [>|] .*)?$", blocks.replace("\\\n", " "), re.M)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize(
    "page", [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name
)
def test_every_example_has_valid_settings(cli, page):
    for arguments in examples(page):
        if "-m" not in arguments:
            result = cli(*arguments, "--cfg", "job")
            assert result.status == 0, (arguments, result.stderr)


def test_the_example_questions_get_answers(cli, solver):
    solver.query("solver == 'cg'").drop(columns="solver").to_csv("runs.csv", index=False)
    Path("new.csv").write_text("processors,size\n64,1000\n")
    for name, model in {"run": "auto", "comp": "comp", "comm": "comm"}.items():
        cli("train", "data.path=runs.csv", "method=log", f"model={model}", f"out=my-{name}")
    asked = {
        tuple(arguments)
        for page in ("commands.md", "questions.md")
        for arguments in examples(DOCS / page)
        if arguments[0] in QUESTIONS
    }
    assert {arguments[0] for arguments in asked} == set(QUESTIONS)
    for arguments in sorted(asked):
        assert len(cli(*arguments).table), arguments
