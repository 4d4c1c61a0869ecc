import base64
import io
import json
import re
import shutil
from dataclasses import dataclass, field
from html.parser import HTMLParser
from itertools import product
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mlperf_predict import Run, train
from mlperf_predict.cli.main import main
from mlperf_predict.errors import UserError
from mlperf_predict.report.tensorboard import log_figures
from mlperf_predict.table.provenance import Provenance

SIZE = r"size $\frac{$ <img src=x>"
KINDS = ["_cg", "<script>alert(1)</script>", "求解"]


@dataclass
class Page(HTMLParser):
    tags: list = field(default_factory=list)
    sections: dict = field(default_factory=lambda: {"head": ""})  # id: text
    script: bool = False  # they come last

    @classmethod
    def read(cls, path):
        page = cls()
        HTMLParser.__init__(page)
        page.feed(path.read_text(encoding="utf-8"))
        return page

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "script":
            self.script = True
        if tag == "section":
            self.sections[dict(attributes)["id"]] = ""

    def handle_data(self, data):
        if not self.script:
            self.sections[next(reversed(self.sections))] += data


@pytest.fixture
def words(tmp_path, monkeypatch):
    """The sections of a run's page. Its figures are laid out, but not turned into pixels, which is slow."""
    monkeypatch.setattr("mlperf_predict.report.figures.chart.Chart.image", lambda chart, suffix="png": b"")
    return lambda run, **settings: Page.read(run.report(tmp_path / "page.html", **settings)).sections


