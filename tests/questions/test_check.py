"""`check` on planted changes, and its recipe for CI."""

import json
import os
import re
import shlex
import subprocess
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mlperf_predict import UserError, train

GRID = pd.DataFrame(product([1, 2, 4, 8], [100, 200, 400], ["cg", "1.10"]), columns=["p", "size", "solver"])
SUITE = {"io": 7.0, "fft": 1.5, "halo": 2.5, "init": 0.9}


def measure(points, seed, factor=1, target="time"):
    noise = np.random.default_rng(seed).lognormal(0, 0.02, len(points))
    law = points["size"] / points["p"] ** 0.8 * np.where(points["solver"] == "cg", 1, 2)
    return points.assign(**{target: law * noise * factor}).reset_index(drop=True)


def commits(first, count=1, everything=1, shared_noise=0.01, **factors):
    rows = []
    for number in range(first, first + count):
        rng = np.random.default_rng(number)
        day = everything * rng.lognormal(0, shared_noise)
        for name, time in SUITE.items():
            rows.append((f"c{number}x", name, time * day * factors.get(name, 1) * rng.lognormal(0, 0.01)))
    return pd.DataFrame(rows, columns=["commit", "benchmark", "time"])


def fit(*tables, **settings):
    return train(pd.concat(tables, ignore_index=True), method="log", split={"test": 1}, **settings)


def fails(run, new, **settings):
    return run.check(new, **settings).attrs["regression"]


def verdicts(found, by="benchmark"):
    return found.dropna(subset=by).set_index(by)["verdict"].to_dict()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("check") / "run"


@pytest.fixture(scope="module")
def baseline(folder):
    return fit(measure(pd.concat([GRID] * 3), 0), out=folder)


@pytest.fixture(scope="module")
def history():
    return fit(commits(0, 30))


@pytest.mark.parametrize("points", [GRID, GRID.assign(p=GRID["p"] + 0.5)])
def test_a_single_baseline_allows_for_a_slow_day(baseline, points):
    assert baseline.check(measure(points, 1, 1.12))["verdict"][0] == "measure again"
    assert fails(baseline, measure(points, 1, 1.12), commit_noise=0.005)
    assert [fails(baseline, measure(points, 1, factor)) for factor in (1, 1.3)] == [False, True]


def test_the_change_is_placed_and_sized(baseline):
    thrice = pd.concat([GRID] * 3)
    found = baseline.check(measure(thrice, 1, np.where(thrice.index == 7, 1.5, 1)))
    slower = found[found["verdict"] == "slower"]
    assert slower[["p", "size", "solver"]].to_numpy().tolist() == [GRID.iloc[7].tolist()]
    assert 25 < slower["low_percent"].item() < 50 < slower["high_percent"].item() < 80
    found = baseline.check(measure(GRID, 1, 0.7))
    assert (set(found["verdict"]), found.attrs["regression"]) == ({"faster"}, False)


def test_a_history_shows_its_own_noise_between_commits(history):
    assert [fails(history, commits(30, everything=factor)) for factor in (1, 1.1)] == [False, True]
    noisy = fit(commits(0, 30, shared_noise=0.15))
    assert not fails(noisy, commits(30, everything=1.25))
    assert verdicts(noisy.check(commits(30, fft=1.25)))["fft"] == "slower"  # as the others did not share it


@pytest.mark.parametrize("since", [2, 12])
def test_new_runs_are_judged_against_the_level_after_a_speed_up(since):
    run = fit(commits(0, 28), commits(28, since, fft=0.5))
    found = run.check(commits(40, fft=0.65)).query("verdict == 'slower'")
    assert found["benchmark"].tolist() == ["fft"]
    assert found["change_percent"].item() == pytest.approx(30, abs=5)


@pytest.mark.parametrize("since", [1, 2, 3])
def test_a_slow_down_that_was_merged_is_accepted(since):
    run = fit(commits(0, 28), commits(28, since, io=1.5))
    assert [fails(run, commits(40, io=factor)) for factor in (1.5, 2.5)] == [False, True]


def test_a_straggler_passes_where_the_history_had_them_too():
    old = commits(0, 30)
    run = fit(old.assign(time=old["time"] * np.where(old.index % 37 == 9, 1.6, 1)))
    assert verdicts(run.check(commits(30, io=1.7)))["io"] == "measure again"
    assert fails(run, pd.concat([commits(seed, io=1.7).assign(commit="new") for seed in range(30, 33)]))
    assert fails(run, commits(30, io=8))


