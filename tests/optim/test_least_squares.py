import math
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

from mlperf_predict import UserError
from mlperf_predict.optim import least_squares


def random(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=torch.float64)


def rosenbrock(x):
    return torch.stack([10 * (x[1] - x[0] ** 2), 1 - x[0]])


def powell_singular(x):
    return torch.stack([x[0] + 10 * x[1], x[2] - x[3], (x[1] - 2 * x[2]) ** 2, (x[0] - x[3]) ** 2])


def badly_scaled(x):
    return torch.stack([x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2])


@pytest.mark.parametrize(
    ("residuals", "start", "answer"),
    [
        (rosenbrock, [-1.2, 1], [1, 1]),
        (rosenbrock, [1, 1], [1, 1]),
        (powell_singular, [3, -1, 0, 1], [0, 0, 0, 0]),
        (badly_scaled, [1, 1], [1e6, 2e-6]),
        (lambda x: x.log() + 9, [50], [np.exp(-9)]),  # the undamped step lands where the log is NaN
        (lambda x: (x - 3).sum(), [0], [3]),
        (lambda x: x - 2 + 1e8 - 1e8, [0], [2]),
        (lambda x: 1e-30 * rosenbrock(x), [-1.2, 1], [1, 1]),
        (lambda x: torch.stack([x[0] - 1, x[0] - 3]), [0, 7], [2, 7]),
    ],
)
def test_known_minima_are_found(residuals, start, answer):
    fit = least_squares(residuals, start)
    assert fit.converged, fit.message
    np.testing.assert_allclose(fit.x, answer, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize(("rows", "weights", "rank"), [(30, 5, 5), (3, 12, 3), (30, 6, 2), (50_000, 3, 3)])
def test_a_linear_problem_of_any_shape_and_rank_matches_the_pseudoinverse(rows, weights, rank):
    matrix, target = random(rows, rank) @ random(rank, weights), random(rows)
    fit = least_squares(lambda x: matrix @ x - target, torch.zeros(weights))
    best = matrix @ (torch.linalg.pinv(matrix) @ target)
    assert fit.converged
    assert fit.x.abs().max() < 100
    torch.testing.assert_close(matrix @ fit.x, best, rtol=0, atol=1e-11)
    assert fit.cost == pytest.approx(float((best - target).square().sum()) / 2)


def test_a_minimum_where_the_jacobian_vanishes_counts_as_converged():
    fit = least_squares(lambda x: x**2 + 1, [3.0])
    assert fit.converged
    assert fit.cost == pytest.approx(0.5)


def test_a_wall_of_nan_ends_the_fit_at_the_wall_and_is_not_called_convergence():
    fit = least_squares(lambda x: x - 5 if x[0] < 2 else x * torch.nan, [0.0])
    assert not fit.converged
    assert "non-finite" in fit.message
    assert 1.999 < fit.x < 2


@pytest.mark.parametrize("residuals", [lambda x: (x - 1).log(), lambda x: x.sqrt() - 1])
def test_a_start_without_finite_residuals_or_slopes_is_returned_unchanged(residuals):
    fit = least_squares(residuals, [0.0])
    assert (fit.converged, fit.iterations, fit.x.item()) == (False, 0, 0)
    assert "not finite" in fit.message


def test_every_further_iteration_lowers_the_cost():
    fits = [least_squares(rosenbrock, [-1.2, 1], max_iterations=limit) for limit in range(1, 8)]
    assert (np.diff([fit.cost for fit in fits]) < 0).all()
    assert not fits[-1].converged
    assert "7 iterations" in fits[-1].message


def test_an_operation_without_forward_derivatives_works():
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(context, slope):
            return 3 * context.saved_tensors[0] ** 2 * slope

    assert least_squares(lambda x: Cube.apply(x) - 8, [1.0]).x.item() == pytest.approx(2, rel=1e-14)


def test_the_start_is_left_alone_and_no_graph_is_kept():
    start, target = torch.zeros(2, dtype=torch.float64, requires_grad=True), random(2).requires_grad_()
    fit = least_squares(lambda x: x - target, start)
    assert not start.any()
    assert not fit.x.requires_grad


@pytest.mark.parametrize(
    ("residuals", "start", "cause"),
    [
        (rosenbrock, [[1, 2]], "shape"),
        (rosenbrock, [], "shape"),
        (rosenbrock, [1, np.nan], "NaN"),
        (lambda x: [x[0]], [1], "torch.stack"),
        (lambda x: x[:0], [1], "non-empty"),
    ],
)
def test_a_malformed_problem_is_refused(residuals, start, cause):
    with pytest.raises(UserError, match=cause):
        least_squares(residuals, start)


X = torch.linspace(0, 1, 20, dtype=torch.float64)


@pytest.mark.filterwarnings("ignore:Converting a tensor")
@pytest.mark.parametrize(
    ("model", "start"),
    [
        (lambda p: torch.from_numpy(np.exp(np.outer(X, p.tolist())).sum(1)), [1, 1]),
        (lambda p: torch.tensor(p.numpy()[0] * X.numpy()) + p[1], [1, 1]),
        (lambda p: p[0] * X + math.exp(p[1]), [1, 1]),
        (lambda p: p[0] * X ** p[1].item(), [0, 2]),
        (lambda p: p[0] * X + p[1] + p[0].detach() * X**2, [1, 1]),
    ],
)
def test_residuals_that_lose_their_gradient_are_refused(model, start):
    with pytest.raises(UserError, match="torch operations alone"):
        least_squares(lambda p: model(p) - 3 * torch.exp(2 * X), start)


@pytest.mark.parametrize(
    ("residuals", "start"),
    [
        (lambda p: p**3 - 8, [0]),
        (lambda p: p.relu() - 1, [0]),
        (lambda p: p[0] * (p[1] < X) - X, [1, 0]),
        (lambda p: p.float().exp().sum() * X.float() - 1000, [1e-4, 3]),
    ],
)
def test_flat_starts_kinks_jumps_and_float32_are_not_taken_for_a_lost_gradient(residuals, start):
    assert math.isfinite(least_squares(residuals, start).cost)


@pytest.mark.parametrize(("points", "steepness"), [(5, 100), (20, 100), (50, 30)])
def test_a_steep_start_is_solved_or_not_called_convergence(points, steepness):
    x = torch.linspace(0, 1, points, dtype=torch.float64)
    fit = least_squares(
        lambda p: p[0] * torch.exp(steepness * p[1] * x) - 3 * torch.exp(2 * x), [1, 1], max_iterations=200
    )
    assert fit.converged == (fit.x.tolist() == pytest.approx([3, 2 / steepness]))


def test_a_minimum_with_a_singular_jacobian_and_large_residuals_counts_as_converged():
    def freudenstein_roth(p):
        a, b = p
        return torch.stack([a - 13 + ((5 - b) * b - 2) * b, a - 29 + ((b + 1) * b - 14) * b])

    fit = least_squares(freudenstein_roth, [0.5, -2])
    assert fit.converged
    assert 2 * fit.cost == pytest.approx(48.9842, abs=1e-4)


def test_residuals_broadcast_to_a_square_get_a_warning():
    with pytest.warns(UserWarning, match=r"shape \(20, 20\)"):
        least_squares(lambda p: p * X[:, None] - X, [2])


def test_nists_certified_values_are_reached_from_both_starts(shared):
    bench = runpy.run_path(str(Path(__file__).parents[2] / "bench" / "nist.py"))
    references = [bench["read_reference"](shared / "nist" / f"{name}.dat") for name in bench["MODELS"]]
    runs = [
        (problem, least_squares(problem.residuals, x0)) for problem in references for x0 in problem.starts
    ]
    assert len(runs) == 54
    assert all(fit.converged for _, fit in runs)
    assert min(problem.digits(fit.x.numpy()) for problem, fit in runs) > 9.5
