"""The explorer in a real browser, against `predict`."""

import io
import json
import re
import shutil
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from mlperf_predict import train

SIZE = 'size <a href="x">&amp;</a>'
MACHINES = {"=plain": 1, "</script><img src=x onerror=alert(1)>": 2, "<b>求解</b> %{x}": 3}
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture(scope="module")
def tab(browser):
    tab, trouble = browser.new_page(), []
    tab.set_default_timeout(60_000)
    tab.on("pageerror", trouble.append)
    tab.on("dialog", trouble.append)
    tab.on("console", lambda message: trouble.append(message.text))
    tab.on(
        "request",
        lambda request: request.url.startswith(("file:", "data:", "blob:")) or trouble.append(request),
    )
    return tab, trouble


@pytest.fixture(scope="module")
def report(browser, tmp_path_factory):
    """Writes a run's page without its figures, which have tests of their own and take seconds."""

    def write(run, **settings):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("mlperf_predict.report.page.Report.charts", {})
            return run.report(
                tmp_path_factory.mktemp("page") / "report.html", baselines=[], **settings
            ).as_uri()

    return write


@pytest.fixture
def visit(tab):
    """Opens a page with no choice made. A page that is open already is not loaded again."""
    page, trouble = tab

    def open_page(address):
        page.goto(f"{address}#")
        return page

    yield open_page
    seen = trouble[:]
    trouble.clear()
    assert not seen


@pytest.fixture(scope="module")
def table():
    table = pd.DataFrame(
        product([2, 4, 8, 16, 32], [10, 20, 40], MACHINES), columns=["nodes", SIZE, "machine"]
    )
    noise = np.random.default_rng(0).lognormal(sigma=0.03, size=len(table))
    return table.assign(time=table["machine"].map(MACHINES) * table[SIZE] / table["nodes"] ** 0.8 * noise)


@pytest.fixture(scope="module")
def run(table):
    return train(table, method="log", roles={"size": SIZE})


@pytest.fixture(scope="module")
def address(report, run):
    return report(run)


@pytest.fixture
def page(visit, address):
    return choose(visit(address), {SIZE: "20"})


def control(page, label):
    return page.get_by_role("combobox", name=label, exact=True)


def choose(page, choices):
    for label, value in choices.items():
        control(page, label).select_option(label=value)
    return page


def chosen(page):
    return page.evaluate(
        """Object.fromEntries([...document.querySelectorAll('#explorer label:not([hidden]) select')]
        .map(select => [select.previousSibling.textContent, select.value]))"""
    )


def values(page):
    """The table under the plot."""
    head, *rows = page.evaluate(
        """[...document.querySelectorAll('#explorer-values tr')].map(row => [
        (row.querySelector('span + span') ?? row.cells[0]).textContent,
        ...[...row.cells].slice(1).map(cell => cell.textContent),
        row.querySelector('small')?.textContent ?? '', row.querySelector('.swatch')?.style.borderColor])"""
    )
    assert {len(row) for row in rows} == {len(head)}  # every curve has its numbers
    table = pd.DataFrame(rows, columns=[*head[:-2], "mark", "colour"]).set_index(head[0])
    table[["low", "high"]] = table["90% interval"].str.extract("(.+) to (.+)").astype(float)
    return table.astype({"predicted": float})


def predicted(run, nodes, size=20):
    return run.predict(**{"nodes": nodes, SIZE: size, "machine": list(MACHINES)}).set_index("machine")


def assert_agree(shown, expected):
    for column in "predicted", "low", "high":
        assert shown[column].to_dict() == pytest.approx(expected[column].to_dict(), rel=1e-3)


def saved(page, kind):
    with page.expect_download() as download:
        page.get_by_role("button", name=f"Save as {kind}").click()
    return download.value.path().read_bytes()


