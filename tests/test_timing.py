import math

import numpy as np
import pytest
import torch
from scipy.optimize import brentq, minimize
from scipy.special import softmax
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from viatorch import MinimumJerk, optimize_timing


def cost(points, durations):
    return MinimumJerk().plan(points, durations).jerk_cost()


def test_one_via_point_gets_its_known_time():
    assert optimize_timing([[0, 0], [0.25, 0.3], [1, 0]], 1).tolist() == pytest.approx([0.416475, 0.583525], abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_scipy_finds_no_better_timing(seed):
    points = np.random.default_rng(seed).normal(size=(4 + seed, 1 + seed))
    theirs = minimize(lambda logs: cost(points, 2 * softmax(logs)).log().item(), np.zeros(len(points) - 1))
    durations = optimize_timing(points, 2)
    assert cost(points, durations).log() <= theirs.fun + 1e-12
    np.testing.assert_allclose(durations, 2 * softmax(theirs.x), atol=1e-4)


def test_close_points_on_a_line_get_the_times_of_one_free_reach():
    positions = np.linspace(0, 1, 200)
    times = [brentq(lambda s, x=x: 10 * s**3 - 15 * s**4 + 6 * s**5 - x, 0, 1) for x in positions]
    np.testing.assert_allclose(optimize_timing(positions[:, None], 1), np.diff(times), rtol=1e-6)


@pytest.mark.parametrize("closed", [False, True])
def test_a_thousand_via_points_reach_a_stationary_timing(closed):
    points = np.random.default_rng(0).normal(size=(1000, 2))
    durations = optimize_timing(points, 1, closed=closed).requires_grad_()
    MinimumJerk().plan(points, durations, closed=closed).jerk_cost().log().backward()
    assert_close(durations.grad, torch.full_like(durations, -5))  # no segment gains more from time than another


def test_many_dimensions_have_the_timing_of_the_few_that_they_span():
    generator = torch.Generator().manual_seed(0)
    points = torch.randn(20, 2, dtype=torch.float64, generator=generator)
    basis = torch.linalg.qr(torch.randn(5000, 2, dtype=torch.float64, generator=generator)).Q
    assert_close(optimize_timing(points @ basis.T, 1), optimize_timing(points, 1))


def test_a_batch_equals_its_items_whatever_their_scale():
    points = torch.randn(3, 5, 2, generator=torch.Generator().manual_seed(0))
    totals, scales = torch.tensor([[1.0], [30.0]]), torch.tensor([1e-20, 1.0, 1e20])
    durations = optimize_timing(points * scales[:, None, None], totals)
    assert_close(durations, totals[..., None] * torch.stack([optimize_timing(item, 1.0) for item in points]))
    assert_close(durations.sum(-1), totals.expand(2, 3))


def test_repeated_points_and_trivial_paths_get_positive_durations_and_finite_gradients():
    points = torch.tensor([[0.0, 0, 1, 2, 2], [0, 1, 1, 1, 0], [7, 7, 7, 7, 7]])[..., None].requires_grad_()
    durations = optimize_timing(points, 1)
    durations.square().sum().backward()
    assert (durations > 0).all() and points.grad.isfinite().all()
    assert cost(points, durations).tolist() == pytest.approx([720 * 4, 2 * 720 * 32, 0], rel=1e-4)
    assert optimize_timing([[0], [1]], 3).tolist() == [3]
    assert optimize_timing(torch.zeros(0, 4, 2), 1).shape == (0, 3)


def test_timing_works_under_vmap_and_compile():
    points = torch.randn(2, 4, 2, generator=torch.Generator().manual_seed(0), requires_grad=True)
    durations = optimize_timing(points, 1)
    each = torch.vmap(torch.func.grad(lambda item: optimize_timing(item, 1)[0]))(points)
    assert_close(each, torch.autograd.grad(durations[:, 0].sum(), points)[0])
    assert_close(torch.compile(lambda x: optimize_timing(2 * x, 1), backend="eager")(points.detach()), durations)


def test_timing_passes_gradcheck_to_second_order():
    points = torch.randn(4, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0), requires_grad=True)
    arguments = points, torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    assert gradcheck(optimize_timing, arguments, fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(optimize_timing, arguments, fast_mode=True)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("points", torch.zeros(3)),
        ("points", torch.full((3, 2), math.inf)),
        ("duration", 0),
        ("duration", math.nan),
        ("duration", torch.ones(3)),
        ("duration", torch.ones(2, dtype=torch.float64)),
    ],
)
def test_a_bad_argument_is_named(name, value):
    with pytest.raises(ValueError, match=f"^{name} "):
        optimize_timing(**{"points": torch.zeros(2, 3, 2), "duration": 1.0, name: value})


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_equals_the_cpu():
    points = torch.randn(3, 6, 2, generator=torch.Generator().manual_seed(0))
    assert_close(optimize_timing(points.cuda(), 2), optimize_timing(points, 2).cuda())
