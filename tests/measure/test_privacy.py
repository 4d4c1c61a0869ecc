"""Nothing private reaches the files that people hand on."""

import json
import shutil
from pathlib import Path

import pandas as pd

from mlperf_predict.cli.main import main

RELEASED = Path(__file__).parent / "collected-0.1.0"
SECRET = "hunter2"


def leaks(folder, *texts):
    files = [path for path in folder.rglob("*") if path.is_file()] if folder.is_dir() else [folder]
    assert files
    return [(path.name, text) for path in files for text in texts if text.encode() in path.read_bytes()]


def test_no_value_of_a_study_or_a_launcher_is_recorded_but_a_change_is_noticed(bench, cluster):
    keys = {
        "space": {"n": [1]},
        "environment": {"TOKEN": SECRET},
        "before": f"true {SECRET}",
        "after": f"true {bench.folder.parent}",
        "probes": {"speed": {"command": ["echo", f'{{"speed": 1, "key": "{SECRET}"}}']}},
        "repetitions": 1,
    }
    bench.study(**keys)
    settings = [
        *cluster.launcher,
        f"command=true --key {SECRET}",
        f"launcher.setup=['export KEY={SECRET}']",
        "launcher.sbatch.nodelist=n3",
    ]
    assert bench.collect(*settings).status == 0
    record = bench.folder / "runs.csv.meta.json"
    assert not leaks(record, SECRET, "n3", str(bench.folder.parent))
    assert "TOKEN" in record.read_text()

    assert bench.collect(*settings).status == 0
    bench.study(**keys | {"environment": {"TOKEN": "other"}})
    assert "environment.TOKEN was different" in bench.collect(*settings).err


def test_the_log_of_failures_holds_no_word_of_a_command_and_no_variable(bench):
    keys = {"environment": {"TOKEN": SECRET}, "after": "false swordfish", "fresh_folder": True}
    script = '[ $1 = 1 ] || { echo "bad key $TOKEN" >&2; exit 2; }'
    bench.study(script, command="./prog {n} --key swordfish", space={"n": [1, 2]}, repetitions=1, **keys)
    bench.collect()
    assert "bad key $TOKEN" in bench.failures()
    assert "`false`: exit status 1" in bench.failures()
    for name in ("runs.csv.failures.log", "runs.csv.meta.json"):
        assert not leaks(bench.folder / name, SECRET, "swordfish", str(bench.folder.parent))


def test_a_run_and_its_report_name_no_folder_and_no_node(cli, solver, tmp_path):
    home = tmp_path / "alice smith"
    home.mkdir()
    solver = solver.query("solver == 'cg' and size == 100")[["processors", "time"]].reset_index(drop=True)
    solver = solver.assign(node_list=[f"secretnode{row % 7}" for row in solver.index])
    solver["time"] = solver["time"].where(solver.index > 0, "broken")
    solver[:9].to_csv(home / "a.csv", index=False)
    solver[9:].to_csv(home / "b.csv", index=False)
    (home / "notes.txt").write_text("no table")
    assert (
        cli(
            "train", f"data.path='{home}'", "method=log", "data.exclude=[node_list]", f"out='{home / 'run'}'"
        ).status
        == 0
    )
    assert cli("evaluate", f"run='{home / 'run'}'").status == 0
    assert not leaks(home / "run", str(tmp_path), "secretnode")
    assert all("secretnode" not in pd.read_parquet(file).to_csv() for file in home.glob("run/*.parquet"))


def test_an_older_record_resumes_and_loses_its_values(bench):
    shutil.copytree(RELEASED, bench.folder, dirs_exist_ok=True)
    study, record = bench.folder / "study.yaml", bench.folder / "runs.csv.meta.json"
    study.write_text(f"{study.read_text()}environment: {{TOKEN: {SECRET}}}\n")
    older = json.loads(record.read_text())
    older["study"]["environment"] = {"TOKEN": SECRET}
    older["command"] += f" 'command=./solve --key {SECRET}'"
    record.write_text(json.dumps(older))

    assert main(["train", "data.path=runs.csv", "method=log", "out=run"]) == 0
    assert not leaks(bench.folder / "run", SECRET)

    shutil.rmtree("run")
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "run-v2", "run")
    saved = json.loads(Path("run/run.json").read_text())
    saved["measurements"]["provenance"] |= {key: older[key] for key in ("study", "command")}
    saved["measurements"]["provenance"]["machine"]["launcher.setup"] = [f"export KEY={SECRET}"]
    Path("run/run.json").write_text(json.dumps(saved))
    assert main(["evaluate", "run=run"]) == 0
    assert not leaks(Path("run/report.html"), SECRET)

    assert bench.collect().status == 0
    assert len(bench.lines("calls")) == 2
    assert not leaks(record, SECRET, "solve.sh")