@pytest.mark.parametrize("nodes", [1, 8, 96])
def test_it_shows_what_predict_gives_among_below_and_above_the_data(page, run, nodes):
    choose(page, {"Read at": str(nodes)})
    assert_agree(values(page), predicted(run, nodes))
    assert set(values(page)["mark"]) == {"" if nodes == 8 else "extrapolated: nodes"}


def test_the_plot_has_the_measurements_and_is_dashed_beyond_them(page, run, table):
    page.get_by_role("checkbox", name="plain").uncheck()
    page.get_by_role("checkbox", name="求解").uncheck()
    low, high, solid, dashed, markers, *_ = page.evaluate("document.getElementById('explorer-plot').data")
    machine, nodes = list(MACHINES)[1], np.round(2 ** np.array(solid["x"]))
    expected = run.predict(**{"nodes": nodes, SIZE: 20, "machine": [machine]})
    for trace, column, drawn in (
        (low, "low", True),
        (high, "high", True),
        (solid, "predicted", (nodes >= 2) & (nodes <= 32)),
        (dashed, "predicted", (nodes <= 2) | (nodes >= 32)),
    ):
        assert np.array(trace["y"], float) == pytest.approx(
            np.where(drawn, expected[column], np.nan), rel=1e-3, nan_ok=True
        )
    measured = table["time"][(table["machine"] == machine) & (table[SIZE] == 20)]
    assert [y for y in markers["y"] if y] == pytest.approx(list(measured), rel=1e-3)


def test_cost_and_efficiency_agree_with_predict_scaling_and_the_rows(page, run, table):
    choose(page, {"Show": "cost (node-hours)", "Read at": "32"})
    assert_agree(values(page), predicted(run, 32)[["predicted", "low", "high"]] * 32 / 3600)

    shown = values(choose(page, {"Show": "efficiency (%)"}))
    rows = table[table[SIZE] == 20].pivot(index="machine", columns="nodes", values="time")
    assert shown["measured"].astype(float).to_dict() == pytest.approx(
        dict(rows[2] / rows[32] / 0.16), rel=1e-3
    )
    table = run.scaling(**{"nodes": [2, 128], SIZE: 20, "machine": "=plain"})
    beyond = values(choose(page, {"Read at": "128"})).loc["=plain"]
    assert beyond["predicted"] == pytest.approx(100 * table["efficiency"].iloc[-1], rel=1e-3)
    assert beyond["low"] == pytest.approx(rows.loc["=plain", 2] / table["high"].iloc[-1] / 0.64, rel=1e-3)


def test_other_axes_say_where_they_predict(page, run):
    choose(page, {"Along": "nodes (weak scaling)", "Read at": "16"})
    (size,) = set(values(page)[SIZE])
    assert_agree(values(page), predicted(run, 16, float(size)))
    choose(page, {"Along": SIZE, "nodes": "128", "Read at": "160"})
    assert_agree(values(page), predicted(run, 128, 160))


def test_changing_one_control_keeps_the_others_and_each_curve_its_colour(page):
    colours = values(choose(page, {"Show": "cost (node-hours)", "Read at": "8"}))["colour"]
    page.get_by_role("checkbox", name="script").uncheck()
    before = values(page)
    assert before["colour"].equals(colours.drop(list(MACHINES)[1]))
    assert colours.is_unique

    choose(page, {"Along": SIZE})
    kept = {"Show": "cost (node-hours)", "Compare": "machine", "Read at": "20", "nodes": "8"}
    assert chosen(page) == {"Along": SIZE, **kept}
    assert values(page).equals(before)
    choose(page, {"Compare": "nothing"})
    assert values(choose(page, {"Compare": "machine"})).equals(before)


def test_the_choice_survives_a_reload_and_back_restores_controls_and_numbers_alike(page, run, tmp_path):
    def state():
        return chosen(page), values(page).to_dict("split", index=True)

    choose(page, {"Show": "cost (node-hours)", "Read at": "8"})
    page.get_by_role("checkbox", name="plain").uncheck()
    first = state()
    choose(page, {SIZE: "40"})
    second = state()
    assert second[1] != first[1]
    (elsewhere := tmp_path / "other.html").write_text("Another page")
    page.goto(elsewhere.as_uri())
    page.go_back()
    assert state() == second
    page.go_back()
    assert state() == first
    page.reload()
    assert state() == first


