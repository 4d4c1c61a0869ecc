"""Time for one iteration of one network, beside torch-levenberg-marquardt's and SciPy's.

    python bench/speed.py [--json] [--threads N] [--device cuda]

All three train the published network (tansig units, a logsig output) on the same synthetic rows, from the
same weights, on the same threads. An iteration is an accepted step, with every rejected trial that led to
it. The peer runs in float32, with whichever of its solvers is fastest here. It has no batches, so it trains
a batch's networks one after another.

`speedup` is for our default damping rule, which method=ensemble uses. `speedup_trainlm` is for the rule of
method=mlp and of the peer, which wastes more trials. Each figure is the median of some interleaved rounds.
"""

import argparse
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import pandas as pd
import scipy.optimize
import torch
import torch_levenberg_marquardt as tlm
from threadpoolctl import threadpool_limits
from torch import Tensor

from mlperf_predict.models.networks.network import find_device
from mlperf_predict.models.published.mlp_training import Perceptron, Rows
from mlperf_predict.models.registry import MlpOptions
from mlperf_predict.optim.levenberg_marquardt import (
    DampingRule,
    FixedFactors,
    GainRatio,
    Solution,
    Stopping,
    Watcher,
    minimise,
)

Result = TypeVar("Result")


@dataclass(frozen=True)
class Size:
    rows: int
    inputs: int
    units: int
    batch: int
    iterations: int


SIZES = [
    Size(220, 6, 10, 1, 20),
    Size(220, 6, 10, 16, 20),
    Size(2_000, 8, 20, 1, 20),
    Size(20_000, 10, 32, 1, 6),
]


@dataclass(frozen=True)
class Task:
    network: Perceptron
    rows: Rows
    starts: Tensor


def make_task(size: Size, device: torch.device) -> Task:
    generator = torch.Generator().manual_seed(0)
    x = torch.rand(size.rows, size.inputs, generator=generator, dtype=torch.float64)
    noise = torch.randn(size.rows, generator=generator, dtype=torch.float64)
    y = torch.sin(3 * x[:, 0]) * x[:, 1] + x[:, 2:].mean(1) ** 2 + 0.01 * noise
    rows = Rows(torch.column_stack([x, torch.ones(size.rows)]).to(device), (0.2 + 0.3 * y).to(device))
    network = Perceptron.of(size.inputs + 1, size.units, MlpOptions())
    starts = torch.stack([network.initial_weights(size.units, generator) for _ in range(size.batch)])
    return Task(network, rows, starts.to(device))


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    start = time.perf_counter()
    result = work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


def train_ours(task: Task, rule: DampingRule, iterations: int, watch: Watcher | None = None) -> Solution:
    problem = task.rows.problem(task.network, len(task.starts))
    return minimise(problem, task.starts, Stopping(iterations, decrease=0), rule=rule, watch=watch)


def train_peer(task: Task, iterations: int, solver: str, networks: int) -> tuple[float, Tensor]:
    """The seconds spent in its steps alone, and each network's final mean square error."""
    inputs, targets = task.rows.inputs[:, :-1].float(), task.rows.targets[:, None].float()
    seconds, losses = 0.0, []
    for layer, v in zip(*task.network.split(task.starts[:networks].float()), strict=True):
        hidden, output = torch.nn.Linear(*layer[:-1].shape), torch.nn.Linear(task.network.units, 1)
        hidden.weight.data, hidden.bias.data = layer[:-1].T.contiguous(), layer[-1].clone()
        output.weight.data, output.bias.data = v[None, :-1].clone(), v[-1:].clone()
        model = torch.nn.Sequential(hidden, torch.nn.Tanh(), output, torch.nn.Sigmoid())
        trainer = tlm.training.LevenbergMarquardtModule(model, solve_method=solver)
        for _ in range(iterations):
            spent, (_, loss, *_) = timed(partial(trainer.training_step, inputs, targets))
            seconds += spent
        losses.append(loss)
    return seconds, torch.stack(losses)


