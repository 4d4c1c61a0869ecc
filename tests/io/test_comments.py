import pytest

from mlperf_predict import read_measurements

RECORDS = '{"n": 1, "time": 1.5},\n{"n": 2, "time": 2.5}'


@pytest.mark.parametrize("comment", ["# by hand", "// one\n\n// two", "/* one,\n two */"])
@pytest.mark.parametrize("layout", ["[\n%s\n]", '{\n"results": [%s]}', "%s"])
def test_comments_above_json_are_passed_over(tmp_path, comment, layout):
    (tmp_path / "runs.json").write_text(f"{comment}\n{layout % RECORDS}\n")
    assert read_measurements(tmp_path / "runs.json").to_dict("list") == {"n": [1, 2], "time": [1.5, 2.5]}