def figure_names(folder):
    return {file.stem for file in (folder / "figures").iterdir()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A run evaluated by the command. Communication overtakes at 8 processors on the slowest problem."""
    folder = tmp_path_factory.mktemp("report")
    rows = product([1, 2, 4, 8, 16], [10, 20], KINDS, range(3))
    table = pd.DataFrame(rows, columns=["processors", SIZE, "solver", "repetition"])
    slowness = table["solver"].map(dict(zip(KINDS, [1, 2, 3], strict=True)))
    table["comp_time"] = slowness * table[SIZE] / table["processors"]
    table["comm_time"] = 1.05 * table["processors"]
    table["time"] = table["comp_time"] + table["comm_time"]
    table.loc[7, "time"] *= 10
    table.to_csv(folder / "runs.csv", index=False)
    assert main(["train", f"data.path={folder}/runs.csv", "method=log", f"out={folder}/run"]) == 0
    with matplotlib.rc_context({"text.usetex": True}):
        assert main(["evaluate", f"run={folder}/run"]) == 0
        assert matplotlib.rcParams["text.usetex"]
        assert matplotlib.rcParams["text.parse_math"]
    return folder / "run"


@pytest.fixture(scope="module")
def page(folder):
    return Page.read(folder / "report.html")


def test_trust_comes_first_and_only_sections_that_apply_follow(page):
    assert " ".join(page.sections) == (
        "head trust what-if metrics fit scaling speed-up parts errors contributions law checks source"
    )
    assert "1 of 90 runs lie far from similar runs: row 8 (10x)" in page.sections["trust"]
    assert "linear" in page.sections["metrics"]
    assert "1 of 90 runs are outliers" in page.sections["checks"]


def test_the_crossover_is_the_planted_one(page):
    assert "Communication first takes longer at processors = 8." in page.sections["parts"]


def test_the_page_holds_every_figure_and_fetches_nothing(page, folder):
    links = [
        attributes[name] for _, attributes in page.tags for name in ("src", "href") if name in attributes
    ]
    embedded = {
        base64.b64decode(link.removeprefix("data:image/png;base64,"), validate=True) for link in links
    }
    assert embedded == {file.read_bytes() for file in (folder / "figures").iterdir()}
    assert len(embedded) == 8
    assert all(imread(io.BytesIO(png)).std() > 0.02 for png in embedded)
    assert "url(" not in page.sections["head"]


def test_names_and_values_stay_text(page):
    assert [tag for tag, _ in page.tags].count("script") == 3  # the data, Plotly and the explorer
    assert all(text in page.sections["source"] for text in [SIZE, *KINDS])


def test_tensorboard_gets_the_figures_and_a_second_evaluation_replaces_them(folder, tmp_path):
    def images(run):
        events = EventAccumulator(str(run / "tensorboard")).Reload()
        return {tag: events.Images(tag) for tag in events.Tags()["images"]}

    first = images(folder)
    assert set(first) == {f"figures/{name}" for name in figure_names(folder)}
    (image,) = first["figures/speed-up"]
    assert imread(io.BytesIO(image.encoded_image_string)).shape[:2] == (image.height, image.width)
    shutil.copytree(folder, tmp_path / "copy")
    log_figures({"again": image.encoded_image_string}, tmp_path / "copy")
    assert list(images(tmp_path / "copy")) == ["figures/again"]


def test_a_format_that_is_not_known_is_refused(folder):
    with pytest.raises(UserError, match="Give pdf, svg or png"):
        Run.load(folder).report(figures=["gif"], baselines=[])


def test_a_table_of_categories_alone_with_equal_times_still_gets_its_page(words, tmp_path):
    table = pd.DataFrame(product("abc", "xyz"), columns=["compiler", "library"]).assign(time=2000.0)
    sections = words(train(table, method="log"), baselines=[])
    assert "they are untested" in sections["trust"]
    assert " ".join(sections) == "head trust metrics fit errors law checks source"
    assert "<script" not in (tmp_path / "page.html").read_text()


def test_a_network_run_gets_the_figures_of_the_variables_that_it_has(words, tmp_path):
    rows = product([0, 1], [1, 2], [0, *(4 ** np.arange(1, 10))])
    table = pd.DataFrame(rows, columns=["two_way", "threads", "message_bytes"])
    table.eval("time = (1e-5 + message_bytes / 1e8) * threads").to_csv(
        path := tmp_path / "t.csv", index=False
    )
    Provenance(kind="emulated").save_beside(path)
    sections = words(train(path, model="network", method="log"), baselines=["piecewise"])
    assert re.findall(r"Time over (\w+ and \w+)", sections["network"]) == ["threads and message_bytes"]
    assert "against message size" in sections["errors"]
    assert "emulated interconnect" in sections["trust"]
    assert "try method=piecewise" in sections["trust"]
    assert "one-way: bandwidth" in sections["law"]


def test_the_verdict_tells_a_cliff_from_a_law(words):
    sizes = np.arange(1.0, 41)
    table = pd.DataFrame({"size": sizes, "time": np.where(sizes > 32, 5, 1) * sizes})
    trust = words(train(table, method="log"), baselines=[])["trust"]
    assert "One step beyond it they are not to be relied on" in trust
    assert re.search(
        r"take care\s+Trained with size up to 32 and tested up to 40, the model was off by 80%", trust
    )
    assert words(train(table[:32], method="log"), baselines=[])["trust"].count("are accurate") == 2


def test_readings_that_a_coarse_clock_made_equal_earn_no_praise(words):
    run = train(pd.DataFrame({"size": np.arange(1.0, 31), "time": 60.0}), method="log")
    assert "steps of 60 s, is too coarse to judge" in words(run, baselines=[])["trust"]


def test_a_run_without_a_folder_gets_one_file_and_on_request_the_figures_of_a_slice(words, tmp_path):
    table = pd.DataFrame(product([1, 2, 4, 8], [10, 20, 40]), columns=["processors", "size"])
    run = train(table.eval("time = size / processors"), method="log")
    with pytest.raises(UserError, match="no folder"):
        run.report(baselines=[])
    assert "size = 30" in words(run, baselines=[], size=30, figures=["svg"])["scaling"]
    assert {file.name for file in tmp_path.iterdir()} == {"page.html", "figures"}
    assert {file.suffix for file in (tmp_path / "figures").iterdir()} == {".svg"}

    figure = run.figures(baselines=[], size=30)["scaling-1"]
    x, y = figure.axes[0].lines[0].get_data()
    assert y[x <= 8] == pytest.approx(30 / x[x <= 8], rel=1e-3)
    with matplotlib.rc_context({"text.usetex": True}):  # and no LaTeX to be found
        assert figure._repr_png_().startswith(b"\x89PNG")
        figure.savefig(tmp_path / "own.pdf")
    assert (tmp_path / "own.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(("target", "unit", "power"), [("memory", "MB", -1), ("performance", "ns/day", 1)])
def test_any_target_keeps_its_name_and_unit(words, tmp_path, target, unit, power):
    nodes = 2.0 ** np.arange(8)
    run = train(
        pd.DataFrame({"nodes": nodes, target: 64 * nodes**power}), method="log", target=target, unit=unit
    )
    drawn = run.figures(baselines=[])
    assert drawn["scaling-1"].axes[0].get_ylabel() == f"{target} ({unit})"
    labels = [axes.get_xlabel() + axes.get_ylabel() for figure in drawn.values() for axes in figure.axes]
    assert not re.search(r"\btime\b|\(s\)|longer", " ".join(labels))
    assert ("speed-up" in drawn) == (power > 0)
    sections = words(run, baselines=[])
    assert f"def {target}(nodes):" in sections["law"]
    assert not re.search(r"\btime\b|seconds", " ".join(sections.values()))
    assert '"cost":null' in (tmp_path / "page.html").read_text()


def test_a_history_lists_where_its_level_changed(words):
    times = np.where(np.arange(30) < 18, 10, 15) * np.random.default_rng(0).lognormal(sigma=0.01, size=30)
    run = train(
        pd.DataFrame({"commit": [f"abc{n:04}" for n in range(30)], "size": 8, "time": times}), method="log"
    )
    sections = words(run, baselines=[])
    assert re.search(r"abc0018\D*(49|50|51)\.", sections["history"])
    assert "drift" not in sections["trust"]


def test_machines_are_not_added_up_as_regions_are(words):
    table = pd.DataFrame(product([2, 4, 8, 16, 32], "ab"), columns=["ranks", "machine"])
    assert "regions" not in words(
        train(table.eval("time = 64 / ranks"), method="log", by="machine"), baselines=[]
    )


def test_the_page_of_an_older_run_shows_nothing_private(words, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "run-v2", tmp_path / "old")
    record = json.loads((folder / "run.json").read_text())
    study = {"command": "solve --key TOKEN", "environment": {"KEY": "TOKEN"}, "before": "login TOKEN"}
    machine = {"cpu": "EPYC", "launcher.setup": "export KEY=TOKEN", "launcher.nodelist": "node0042"}
    record["measurements"]["provenance"] |= {
        "command": "collect /home/ada/s.yaml TOKEN",
        "study": study,
        "machine": machine,
    }
    record["measurements"] |= {
        "notes": ["Read /home/ada/runs.csv"],
        "left_out": {"host": "it is always node0042"},
        "skipped": [{"file": "/home/ada/runs.csv", "line": 3, "reason": "TOKEN is no number"}],
    }
    (folder / "run.json").write_text(json.dumps(record))
    assert "EPYC" in words(Run.load(folder), baselines=[])["source"]
    assert not re.search(f"TOKEN|/home/ada|node0042|{tmp_path}", (tmp_path / "page.html").read_text())
