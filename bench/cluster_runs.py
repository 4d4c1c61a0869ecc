"""Measure the tables in bench/clusters/, which bench/cluster.py scores. Whatever is there already is kept.

    python bench/cluster_runs.py profiles probes lammps gromacs monte_carlo hpcc delay patterns simgrid

A profile is taken in shared memory. The other runs are on emulated links, and no model learns from them.
"""

import os
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pandas as pd
import yaml

from mlperf_predict.cli.main import main as command
from mlperf_predict.measure.cluster import Cluster
from mlperf_predict.measure.launchers import emulated
from mlperf_predict.measure.launchers.simgrid import platform
from mlperf_predict.resources import WORKLOADS

TABLES = Path(__file__).resolve().with_name("clusters")
STUDIES = {
    "lammps": WORKLOADS / "lammps" / "profile.yaml",
    "gromacs": WORKLOADS / "gromacs" / "profile.yaml",
    "monte_carlo": WORKLOADS / "monte_carlo_profile.yaml",
    "hpcc": WORKLOADS / "hpcc" / "profile.yaml",
}
COMPILERS = {"open_mpi": "mpicc.openmpi", "mpich": str(Path(sys.executable).with_name("mpicc"))}
LAYOUTS = [(2, 1), (3, 1), (4, 1), (2, 2)]  # nodes, and ranks per node
RATES = [50, 150, 500]
# One size among those profiled, and one beyond them.
SIZES = {
    "lammps": [{"cells": 10}, {"cells": 18}],
    "gromacs": [{"box": 4}, {"box": 6}],
    "monte_carlo": [{"trials": 2000, "strikes": 8000}, {"trials": 6000, "strikes": 32000}],
}
DELAYS = [1, 4]  # milliseconds each way, between two nodes with links of 150 Mbit/s
SIMULATED = Cluster(
    clock_mhz=2000, link_mbit=1000, two_way_share=1, latency_us=20, local_mbit=4e4, local_latency_us=0.5
)


def points_of(program: str) -> pd.DataFrame:
    if program == "hpcc":  # it sends a gigabyte at any size, so slow links take minutes
        rows = [(2, 1, 500, 1100), (3, 1, 500, 1100), (2, 2, 500, 1100), (2, 1, 150, 560)]
        return pd.DataFrame(rows, columns=["nodes", "ppn", "link_mbit", "n"])
    grid = product(LAYOUTS, RATES, SIZES[program])
    return pd.DataFrame(
        {"nodes": nodes, "ppn": ppn, "link_mbit": rate} | size for (nodes, ppn), rate, size in grid
    )


def cluster_file(program: str, nodes: int, ppn: int, rate: int) -> Path:
    """The probe is built with the program's own MPI."""
    return TABLES / f"{'mpich' if program == 'monte_carlo' else 'open_mpi'}-{nodes}x{ppn}-{rate}.yaml"


def probe(file: Path, nodes: int, ppn: int, rate: int) -> None:
    if not file.exists():
        os.environ["MPICC"] = COMPILERS[file.name.partition("-")[0]]
        layout = [f"nodes={nodes}", f"cores_per_node={ppn}", f"launcher.link_mbit={rate}"]
        command(["probe", "launcher=emulated", *layout, "seconds=2", f"out={file}"])
        del os.environ["MPICC"]


def run_on_links(program: str, points: pd.DataFrame, table: Path) -> None:
    study = yaml.safe_load(STUDIES[program].read_text())
    study["space"] = {name: values.unique().tolist() for name, values in points.items()}
    study |= {"derived": {"processors": "nodes * ppn"}, "repetitions": 1}
    with TemporaryDirectory() as name:
        folder = Path(shutil.copytree(STUDIES[program].parent, Path(name, "study")))
        (folder / "links.yaml").write_text(yaml.safe_dump(study))
        points.to_csv(folder / "points.csv", index=False)
        files = [f"study={folder}/links.yaml", f"points={folder}/points.csv", f"out={table}"]
        command(["collect", "launcher=emulated", *files])


