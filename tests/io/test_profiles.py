"""Score-P's and Caliper's profiles, written here from their formats with known times."""

import gzip
import io
import json
import struct
import tarfile

import numpy as np
import pandas as pd
import pytest

from mlperf_predict.errors import UserError
from mlperf_predict.io.formats import profiles
from mlperf_predict.io.formats.profiles import folder_parameters
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.reading import load_measurements


def load(path, **settings):
    return load_measurements(ReadSettings(path, **settings))


def values(measurements, column="time", **at):
    rows = measurements.frame.loc[(measurements.frame[list(at)] == pd.Series(at)).all(axis="columns")]
    return dict(zip(rows["region"], rows[column], strict=True))


def write_cube(folder, ranks, threads=1, anchor=lambda text: text.encode()):
    """main takes 1 s of its own on the first thread, solve 2 s on every thread, and rank 0 logs for 6 s."""
    metrics = [("visits", "EXCLUSIVE", "UINT64", "occ"), ("time", "INCLUSIVE", "DOUBLE", "sec")]
    metrics += [("bytes_sent", "EXCLUSIVE", "UINT64", "bytes"), ("bytes_put", "EXCLUSIVE", "UINT64", "bytes")]
    text = '<?xml version="1.0"?><cube><metrics>'
    for number, (name, kind, dtype, unit) in enumerate(metrics):
        text += f'<metric id="{number}" type="{kind}"><uniq_name>{name}</uniq_name>'
        text += f"<dtype>{dtype}</dtype><uom>{unit}</uom></metric>"
    text += "</metrics><program>"
    for number, name in enumerate(["main", "solve", "log"]):
        text += f'<region id="{number}" begin="1" end="2"><name>{name}</name></region>'
    text += '<cnode id="0" calleeId="0"><cnode id="1" calleeId="1"/><cnode id="2" calleeId="2"/></cnode>'
    text += '</program><system><systemtreenode Id="0">'
    for rank in range(ranks):
        text += f'<locationgroup Id="{rank}"><type>process</type>'
        text += "".join(
            f'<location Id="{rank * threads + t}"><type>thread</type></location>' for t in range(threads)
        )
        text += "</locationgroup>"
    place = np.arange(ranks * threads)
    own = np.array([1.0 * (place % threads == 0), 2.0 + 0 * place, 6.0 * (place == 0)])
    data = [(own > 0).astype("<u8"), np.array([own.sum(axis=0), *own[1:]]), (own == 2).astype("<u8") * 64]
    members = {"anchor.xml": anchor(text + "</systemtreenode></system></cube>")}
    for number, array in enumerate(data):
        members[f"{number}.index"] = b"CUBEX.INDEX" + struct.pack("<ihbi3i", 1, 0, 1, 3, 0, 1, 2)
        members[f"{number}.data"] = b"CUBEX.DATA" + array.tobytes()
    folder.mkdir(parents=True)
    with tarfile.open(folder / "profile.cubex", "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return folder / "profile.cubex"


def write_cali(file, ranks, **metadata):
    """Every rank spends 1 s in main and 2 s in solve, and one of them 6 s in solve's log."""
    lines = [
        "node,id=12,attr=10,data=64,parent=3",
        "node,id=13,attr=8,data=attribute.unit,parent=12",
        "node,id=14,attr=13,data=sec,parent=5",
        "node,id=15,attr=10,data=65,parent=14",
        "node,id=16,attr=8,data=avg#inclusive#sum#time.duration,parent=15",
        "node,id=17,attr=8,data=sum#inclusive#sum#time.duration,parent=15",
        "node,id=18,attr=10,data=268,parent=3",
        "node,id=19,attr=8,data=region,parent=18",
        "node,id=20,attr=19,data=main",
        "node,id=21,attr=19,data=solve,parent=20",
        "node,id=22,attr=19,data=log,parent=21",
        f"ctx,ref=20,attr=16=17,data={3 + 6 / ranks}={3 * ranks + 6}",
        f"ctx,ref=21,attr=16=17,data={2 + 6 / ranks}={2 * ranks + 6}",
        "ctx,ref=22,attr=16=17,data=6=6",
        "node,id=23,attr=10,data=512,parent=3",
    ]
    metadata = {"mpi.world.size": ranks} | metadata
    for number, (name, value) in enumerate(metadata.items()):
        lines += [
            f"node,id={30 + number},attr=8,data={name},parent=23",
            f"node,id={60 + number},attr={30 + number},data={value}",
        ]
    lines.append("globals,ref=" + "=".join(str(60 + number) for number in range(len(metadata))))
    file.write_text("".join(f"__rec={line}\n" for line in lines))
    return file


def write_json_split(file, ranks):
    data = [
        [rank, seconds * 1e6, node] for rank in range(ranks) for node, seconds in [(0, 1), (1, 2), (None, 9)]
    ]
    document = {
        "data": [*data, [0, 6e6, 2]],
        "columns": ["mpi.rank", "sum#time.duration", "path"],
        "column_metadata": [{"is_value": True}, {"is_value": True}, {"is_value": False}],
        "nodes": [{"label": "main"}, {"label": "solve", "parent": 0}, {"label": "log", "parent": 1}],
    }
    file.write_text(json.dumps(document))
    return file


@pytest.mark.parametrize("threads", [1, 3])
def test_cube_gives_exclusive_means_over_the_ranks(tmp_path, threads):
    for ranks, size in [(2, 10), (4, 10), (4, 20)]:
        write_cube(tmp_path / f"app.p{ranks}.size{size}.r1", ranks, threads)
    (tmp_path / "app.p2.size10.r1" / "scorep.cfg").write_text("SCOREP_TOTAL_MEMORY=16M\n")
    read = load(tmp_path)
    assert (read.inputs, read.by) == (["p", "size", "region"], "region")
    assert values(read, p=4, size=20) == {"main": 1, "main->solve": 2, "main->log": 1.5}
    assert values(read, "inclusive_time", p=2)["main"] == 6
    assert values(read, "visits", p=4, size=20) == {"main": 1, "main->solve": threads, "main->log": 0.25}

    sent = load(tmp_path, target="bytes_sent")
    assert (sent.quantity.is_time, sent.quantity.unit) == (False, "B")
    assert values(sent, p=2) == {"main->solve": 64 * threads}
    assert any("must be positive" in row.reason for row in sent.skipped)


def test_cube_counts_the_ranks_where_no_folder_names_them(tmp_path):
    for name, ranks in [("scorep-20240101_1200_77", 2), ("scorep-20240101_1300_78", 6)]:
        write_cube(tmp_path / name, ranks, threads=2, anchor=lambda text: gzip.compress(text.encode()))
    assert values(load(tmp_path), p=6)["main->log"] == 1


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("mm.a1.1b1,5c2.r3", {"a": 1.1, "b": 1.5, "c": 2}),
        ("mm.x1y2", {"x": 1, "y": 2}),
        ("app2.p8.ranks_per_node4.r12", {"p": 8, "ranks_per_node": 4}),
        ("p64.n100.r1", {"p": 64, "n": 100}),
        ("p64", {"p": 64}),
        ("run7", {}),
        ("results", {}),
    ],
)
def test_parameters_from_folder_names(tmp_path, folder, expected):
    assert folder_parameters(tmp_path / folder / "profile.cubex") == expected


