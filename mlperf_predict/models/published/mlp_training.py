"""Training for method=mlp: candidate sizes and starts are trained as one batch, and the best is kept."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mlperf_predict.models.features import Features
from mlperf_predict.models.method import Training, TrainingStep
from mlperf_predict.models.networks.network import Network, find_device, tansig
from mlperf_predict.models.networks.problem import NetworkProblem
from mlperf_predict.models.published.mlp import forward
from mlperf_predict.models.registry import Adam, Lbfgs, LevenbergMarquardt, MlpOptions, Optimizer
from mlperf_predict.optim.levenberg_marquardt import FixedFactors, Iteration, Stopping, minimise

_VALIDATION_SHARE = 0.15  # MATLAB's
_CANDIDATE_ROWS = 2000  # the most that the candidates see; the best one then learns from the rest
_MOST_FINAL_ITERATIONS = 30

# Is given the training error, validation error, damping and gradient norm of the network in the lead.
Reporter = Callable[[float, float | None, float, float], None]
# Is given an iteration and the weights after it, and marks the networks that should stop.
StopRule = Callable[[Iteration, Tensor], Tensor]


@dataclass(frozen=True)
class Perceptron(Network):
    """The head is all that follows the first layer's sums. Its Jacobian comes from torch.func."""

    activation: str
    last_activation: str

    @staticmethod
    def of(inputs: int, units: int, options: MlpOptions) -> "Perceptron":
        is_published = (options.layers, options.activation, options.output) == (1, "tanh", "sigmoid")
        head_weights = (options.layers - 1) * (units + 1) * units + units + 1
        kind = TansigLogsig if is_published else Perceptron
        return kind(inputs, units, head_weights, options.activation, options.output)

    def head_output(self, z: Tensor, v: Tensor) -> Tensor:
        return forward(torch, z, v, self.activation, self.last_activation)

    def head(self, z: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        of_one_row = torch.func.grad_and_value(lambda z, v: self.head_output(z[None], v)[0], argnums=(0, 1))
        (by_unit, by_head), output = torch.func.vmap(torch.func.vmap(of_one_row, (0, None)))(z, v)
        return output, by_unit, by_head

    def initial_weights(self, used: int, generator: torch.Generator) -> Tensor:
        """(P,), with zeros for all but the first `used` units of each layer.

        The first layer starts by Nguyen and Widrow's rule, which spreads the units' steep parts over the
        inputs, and later layers by Glorot's.
        """

        def uniform(*shape: int) -> Tensor:
            return 2 * torch.rand(shape, generator=generator, dtype=torch.float64) - 1

        steepness = 0.7 * used ** (1 / (self.inputs - 1))
        slopes = steepness * torch.nn.functional.normalize(uniform(self.inputs - 1, used), dim=0)
        offsets = steepness * uniform(used)

        weights = torch.zeros(1, self.size, dtype=torch.float64)
        first, head = (part[0] for part in self.split(weights))
        middle, last = head.tensor_split([-self.units - 1])
        # The rule is for inputs in [-1, 1], which are 2 x - 1.
        first[:-1, :used], first[-1, :used] = 2 * slopes, offsets - slopes.sum(0)
        for layer in middle.view(-1, self.units + 1, self.units):
            layer[:used, :used] = (3 / used) ** 0.5 * uniform(used, used)
        last[:used], last[-1:] = uniform(used) / 2, uniform(1) / 2
        return weights[0]


class TansigLogsig(Perceptron):
    """The paper's network, one tanh layer and a sigmoid output, with its Jacobian in closed form."""

    def head_output(self, z: Tensor, v: Tensor) -> Tensor:
        return self._last_layer(tansig(z.mT), v)[:, 0]

    def head(self, z: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        hidden = tansig(z.mT)
        output = self._last_layer(hidden, v)
        slope = torch.addcmul(output, output, output, value=-1)  # output (1 - output), in one call
        by_outgoing = hidden * slope
        by_unit = torch.addcmul(slope, by_outgoing, hidden, value=-1).mul_(v[:, :-1, None])
        return output[:, 0], by_unit.mT, torch.cat([by_outgoing, slope], dim=1).mT

    def _last_layer(self, hidden: Tensor, v: Tensor) -> Tensor:
        outgoing, bias = v.unsqueeze(1).tensor_split([-1], dim=2)
        return torch.baddbmm(bias, outgoing, hidden).sigmoid_()


@dataclass(frozen=True)
class Rows:
    inputs: Tensor
    targets: Tensor

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: Tensor | slice) -> Self:
        return type(self)(self.inputs[index], self.targets[index])

    def mean_square(self, network: Network, weights: Tensor) -> Tensor:
        return (network.output(weights, self.inputs) - self.targets).square().mean(1)

    def problem(self, network: Network, batch: int) -> NetworkProblem:
        shares = self.targets.new_full((batch, len(self)), 1 / len(self))
        return NetworkProblem(network, self.inputs, self.targets, shares)


def best_network(
    options: MlpOptions, features: Features, targets: np.ndarray, held_out: np.ndarray, training: Training
) -> tuple[int, np.ndarray]:
    """The largest of the sizes, and the best candidate's weights, padded with zeros to that size."""
    device, optimizer = find_device(training.device), options.optimizer
    sizes = np.ravel(options.hidden).tolist()
    network = Perceptron.of(len(features.sources) + 1, max(sizes), options)
    network.require_memory(len(sizes) * options.starts, isinstance(optimizer, LevenbergMarquardt))
    inputs = np.column_stack([features.transform(training.inputs), np.ones(len(targets))])
    table = Rows(torch.tensor(inputs, device=device), torch.tensor(targets, device=device))
    generator = torch.Generator().manual_seed(training.seed)
    starts = torch.stack([network.initial_weights(size, generator) for size in sizes * options.starts])
    order = torch.randperm(len(table), generator=generator)
    marked = torch.tensor(held_out)[order]
    rows, validation = table[order[~marked]], table[order[marked]]
    numbers = count(1)

    def report(*figures: float | None) -> None:
        limit = optimizer.iterations + _MOST_FINAL_ITERATIONS
        training.on_step(TrainingStep(next(numbers), limit, *figures))  # type: ignore[arg-type]

    borrowed = 0 if len(validation) else max(1, round(_VALIDATION_SHARE * len(rows)))
    judge, fitted = rows[:borrowed] if borrowed else validation, rows[borrowed:][:_CANDIDATE_ROWS]
    best, reached = _train(network, starts.to(device), fitted, judge[:_CANDIDATE_ROWS], optimizer, report)
    if len(fitted) < len(rows):
        # With no rows left to stop on, a network that overfitted early is given few more iterations.
        rest = replace(optimizer, iterations=min(reached // 2 + 3, _MOST_FINAL_ITERATIONS))
        best, _ = _train(network, best[None], rows, None if borrowed else validation, rest, report)
    return network.units, best.cpu().numpy()


def _train(
    network: Network,
    starts: Tensor,
    rows: Rows,
    validation: Rows | None,
    optimizer: Optimizer,
    report: Reporter,
) -> tuple[Tensor, int]:
    """The weights that did best on the validation rows, or else on `rows`, and their iteration."""
    judge = rows if validation is None else validation
    best_weights, best_error = starts.clone(), judge.mean_square(network, starts)
    best_iteration = torch.zeros_like(best_error, dtype=torch.long)

    def watch(now: Iteration, weights: Tensor) -> Tensor:
        error = 2 * now.cost if validation is None else validation.mean_square(network, weights)
        better = error < best_error
        torch.where(better[:, None], weights, best_weights, out=best_weights)
        torch.where(better, error, best_error, out=best_error)
        best_iteration.masked_fill_(better, now.number)

        figures = torch.stack([2 * now.cost, error, now.damping, 2 * now.gradient_norm])
        fitted, held_out, damping, gradient_norm = figures[:, best_error.argmin()].tolist()
        report(fitted, None if validation is None else held_out, damping, gradient_norm)
        return now.number - best_iteration >= optimizer.patience

    if isinstance(optimizer, LevenbergMarquardt):
        # The tolerance is on the gradient of the mean square, which is twice the optimiser's cost.
        tolerances = optimizer.gradient_tolerance / 2, optimizer.loss_tolerance
        minimise(
            rows.problem(network, len(starts)),
            starts,
            Stopping(optimizer.iterations, *tolerances, optimizer.max_damping),
            damping=optimizer.damping,
            rule=FixedFactors(optimizer.damping_decrease, optimizer.damping_increase),
            watch=watch,
            autograd=not isinstance(network, TansigLogsig),
        )
    else:
        _minimise_with_torch(network, starts, rows, optimizer, watch)
    winner = int(best_error.argmin())
    return best_weights[winner], int(best_iteration[winner])


def _minimise_with_torch(
    network: Network, starts: Tensor, rows: Rows, optimizer: Adam | Lbfgs, watch: StopRule
) -> None:
    """Adam treats each weight by itself, so one serves the whole batch. L-BFGS takes one network each."""
    together = len(starts) if isinstance(optimizer, Adam) else 1
    parts = [part.clone().requires_grad_() for part in starts.split(together)]
    iterations = [_torch_iteration(network, part, rows, optimizer) for part in parts]
    stopped = torch.zeros(len(starts), dtype=torch.bool, device=starts.device)
    for number in range(1, optimizer.iterations + 1):
        for iterate, are_stopped in zip(iterations, stopped.chunk(len(parts)), strict=True):
            if not are_stopped.all():
                iterate()
        weights = torch.cat(parts).detach()
        cost = rows.mean_square(network, weights) / 2
        gradient_norm = torch.cat([part.grad for part in parts]).norm(dim=1) / 2
        stopped |= watch(Iteration(number, cost, torch.zeros_like(cost), gradient_norm), weights)
        if stopped.all():
            break


def _torch_iteration(
    network: Network, weights: Tensor, rows: Rows, optimizer: Adam | Lbfgs
) -> Callable[[], object]:
    """A function that takes `optimizer.steps` steps, each on all rows."""

    @torch.enable_grad()
    def loss() -> Tensor:
        weights.grad = None
        total = rows.mean_square(network, weights).sum()
        total.backward()
        return total.detach()

    if isinstance(optimizer, Adam):
        adam = torch.optim.Adam(
            [weights], optimizer.learning_rate, weight_decay=optimizer.weight_decay, fused=True
        )
        return lambda: [adam.step(loss) for _ in range(optimizer.steps)]
    lbfgs = torch.optim.LBFGS(
        [weights],
        max_iter=optimizer.steps,
        max_eval=25 * optimizer.steps,  # the line search's own limit
        history_size=optimizer.history,
        line_search_fn="strong_wolfe",
        # torch's tolerances are absolute, and would stop far above the errors that these networks reach.
        tolerance_grad=0,
        tolerance_change=1e-16,
    )
    return lambda: lbfgs.step(loss)