def run_with_delay(milliseconds: int) -> None:
    """The second node's packets pass through VDE's wirefilter, for kernels that lack netem."""
    detour = [
        "ip link add name detour up type bridge",
        "ip link set port1 master detour",
        "ip tuntap add name near mode tap; ip link set near master detour up",
        "ip tuntap add name far mode tap; ip link set far master switch up",
        "vde_switch --daemon --hub --tap near --sock /dev/shm/vde </dev/null >/dev/null 2>&1",
        f"(sleep infinity | wirefilter -v /dev/shm/vde:tap://far -d {milliseconds} >/dev/null 2>&1 &) 2>&-",
        "sleep 0.3",
    ]
    switched = emulated._switched
    with patch.object(emulated, "_switched", lambda nodes, rate: [*switched(nodes, rate), *detour]):
        probe(TABLES / f"open_mpi-delay-{milliseconds}.yaml", 2, 1, 150)
        for program in ("lammps", "gromacs"):
            points = pd.DataFrame(SIZES[program]).assign(nodes=2, ppn=1, link_mbit=150)
            run_on_links(program, points, TABLES / f"{program}-delay-{milliseconds}.csv")


def profile_patterns(folder: Path) -> None:
    subprocess.run(["mpicc.openmpi", "-O2", TABLES / "patterns.c", "-o", "patterns"], cwd=folder, check=True)
    for pattern in ("halo", "transpose"):
        space = {"processors": [1, 2, 4, 8, 16, 32], "n": [48, 64, 96]}
        study = {"command": f"./patterns {pattern} {{n}}", "space": space, "profile": "mpi", "warmup": 0}
        (folder / "study.yaml").write_text(yaml.safe_dump(study | {"environment": {"OMPI_MCA_pml": "ob1"}}))
        command(["collect", f"study={folder}/study.yaml", "repetitions=1", f"out={TABLES / pattern}.csv"])


def simulate_patterns(folder: Path) -> None:
    subprocess.run(["smpicc", "-O2", TABLES / "patterns.c", "-o", "simulated"], cwd=folder, check=True)
    options = (
        "network/model:CM02 network/crosstraffic:0 smpi/simulate-computation:no smpi/coll-selector:mpich"
    )
    loopback = 'loopback_bw="5GBps" loopback_lat="0.5us" sharing_policy='
    rows = []
    for pattern, ranks, ppn in product(("halo", "transpose"), (64, 128), (1, 8, 32)):
        (folder / "nodes.xml").write_text(
            platform(SIMULATED, ranks // ppn, 1000).replace("sharing_policy=", loopback)
        )
        (folder / "hosts").write_text("".join(f"host{rank // ppn}\n" for rank in range(ranks)))
        start = f"smpirun -np {ranks} -platform nodes.xml -hostfile hosts".split()
        words = [*start, *(f"--cfg={option}" for option in options.split()), "./simulated", pattern, "192"]
        seconds = float(subprocess.run(words, cwd=folder, check=True, capture_output=True).stdout)
        rows.append({"pattern": pattern, "processors": ranks, "ppn": ppn, "n": 192, "time": seconds})
        pd.DataFrame(rows).to_csv(TABLES / "simulated.csv", index=False)


def main() -> None:
    for step in sys.argv[1:]:
        if step == "profiles":
            for program, study in STUDIES.items():
                command(["collect", f"study={study}", f"out={TABLES / program}.csv"])
        elif step == "probes":
            for program, (nodes, ppn), rate in product(("lammps", "monte_carlo"), LAYOUTS, RATES):
                probe(cluster_file(program, nodes, ppn, rate), nodes, ppn, rate)
        elif step == "delay":
            for milliseconds in DELAYS:
                run_with_delay(milliseconds)
        elif step in ("patterns", "simgrid"):
            with TemporaryDirectory() as folder:
                (profile_patterns if step == "patterns" else simulate_patterns)(Path(folder))
        else:
            run_on_links(step, points_of(step), TABLES / f"{step}-links.csv")


if __name__ == "__main__":
    main()
