"""The fixtures notice each part of a format 1 prediction. test_storage.py checks that they are matched."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from mlperf_predict.models.format1 import calibration, kriging, saved_method, weighted_networks
from mlperf_predict.models.model import Model

FIXTURES = Path(__file__).parents[1] / "fixtures" / "models"
POWERS_OF_TWO = weighted_networks._powers_of_two


def change(name):
    """The largest, in ln(time), from what the release answered."""
    stored = json.loads((FIXTURES / f"v1-{name}.json").read_text())
    found = Model.load(FIXTURES / f"v1-{name}.safetensors").predict_with_interval(stored["points"])
    return np.abs(np.log(found) - np.log([stored[key] for key in ("predicted", "low", "high")])).max()


@pytest.mark.parametrize(
    ("fixture", "owner", "name", "value"),
    [
        ("ensemble-late-step", weighted_networks, "_STRETCH", 0.36),
        ("ensemble-late-step", weighted_networks, "_ceiling", lambda *_: np.inf),
        ("ensemble-late-step", weighted_networks, "_powers_of_two", lambda *given: 0 * POWERS_OF_TWO(*given)),
        ("ensemble-late-step", weighted_networks, "_TRIM", 0.29),
        ("ensemble-short-curve", weighted_networks, "_LEAN", 0.36),
        ("ensemble-several-cells", kriging.Kriging, "_by_cell", lambda _, x: [(0, np.arange(x.shape[1]))]),
        ("ensemble-short-curve", calibration, "_TAIL_FREEDOM", 2),
        ("linear-steep-law", saved_method, "_FLOOR", 0.02),
        ("log", saved_method, "_DISTANCE", {"growth_in_gaps": 2.1, "growth_outside": 8.0}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_change_to_any_part_changes_a_fixture(monkeypatch, fixture, owner, name, value):
    assert change(fixture) < 1e-6
    monkeypatch.setattr(owner, name, value)
    assert change(fixture) > 1e-4


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("v1-*.safetensors")), ids=lambda path: path.stem)
def test_it_saves_the_same_file_again(path, tmp_path):
    Model.load(path).save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


def test_many_points_are_answered_as_few_are():
    model = Model.load(FIXTURES / "v1-ensemble-late-step.safetensors")
    points = {"ranks": np.tile([3.3, 40, 40], 2000), "size": np.tile([55, 900, 2], 2000), "link": "ib"}
    first = {"ranks": points["ranks"][:3], "size": points["size"][:3], "link": "ib"}
    assert model.predict(points) == pytest.approx(np.tile(model.predict(first), 2000), rel=1e-9)


def test_every_saved_model_answers_without_the_libraries_of_training():
    script = (
        "import json, pathlib, sys; from mlperf_predict.models.model import Model\n"
        "for path in pathlib.Path(sys.argv[1]).glob('*.safetensors'):\n"
        "    model, points = Model.load(path), json.loads(path.with_suffix('.json').read_text())['points']\n"
        "    model.predict_with_interval(points), model.extrapolated(points), model.coefficients()\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script, FIXTURES], text=True).split()
    assert "mlperf_predict.models.published.mlp" in loaded
    heavy = {
        "torch",
        "sklearn",
        "matplotlib",
        "scipy.optimize",
        "scipy.spatial",
        "scipy.stats",
        "scipy.sparse",
    }
    assert not heavy.intersection(loaded)
