"""What a run occupies, by the columns that its table has."""

import pandas as pd
import pytest

from mlperf_predict.table.roles import cores, gpus, guess_roles, nodes, ranks


@pytest.mark.parametrize(
    ("point", "expected"),
    [
        ({"nodes": 2, "ppn": 4, "threads": 3}, [24, 2, 8, None]),
        ({"ranks": 10, "ppn": 4}, [10, 3, 10, None]),
        ({"nodes": 2, "cores_per_node": 24, "threads": 6}, [48, 2, None, None]),
        ({"cores": 100, "cores_per_node": 24}, [100, 5, None, None]),
        ({"nodes_req": 4, "AllocCPUS": 64, "gpus_per_node": 2}, [64, 4, None, 8]),
        ({"N": 1000, "NB": 128, "P": 2, "Q": 4}, [8, None, None, None]),
        ({"p": 2, "q": 4}, [2, None, 2, None]),
    ],
)
def test_cores_nodes_ranks_and_gpus(point, expected):
    counts = [count(pd.DataFrame([point]), guess_roles(point)) for count in (cores, nodes, ranks, gpus)]
    assert [None if count is None else count.item() for count in counts] == expected
