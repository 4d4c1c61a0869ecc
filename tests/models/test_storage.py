import json
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

from mlperf_predict import Predictor, UserError
from mlperf_predict.models import storage

# Files as released versions wrote them, each with its answers beside it. add.py there makes new ones.
FIXTURES = Path(__file__).parents[1] / "fixtures" / "models"


@pytest.fixture
def model():
    return Predictor("log").fit({"größe, n=": [1, 2, 4, 8]}, [8, 4.1, 2, 1.1])


@pytest.fixture
def saved(model, tmp_path):
    path = tmp_path / "new folder, é=1" / "model.safetensors"
    model.save(str(path))
    return path


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.safetensors")), ids=lambda path: path.stem)
def test_models_saved_earlier_still_give_their_answers(path):
    stored = json.loads(path.with_suffix(".json").read_text())
    model = Predictor.load(path)
    low, high = model.predict_interval(stored["points"])
    # Format 2 ensembles use float32. Format 1 took roots of rounding errors at measured rows.
    rtol = 1e-5 if path.stem.startswith("v2-ensemble") else 1e-6 if "several-cells" in path.stem else 1e-9
    np.testing.assert_allclose(model.predict(stored["points"]), stored["predicted"], rtol)
    np.testing.assert_allclose([low, high], [stored["low"], stored["high"]], rtol)
    for level, bounds in stored.get("levels", {}).items():
        np.testing.assert_allclose(model.predict_interval(stored["points"], float(level)), bounds, rtol)


def test_the_file_is_plain_safetensors_with_a_version(saved):
    with safe_open(saved, "numpy") as file:
        assert json.loads(file.metadata()["mlperf_predict"])["format_version"] == 2


def test_a_loaded_model_saves_the_same_bytes(saved, tmp_path):
    for path in (saved, FIXTURES / "v1-ensemble.safetensors"):
        Predictor.load(path).save(tmp_path / "again")
        assert (tmp_path / "again").read_bytes() == path.read_bytes()


def test_arrays_of_any_layout_come_back_as_they_were(tmp_path):
    arrays = [np.arange(6.0).reshape(2, 3).T, np.array(2.5), np.empty((0, 3)), np.array([True, False])]
    storage.write_state(tmp_path / "state", {"arrays": arrays, "count": np.int64(3)})
    state = storage.read_state(tmp_path / "state")
    assert state["count"] == 3
    for before, after in zip(arrays, state["arrays"], strict=True):
        np.testing.assert_array_equal(after, before, strict=True)


def test_settings_changed_after_the_fit_are_not_saved_as_its_own(model, saved):
    model.set_params(method="linear").save(saved)
    assert Predictor.load(saved).method == "log"


def test_a_model_trained_on_a_gpu_loads_on_the_cpu(saved):
    state = storage.read_state(saved)
    state["settings"]["device"] = "cuda"
    storage.write_state(saved, state)
    assert Predictor.load(saved).device == "cpu"


def test_any_truncation_or_changed_byte_is_noticed(saved):
    content = saved.read_bytes()
    for place in range(0, len(content), 11):
        flipped = content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]
        for damaged in (content[:place], flipped):
            saved.write_bytes(damaged)
            with pytest.raises(UserError, match="damaged"):
                Predictor.load(saved)


def test_other_files_are_refused(tmp_path):
    save_file({"weights": np.ones(3)}, tmp_path / "foreign")
    for name, message in [("foreign", "not a model"), ("absent", "No such file"), (".", "directory")]:
        with pytest.raises(UserError, match=message):
            Predictor.load(tmp_path / name)


def test_a_newer_format_is_refused(model, saved, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", 3)
        model.save(saved)
    with pytest.raises(UserError, match=r"newer.*Upgrade"):
        Predictor.load(saved)


def test_a_full_disk_leaves_the_old_file(saved, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(UserError, match="No space"):
        Predictor("linear").fit([1, 2, 3], [1, 2, 3]).save(saved)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]
