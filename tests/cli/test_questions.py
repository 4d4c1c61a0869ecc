"""`explain` and `suggest` on tables whose true law is known."""

import sys

import numpy as np
import pytest


def test_explain_gives_shares_exponents_and_the_law(cli, halves):
    found = cli("explain", "run=comp").table.set_index(["finding", "about"])["value"]
    assert found["law", "text"] == "t = a size^2 / processors"
    assert found["exponent"].astype(float).to_dict() == pytest.approx({"processors": -1, "size": 2}, abs=0.01)
    variances = np.array([35 / 12, 4 * 15 / 12, 1 / 4])  # of log2(time), along each input
    shares = found["share_percent"][["processors", "size", "solver"]].astype(float)
    assert shares.to_numpy() == pytest.approx(100 * variances / variances.sum(), abs=2)
    assert float(found["error_percent", "law"]) < 1


def test_a_terminal_gets_the_law_in_full(cli, halves, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "def run_time(processors, size, solver):" in cli("explain", "run=comp").stdout


def test_explain_says_when_no_short_law_fits(cli, trained):
    run = trained(lambda table: np.exp(2 * np.sin(table.n)), n=range(1, 60))
    result = cli("explain", run)
    assert "No short law fits" in result.stderr
    assert "t = " not in result.stdout


def test_suggestions_are_new_affordable_and_costed_with_their_repetitions(cli, halves):
    found = cli("suggest", halves, "space.size=300,600,800", "budget=400").table
    assert set(found["size"]) <= {300, 600}
    assert not found.duplicated(["processors", "size", "solver"]).any()
    slowness = found["solver"].map({"cg": 1, "gmres": 2})
    time = (
        1e-4 * slowness * found["size"] ** 2 / found["processors"]
        + 1e-3 * found["size"] * found["processors"] ** 0.5
    )
    assert found["core_seconds"].to_numpy() == pytest.approx(3 * found["processors"] * time, rel=0.02)
    assert 300 < found["core_seconds"].sum() <= 400


def test_suggestions_go_toward_the_region(cli, halves):
    found = cli("suggest", halves, "region.processors=256", "region.solver=cg", "count=2", "budget=1e6").table
    assert found[["processors", "solver"]].to_numpy().tolist() == [[256, "cg"]] * 2


def test_a_full_grid_is_refined_between_its_values(cli, halves):
    result = cli("suggest", halves)
    assert "between its values" in result.stderr
    assert result.table["size"].between(100, 800).all()


def test_a_mistake_is_named_with_its_remedy(cli, halves):
    mistakes = {
        "suggest budget=1e-9": "raise budget",
        "suggest count=0": "above 0",
        "suggest space.size=100 space.processors=1": "No unmeasured point",
    }
    for words, remedy in mistakes.items():
        assert remedy in cli(*words.split(), halves).error, words
