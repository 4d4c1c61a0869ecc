import numpy as np
import pytest
import torch

from mlperf_predict.optim.levenberg_marquardt import FixedFactors, GainRatio, Stop, Stopping, minimise
from mlperf_predict.optim.linearisation import NormalEquations


class Bowls:
    """The cost 1 + |x|^2 / 2, whose curvature of 1 is reported as `curvatures`, right or wrong."""

    def __init__(self, *curvatures):
        self.curvatures = torch.tensor(curvatures, dtype=torch.float64)

    def cost(self, x, members):
        return 1 + x.square().sum(1) / 2

    def linearise(self, x, members):
        return NormalEquations(self.curvatures[members, None, None] * torch.eye(2), x, torch.zeros_like(x))


def test_a_solve_that_fails_is_a_rejected_step_for_that_problem_alone():
    solution = minimise(Bowls(1, -0.6, torch.nan), torch.ones(3, 2), Stopping(1), rule=FixedFactors())
    # The second is indefinite until its damping is 1, where the step overshoots, and moves at 10.
    np.testing.assert_allclose(solution.x[:, 0], [1 - 1 / 1.001, 1 - 1 / 9.4, 1])
    np.testing.assert_allclose(solution.damping, [1e-4, 1, 1e-3])
    assert solution.stop.tolist() == [Stop.OUT_OF_ITERATIONS, Stop.OUT_OF_ITERATIONS, Stop.NO_BETTER_STEP]


@pytest.mark.parametrize("size", [5, 60, 300])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_systems_of_any_size_are_solved_and_only_those_without_a_solution_give_nan(size, dtype):
    columns = torch.randn(4, size, 2 * size, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    gram, gradient = columns @ columns.mT, columns[:, :, 0]
    gram[1, -1, -1], gram[2, 0, 0] = -5, torch.nan
    linear = NormalEquations(gram.to(dtype), gradient, torch.zeros_like(gradient))
    for damping in (1.0, 3.0):  # the first solve must leave the system as it was
        step, _ = linear.step(torch.full((4,), damping, dtype=torch.float64), torch.arange(4))
        expected = -torch.linalg.solve(gram[[0, 3]] + damping * torch.eye(size), gradient[[0, 3]])
        assert (step[[0, 3]] - expected).norm() < 100 * torch.finfo(dtype).eps * expected.norm()
        assert step[1:3].isnan().all()


def test_a_small_gradient_stops_the_fit_and_is_quoted():
    solution = minimise(Bowls(1), torch.ones(1, 2), stopping := Stopping(gradient=0.01))
    assert solution.iterations.item() == 1
    assert solution.message(0, stopping) == "The gradient's norm is 0.0014, at most 0.01."


def test_the_damping_follows_how_well_the_step_was_predicted():
    assert GainRatio().after_success(np.array([0, 0.5, 1, 1e300])) == pytest.approx([2, 1, 1 / 3, 1 / 3])
    assert [GainRatio().after_failure(count) for count in (1, 2, 3)] == [2, 4, 8]