@pytest.mark.parametrize("write", [write_cali, write_json_split])
def test_caliper_divides_by_all_ranks(tmp_path, write):
    for ranks in (2, 12):
        write(tmp_path / f"{ranks}.profile", ranks)
    read = load(tmp_path)
    assert (read.inputs, read.by) == (["p", "region"], "region")
    assert values(read, p=12) == pytest.approx({"main": 1, "main->solve": 2, "main->solve->log": 0.5})
    assert values(load(tmp_path, target="inclusive_time"), p=2)["main"] == pytest.approx(6)


def test_only_metadata_that_tell_runs_apart_become_inputs(tmp_path):
    for run, (ranks, size) in enumerate([(2, 10), (2, 20), (4, 10), (4, 20)] * 2):
        metadata = {
            "numhosts": ranks // 2,
            "size": size,
            "cluster": "a",
            "launchdate": run,
            "residual": run / 7,
        }
        write_cali(tmp_path / f"{run}.cali", ranks, **metadata)
    read = load(tmp_path)
    assert read.inputs == ["p", "size", "region"]
    assert read.left_out["numhosts"].startswith("follows from p")
    assert load(tmp_path, inputs=["numhosts", "region"]).inputs == ["numhosts", "region"]


@pytest.mark.parametrize("kept", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("write", [write_cube, write_cali, write_json_split])
def test_a_profile_that_is_cut_short_is_refused(tmp_path, write, kept):
    file = write(tmp_path / "run", 4)
    content = file.read_bytes().rstrip(b"\0")
    file.write_bytes(content[: int(kept * len(content))])
    with pytest.raises(UserError, match=r"not valid (CUBE|Caliper)"):
        load(file)


def test_files_that_would_never_finish_are_refused(tmp_path, monkeypatch):
    file = write_cali(tmp_path / "loop.cali", 2)
    file.write_text(file.read_text().replace("data=solve,parent=20", "data=solve,parent=21"))
    with pytest.raises(UserError, match="its own parent"):
        load(file)
    monkeypatch.setattr(profiles, "MAX_BYTES", 100_000)
    with pytest.raises(UserError, match="exceeds the limit"):
        load(
            write_cube(tmp_path / "big", 2, anchor=lambda text: gzip.compress(text.encode() + b" " * 200_000))
        )


def test_extrap_files_give_regions_and_other_metrics(tmp_path):
    block = "REGION {}\nMETRIC time\nDATA 1\nDATA 2\nMETRIC visits\nDATA 30\nDATA 40\n"
    (tmp_path / "a.txt").write_text("PARAMETER p\nPOINTS 2 4\n" + block.format("a") + block.format("b"))
    assert load(tmp_path).by == "region"
    for settings in ({"target": "visits"}, {"where": {"metric": "visits"}}):
        visits = load(tmp_path, **settings)
        assert (values(visits, p=4), visits.quantity.is_time) == ({"a": 40, "b": 40}, False)


@pytest.mark.parametrize("series", ["cube", "json", "opal_cali", "strong_cali", "weak_cali"])
def test_published_profiles_give_their_reference_times(shared, series):
    read = load(shared / "profiles" / "raw" / f"lulesh_{series}")
    reference = pd.read_csv(shared / "profiles" / "tables" / f"lulesh_{series}.csv").drop(
        columns="repetition"
    )
    assert [*read.inputs, "time"] == list(reference)
    ours, theirs = (each[list(reference)].sort_values(list(reference)) for each in (read.frame, reference))
    assert list(ours["region"]) == list(theirs["region"])
    assert ours["time"].to_numpy() == pytest.approx(theirs["time"].to_numpy(), rel=1e-7)