def test_an_address_that_the_page_cannot_follow_opens_the_usual_view(visit, address):
    usual = chosen(page := visit(address))
    page.goto(f"{address}#along=x&show=<b>&compare=y&at.nodes=many&at.machine=z&curve.machine=gone&%=%")
    assert chosen(page) == usual
    assert len(values(page)) == 3


def test_it_saves_the_plot_with_a_legend_and_the_held_settings(page):
    texts = " ".join(ElementTree.fromstring(saved(page, "SVG")).itertext())
    assert all(text in texts for text in [*MACHINES, f"{SIZE} = 20", "90% intervals", "time (s)"])
    picture = imread(io.BytesIO(saved(page, "PNG")))
    assert picture.shape[:2] == (1120, 1800)
    assert picture.std() > 0.02


def test_it_saves_the_curves_as_a_table_that_a_spreadsheet_does_not_run(page, run):
    curves = pd.read_csv(io.BytesIO(saved(page, "CSV")))
    assert "'=plain" in set(curves["machine"])
    curves["machine"] = curves["machine"].str.removeprefix("'")
    assert_agree(curves, run.predict(curves[["nodes", SIZE, "machine"]]))
    assert curves["extrapolated"].isna().equals(curves["nodes"].between(2, 32))
    assert curves["measured"].count() == 15


def test_names_stay_text(page):
    choose(page, {"Along": SIZE})
    assert set(values(page).index) == set(MACHINES)
    assert page.locator("#explorer-plot .xtitle").text_content() == SIZE
    page.evaluate("Plotly.Fx.hover('explorer-plot', [{curveNumber: 14, pointNumber: 0}])")
    assert "<b>求解</b> %{x}" in page.locator("#explorer-plot .hovertext").text_content()
    assert page.locator("#explorer :is(a, b, img)").count() == 0


def test_the_keyboard_reaches_every_control(page, run):
    control(page, "Along").focus()
    for key in "Tab Tab Tab ArrowDown Tab ArrowDown Tab Space".split():  # noqa: SIM905
        page.keyboard.press(key)
    assert_agree(values(page), predicted(run, 48, 40).drop(min(MACHINES)))


