import pytest
import torch

from mlperf_predict import UserError
from mlperf_predict.models.networks.network import Network, find_device
from mlperf_predict.models.networks.problem import NetworkProblem, Prior
from mlperf_predict.models.published.mlp_training import Perceptron
from mlperf_predict.models.registry import MlpOptions
from mlperf_predict.optim.levenberg_marquardt import Stop, Stopping, minimise

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def make_problem(rows, inputs, units, batch=3, device="cpu"):
    generator = torch.Generator().manual_seed(rows)

    def random(*shape):
        return torch.randn(*shape, generator=generator, dtype=torch.float64).to(device)

    network = Perceptron.of(inputs, units, MlpOptions())
    table = random(rows, inputs)
    table[:, -1] = 1
    prior = Prior(random(batch, network.size), random(batch, network.size).abs() / 100)
    problem = NetworkProblem(network, table, table[:, 0].sin() ** 2, random(batch, rows).relu(), prior)
    return problem, random(batch, network.size) / 2


def plain_output(weights, problem):
    inputs, units = problem.network.inputs, problem.network.units
    hidden = torch.tanh(problem.inputs @ weights[: inputs * units].view(inputs, units))
    return torch.sigmoid(hidden @ weights[inputs * units : -1] + weights[-1])


@pytest.mark.parametrize(
    ("rows", "inputs", "units"), [(40, 2, 1), (90, 4, 5), (60, 5, 4), (7, 6, 8), (30000, 3, 2)]
)
def test_the_closed_forms_agree_with_autograd(rows, inputs, units):
    problem, weights = make_problem(rows, inputs, units)
    members = torch.tensor([2, 0])
    linear = problem.linearise(weights[members], members)
    damping = torch.tensor([0.3], dtype=torch.float64)
    step, predicted = linear.step(damping, torch.tensor([0]))

    jacobian = torch.func.jacfwd(plain_output)(weights[2], problem)
    residuals = plain_output(weights[2], problem) - problem.targets
    row_weights, precision = problem.row_weights[2], problem.prior.precision[2]
    offset = weights[2] - problem.prior.mean[2]
    gram = jacobian.T @ (row_weights[:, None] * jacobian)
    gradient = jacobian.T @ (row_weights * residuals) + precision * offset
    expected = -torch.linalg.solve(gram + torch.diag(precision + damping), gradient)

    close = torch.testing.assert_close
    close(problem.network.jacobian(weights, problem.inputs)[1][2], jacobian)
    close(problem.gram(weights)[2], gram)
    close(
        problem.cost(weights[members], members)[0], (row_weights @ residuals**2 + precision @ offset**2) / 2
    )
    assert (linear.gradient[0] - gradient).norm() < 1e-5 * gradient.norm()  # the slopes may be float32
    assert (step[0] - expected).norm() < 1e-3 * expected.norm()
    decrease = -gradient @ expected - expected @ (gram + torch.diag(precision)) @ expected / 2
    close(predicted[0], decrease, rtol=1e-3, atol=0)


def test_a_head_without_weights_gives_the_ridge_solution():
    class Line(Network):
        def head(self, z, v):
            return z.sum(2), torch.ones_like(z), z[:, :, :0]

    table, _ = make_problem(50, 4, 1, batch=1)
    x, y, zeros = table.inputs, table.targets, torch.zeros(1, 4, dtype=torch.float64)
    problem = NetworkProblem(Line(4, 1, 0), x, y, torch.ones_like(y)[None], Prior(zeros, zeros + 2))
    ridge = torch.linalg.solve(x.T @ x + 2 * torch.eye(4), x.T @ y)
    torch.testing.assert_close(minimise(problem, zeros, Stopping()).x[0], ridge)


def test_a_network_in_a_batch_trains_as_it_would_alone():
    problem, weights = make_problem(80, 3, 4)
    prior = Prior(problem.prior.mean[1:2], problem.prior.precision[1:2])
    alone = NetworkProblem(problem.network, problem.inputs, problem.targets, problem.row_weights[1:2], prior)
    together, single = minimise(problem, weights, Stopping(12)), minimise(alone, weights[1:2], Stopping(12))
    torch.testing.assert_close(together.x[1:2], single.x, rtol=0, atol=1e-3)
    assert len(set(together.damping)) == 3


def test_a_fit_goes_on_where_it_left_off():
    problem, weights = make_problem(80, 3, 4)
    first = minimise(problem, weights, Stopping(4))
    second = minimise(problem, first.x, Stopping(5), damping=first.damping)
    assert torch.equal(second.x, minimise(problem, weights, Stopping(9)).x)


def test_a_planted_network_is_recovered_to_rounding_although_float32_cannot_resolve_it():
    problem, weights = make_problem(300, 3, 3, batch=1)
    problem.inputs[:, 1] = problem.inputs[:, 0] + 1e-5 * problem.inputs[:, 1]
    targets = problem.network.output(weights, problem.inputs)[0]
    planted = NetworkProblem(problem.network, problem.inputs, targets, problem.row_weights)
    solution = minimise(planted, weights * 1.01, Stopping(300))
    torch.testing.assert_close(solution.x, weights, rtol=0, atol=1e-6)


def test_the_cost_never_rises_and_each_network_says_why_it_stopped():
    problem, weights = make_problem(80, 3, 2)
    weights[0, 0] = torch.nan
    costs = []

    def call_off_the_second(step, x):
        costs.append(step.cost[2])
        return torch.arange(3) == 1

    solution = minimise(problem, weights, Stopping(), watch=call_off_the_second)
    assert solution.stop.tolist() == [Stop.NOT_FINITE, Stop.CALLED_OFF, Stop.SMALL_DECREASE]
    assert solution.iterations[:2].tolist() == [0, 1]
    assert "under 1e-10" in solution.message(2, Stopping())
    assert (torch.stack(costs).diff() < 0).all()


def test_a_network_too_large_is_refused_with_the_memory_it_would_need():
    with pytest.raises(UserError, match=r"100,001 weights .* 298\.0 GiB"):
        Perceptron.of(9, 10_000, MlpOptions()).require_memory(batch=1)


@pytest.mark.parametrize("name", ["gpu", "meta", "cuda:99"])
def test_a_device_that_is_not_there_is_refused(name):
    with pytest.raises(UserError, match="device=cpu"):
        find_device(name)


@needs_gpu
@pytest.mark.parametrize("rows", [12, 300])
def test_a_gpu_agrees_with_the_cpu(rows):
    on_cpu, on_gpu = (
        minimise(*make_problem(rows, 4, 5, device=name), Stopping(8)) for name in ("cpu", "cuda")
    )
    torch.testing.assert_close(on_gpu.x.cpu(), on_cpu.x, rtol=0, atol=1e-3)