def test_a_slow_down_far_beyond_noisy_old_runs_fails():
    thrice = pd.concat([GRID] * 3)
    run = fit(measure(thrice, 0, np.random.default_rng(5).lognormal(0, 0.3, len(thrice))))
    assert fails(run, measure(GRID, 1, np.where(GRID.index == 7, 10, 1)))


@pytest.mark.parametrize(("status", "time"), [("failed", np.nan), ("timeout", np.nan), ("timeout", 0.1)])
def test_a_run_without_a_result_fails(history, status, time):
    new = commits(30).assign(status="ok")
    new.loc[1, ["status", "time"]] = status, time
    found = history.check(new, markdown=True)
    assert found.attrs["regression"]
    assert re.search("(Failed|Timed out): `fft`", found.attrs["markdown"])
    assert not fails(history, new, mute=["f*"])
    assert fails(history, new.assign(status=status, time=time))


def test_what_was_not_judged_is_named(history):
    found = history.check(commits(30).replace({"io": "disk"}), mute=["halo"], markdown=True)
    assert found.attrs["regression"]
    for words in "Missing: `io`", "Not judged: `disk`", "Muted: `halo`":
        assert words in found.attrs["markdown"]
        assert words.replace("`", "") in found.attrs["title"]
    assert not fails(fit(commits(0, 10), commits(10)[1:]), commits(11)[1:])  # the latest commit lacked it too


def test_a_repetition_without_a_time_is_counted_in_the_comment(history):
    new = pd.concat([commits(30), commits(30)[:1].assign(time=np.nan)])
    assert "were not judged: 1." in history.check(new, markdown=True).attrs["markdown"]


def test_a_missing_size_fails_but_another_node_count_or_runner_does_not():
    def suite(first, count, runner):
        grid = pd.DataFrame(product([1, 2], [10, 20]), columns=["nodes", "size"])
        return commits(first, count).merge(grid, how="cross").assign(runner=runner)

    run, new = fit(suite(0, 4, "a"), suite(4, 4, "b")), suite(8, 1, "a")
    assert [fails(run, new.query(kept)) for kept in ("nodes == 1", "size == 10")] == [False, True]


def test_a_benchmark_has_its_own_threshold(history):
    new = commits(30, io=1.3)
    assert [fails(history, new, thresholds={name: 0.4}) for name in ("io", "fft")] == [False, True]
    assert not fails(history, new, threshold=0.4)
    assert not fails(history, new, **{"thresholds.i[o.]": 0.4})  # a name may have a dot
    with pytest.raises(UserError, match=r"give 0\.05"):
        history.check(new, threshold=5)


def test_only_the_latest_of_several_new_commits_is_judged(history):
    assert fails(history, pd.concat([commits(25, 8), commits(33, everything=1.3)]))


def test_the_time_stamps_of_one_session_are_no_history():
    stamps = pd.date_range("2026-03-01 09:00", periods=40, freq="min").astype(str)
    old = commits(0, 10).drop(columns="commit").assign(timestamp=stamps)
    assert fit(old).check(commits(10, everything=1.12))["verdict"][0] == "measure again"


def test_one_benchmark_is_read_with_the_runs_own_unit():
    hours = pd.DataFrame({"size": 100, "time": np.random.default_rng(0).lognormal(1, 0.01, 10)})
    found = fit(hours, unit="h").check(hours[:3].assign(time=hours["time"] * 3))
    assert found.attrs["regression"]
    assert found["change_percent"].item() == pytest.approx(200, abs=8)


def test_the_models_misfit_is_no_change():
    bent = np.where(GRID["p"] == 8, 2.5, 1)  # which no power law follows
    run = fit(measure(GRID, 0, bent))
    assert [fails(run, measure(GRID, 1, bent * factor)) for factor in (1, 1.3)] == [False, True]