def time_scipy(task: Task, evaluations: int) -> float:
    """Seconds for an iteration of MINPACK, which is given our closed-form Jacobian."""
    network, inputs, targets = task.network, task.rows.inputs.cpu(), task.rows.targets.cpu()
    solve = partial(
        scipy.optimize.least_squares,
        lambda x: (network.output(torch.tensor(x)[None], inputs)[0] - targets).numpy(),
        task.starts[0].cpu().numpy(),
        lambda x: network.jacobian(torch.tensor(x)[None], inputs)[1][0].numpy(),
    )
    seconds, result = timed(lambda: solve(method="lm", max_nfev=evaluations))
    return seconds / result.njev


def matmul_rate(device: torch.device) -> float:
    """Operations a second in float32, which is what J'J is mostly made in."""
    side = 1024 if device.type == "cpu" else 8192
    matrix = torch.ones(side, side, dtype=torch.float32, device=device)
    return 2 * side**3 / min(timed(lambda: matrix @ matrix)[0] for _ in range(3))


def gram_operations(task: Task) -> int:
    """In the matrix products that give J'J by pairs of units and inputs; a plain J'J takes 2 n P^2."""
    inputs, units = task.network.inputs, task.network.units
    pairs = inputs * (inputs + 1) // 2 * (units * (units + 1) // 2)
    return 2 * len(task.rows) * (pairs + task.network.size * task.network.head_weights)


def time_ours(task: Task, rule: DampingRule, iterations: int) -> float:
    seconds, solution = timed(lambda: train_ours(task, rule, iterations))
    return seconds / int(solution.iterations.sum())


def time_to_reach(task: Task, losses: Tensor, limit: int) -> float:
    """Seconds until every network's error is as low as the peer's was; infinite if one never gets there."""
    costs = losses / 2
    seconds, solution = timed(
        lambda: train_ours(task, GainRatio(), limit, lambda step, x: step.cost <= costs)
    )
    return seconds if (solution.cost <= costs.cpu().numpy()).all() else float("inf")


def one_round(task: Task, iterations: int, solver: str) -> dict[str, float]:
    ours, trainlm = (time_ours(task, rule, iterations) for rule in (GainRatio(), FixedFactors()))
    seconds, losses = train_peer(task, iterations, solver, len(task.starts))
    peer = seconds / (iterations * len(task.starts))
    return {
        "ours_ms": 1e3 * ours,
        "peer_ms": 1e3 * peer,
        "speedup": peer / ours,
        "speedup_trainlm": peer / trainlm,
        "speedup_to_same_loss": seconds / time_to_reach(task, losses, 50 * iterations),
        "share_of_matmul_rate": gram_operations(task) / ours / matmul_rate(task.starts.device),
    }


def compare(size: Size, device: torch.device, rounds: int) -> dict[str, float | str]:
    task = make_task(size, device)
    train_peer(task, 1, "qr", 1)
    train_ours(task, GainRatio(), 1)
    trial = size.iterations // 3
    solver = min(
        ("cholesky", "solve", "qr"),
        key=lambda name: min(train_peer(task, trial, name, 1)[0] for _ in range(2)),
    )
    return {
        "rows": size.rows,
        "weights": task.network.size,
        "batch": size.batch,
        "peer_solver": solver,
        "scipy_ms": 1e3 * time_scipy(task, trial),
        **pd.DataFrame(one_round(task, size.iterations, solver) for _ in range(rounds)).median(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--json", action="store_true", help="print a list of records")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", type=find_device, default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    torch.set_num_threads(arguments.threads)
    with threadpool_limits(arguments.threads):
        records = [compare(size, arguments.device, arguments.rounds) for size in SIZES]
    print(
        json.dumps(records, indent=1)
        if arguments.json
        else pd.DataFrame(records).round(2).to_string(index=False)
    )


if __name__ == "__main__":
    main()
