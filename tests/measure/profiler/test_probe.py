import pytest
import yaml

OSU = """# OSU MPI Latency Test v7.3
# Size          Latency (us)
1                       1.50
8                       1.50
1048576               120.00
# OSU MPI Bandwidth Test v7.3
# Size      Bandwidth (MB/s)
8                      40.00
1048576             12000.00
"""
IMB = """# Intel(R) MPI Benchmarks 2019
# Benchmarking PingPong
# #processes = 2
       #bytes #repetitions      t[usec]   Mbytes/sec
            0         1000         1.50         0.00
      1200000           40       100.00     12000.00
"""


@pytest.mark.parametrize("output", [OSU, IMB], ids=["osu", "imb"])
def test_a_benchmarks_output_describes_the_link(cli, tmp_path, output):
    (tmp_path / "job.out").write_text(output)
    assert cli("probe", "data.path=job.out", "cores_per_node=128", "out=big.yaml").status == 0
    written = (tmp_path / "big.yaml").read_text()
    assert yaml.safe_load(written) == {"cores_per_node": 128, "link_mbit": 96000, "latency_us": 1.5}
    assert "exists already" in cli("probe", "data.path=job.out", "out=big.yaml").error
    assert (tmp_path / "big.yaml").read_text() == written


def test_other_output_is_refused(cli, tmp_path):
    (tmp_path / "job.out").write_text(IMB.replace("PingPong", "Bcast"))
    assert "osu_latency" in cli("probe", "data.path=job.out", "out=big.yaml").error


@pytest.mark.parametrize("slurm", [False, True])
def test_the_probe_measures_within_a_node_and_between_nodes(
    cli, tmp_path, mpich, request, monkeypatch, slurm
):
    monkeypatch.setenv("MPICC", mpich.tool("mpicc"))
    on_slurm = ["launcher.mpi=pmi2", "cores_per_node=1"]
    settings = [*request.getfixturevalue("cluster").launcher, *on_slurm] if slurm else []
    result = cli("probe", *settings, "seconds=0.1", "out=big.yaml")
    assert result.status == 0, result.stderr
    figures = yaml.safe_load(result.stdout)
    assert ("link_mbit" in figures, "local_mbit" in figures) == (slurm, figures["cores_per_node"] > 1)
    assert 20 < figures["clock_mhz"] < 7000
    assert not list(tmp_path.glob(".probe*"))