def test_it_fits_a_printed_page_and_a_phone_where_the_mark_of_extrapolation_shows(page):
    def plot_fits(width):
        page.wait_for_selector(f"xpath=//*[@id='explorer-plot']//*[@class='main-svg'][@width <= {width}]")

    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    plot_fits(688)  # A4 within its margins
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    page.set_viewport_size({"width": 360, "height": 740})
    plot_fits(360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    marks = choose(page, {"Read at": "128"}).locator("#explorer-values").get_by_text("extrapolated").all()
    assert [0 < box["x"] < 360 - box["width"] for box in (m.bounding_box() for m in marks)] == [True] * 3
    page.set_viewport_size({"width": 1280, "height": 720})


def test_without_scripts_the_page_still_reads(browser, address):
    page = browser.new_page(java_script_enabled=False)
    page.goto(address, timeout=120_000)
    assert page.get_by_text("predictions are accurate").is_visible()
    assert not page.locator("#explorer").is_visible()


def test_it_opens_on_the_best_of_many_machines_with_the_price_and_no_view_is_empty(visit, report):
    rows = [(f"m{n:02}", nodes, (20 - n) * 1e3 / nodes) for n in range(14) for nodes in (1, 2, 4, 8, 16, 32)]
    table = pd.DataFrame(rows, columns=["machine", "nodes", "time"]).query("machine < 'm10' or nodes < 16")
    page = visit(report(train(table, method="log"), price=2.5))
    shown = values(page)
    assert list(shown.index) == [f"m{n:02}" for n in range(6, 14)]
    assert "price per node-hour: 2.5" in page.locator("#explorer-caption").text_content()
    assert float(shown.loc["m13", "cost (money)"]) == pytest.approx(7e3 / 3600 * 2.5, rel=0.01)
    for measure in control(page, "Show").locator("option").all_text_contents():
        assert len(values(choose(page, {"Show": measure}))) == 8


def test_computation_and_communication_stand_apart_also_in_the_page_of_one_part(visit, report):
    table = pd.DataFrame({"processors": 2 ** np.arange(7)})
    table = table.assign(comp_time=640 / table["processors"], comm_time=table["processors"] / 2)
    page = visit(report(train(table, method="log", target="comm_time")))
    shown = values(choose(page, {"Read at": "128"}))["predicted"]
    assert shown.to_dict() == pytest.approx({"total": 69, "computation": 5, "communication": 64}, rel=0.01)


def test_the_regions_table_and_the_explorer_show_the_same_point_as_predict(visit, report):
    table = pd.DataFrame(product([2, 4, 8, 16, 32], [10, 20, 40, 80]), columns=["ranks", "size"])
    times = {"main->solve": table["size"] ** 2 / table["ranks"], "main->exchange": table["ranks"] / 100}
    run = train(pd.concat(table.assign(region=name, time=time) for name, time in times.items()), by="region")
    page = visit(report(run))
    section, shown = page.locator("#regions"), values(page)
    assert "ranks = 512, size = 80" in section.text_content()
    assert "ranks = 512; size = 80" in page.locator("#explorer-caption").text_content()
    assert "The top region depends on size" in section.text_content()
    listed = pd.read_html(io.StringIO(section.inner_html()), index_col=0)[0]
    assert_agree(shown.drop("total"), listed)
    assert listed["predicted"].to_dict() == pytest.approx({"solve": 12.5, "exchange": 5.12}, rel=0.02)
    total = run.predict(ranks=512, size=80)["predicted"].sum()
    assert shown.loc["total", "predicted"] == pytest.approx(total, rel=1e-3)


def test_a_run_with_a_profile_compares_clusters_as_predict_does(visit, report):
    run = train(Path(__file__).parents[2] / "bench" / "clusters" / "lammps.csv", method="log")
    cluster = {"cores_per_node": 1, "link_mbit": 100}
    page = visit(report(run, cluster=cluster))
    shown, point = (
        values(page),
        dict(re.findall(r"(\w+) = ([\d.]+)", page.locator("#explorer-caption").text_content())),
    )
    names = ["cores_per_node = 1, link_mbit = 100", "as profiled"]
    assert list(shown.index[:2]) == names
    expected = pd.concat([run.predict(at=point, cluster=cluster), run.predict(at=point)]).set_axis(names)
    assert_agree(shown[:2], expected)
    assert shown["predicted"].iloc[[0, 2, 3, 4]].is_monotonic_decreasing

    choose(page, {"Compare": "part", "cluster": "as profiled", "processors": "1"})
    page.get_by_role("checkbox", name="MPI_Wait", exact=True).check()
    assert values(page).loc["MPI_Wait", "predicted"] == 0


def test_a_large_design_gives_a_bounded_page_that_says_so(visit, report):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: 2 ** rng.integers(12, size=600) for name in "abcd"})
    table = table.assign(job=[f"j{n}" for n in rng.integers(60, size=600)], time=table["a"] / table["b"])
    page = visit(report(train(table, method="log")))
    text = page.locator("#explorer-data").text_content()
    assert (
        10_000
        < sum(len(line["at"]) for view in json.loads(text)["views"] for line in view["lines"])
        <= 20_000
    )
    assert len(text) < 2e6
    assert page.get_by_text(re.compile("holds only some")).is_visible()
    assert page.get_by_role("checkbox").count() == 60