def test_one_tick_of_a_coarse_clock_is_no_regression():
    old = pd.concat([GRID] * 3).assign(time=lambda table: table["size"] // 100)
    run = fit(old)
    assert [fails(run, old[:2].assign(time=time)) for time in (2, 5)] == [False, True]


def test_a_lower_rate_is_slower():
    run = fit(measure(GRID, 0, target="score"), target="score", unit="GFLOP/s")
    assert [run.check(measure(GRID, 1, f, "score"))["verdict"][0] for f in (0.5, 2)] == ["slower", "faster"]
    with pytest.raises(UserError, match="score"):
        run.check(measure(GRID, 1))


def test_a_region_is_named_and_stays_text_in_markdown():
    names = ["main", "main->`solve`|<b>@team</b>", "main->io", "main->inlined"]

    def profile(seed, slow=None):
        rows = pd.concat([measure(GRID[::2], seed + n).assign(region=name) for n, name in enumerate(names)])
        return rows.assign(time=rows["time"] * np.where(rows["region"] == slow, 1.3, 1)).drop(
            columns="solver"
        )

    run = fit(profile(0), by="region")
    found = run.check(profile(10, names[1]), markdown=True)
    assert set(found.query("verdict == 'slower'")["region"].dropna()) == {names[1]}
    assert set(found["region"].dropna()) == set(names)
    assert "| `` main->`solve`\\|<b>@team</b> `` |" in found.attrs["markdown"]
    assert not fails(run, profile(10).query("region != 'main->inlined'"))


def test_the_command_exits_with_3_on_a_regression(baseline, folder, cli):
    """Only one solver is in the file, where it looks like a number, and the times are in another unit."""
    for factor, status in (1, 0), (1.5, 3):
        measure(GRID[1::2], 1, 1000 * factor, "Elapsed (ms)").to_csv("today.csv", index=False)
        result = cli("check", f"run={folder}", "data.path=today.csv", "markdown=true", "mute=[cg]")
        assert result.status == status
        assert result.stdout.startswith("**Regression" if status else "**No regression")


def test_a_changed_cpu_is_named(cli):
    for file, cpu in ("old.json", "Alpha 1"), ("new.json", "Beta 2"):
        stats = {name: {"median": t, "mean": t, "data": [t, 1.01 * t, 0.99 * t]} for name, t in SUITE.items()}
        tests = [{"name": name, "fullname": name, "params": None, "stats": stats[name]} for name in SUITE]
        Path(file).write_text(json.dumps({"machine_info": {"cpu": {"brand_raw": cpu}}, "benchmarks": tests}))
    cli("train", "data.path=old.json", "method=log")
    assert "from `Alpha 1` to `Beta 2`" in cli("check", "data.path=new.json", "markdown=true").stdout


def test_the_recipe_for_ci_runs_over_a_series_of_commits(cli, tmp_path, monkeypatch):
    """The script runs as written. Its calls of mlperf-predict are recorded, and then made in this process."""
    page = (Path(__file__).resolve().parents[2] / "docs" / "check.md").read_text()
    _, start, gate = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    who = {
        f"GIT_{role}_{key}": "a@example.org" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")
    }

    def shell(script, folder):
        environment = os.environ | who | {"GIT_CONFIG_GLOBAL": os.devnull}
        subprocess.run(["bash", "-ec", script], cwd=tmp_path / folder, env=environment, check=True)

    def job(event, times):
        name = f"job{len(list(tmp_path.iterdir()))}"
        shell(f"git clone -q -b main origin {name}", ".")
        monkeypatch.chdir(tmp_path / name)
        Path("benchmarks.sh").write_text(f"echo '{times.drop(columns='commit').to_csv(index=False)}'")
        shell("git commit -qam Change" + "; git push -q" * (event == "push"), name)
        shell(f'mlperf-predict() {{ echo "$@" >> calls; }}; touch calls; set -- {event}\n{gate}', name)
        return [cli(*shlex.split(line)).status for line in Path("calls").read_text().splitlines()]

    shell("git init -q --bare origin; git clone -q origin first", ".")
    # Six commits come first, so that the builds' numbers go from one digit to two.
    shell(
        "touch benchmarks.sh; git add .; for n in {1..6}; do git commit --allow-empty -qm $n; done", "first"
    )
    shell(f"git push -q origin HEAD:main; {start}", "first")
    job("push", commits(0))
    assert job("pull_request", commits(20)) == [0, 0]
    for number in range(1, 3):
        job("push", commits(number))
    assert job("pull_request", commits(21)[1:]) == job("pull_request", commits(22, fft=2)) == [0, 3]
    job("push", commits(22, fft=2))
    assert job("pull_request", commits(23, fft=2)) == [0, 0]
