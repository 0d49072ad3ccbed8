"""Conditions at via-points, free ends, loops, angles, and paths moved to new ends."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy.interpolate import BPoly, make_interp_spline
from scipy.optimize import minimize
from scipy.special import softmax
from test_minimum_jerk import assert_near, engine, oracle, random_path  # noqa: F401
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from viatorch import MinimumJerk, optimize_timing

layer = MinimumJerk()
ENDS = "start_velocity", "start_acceleration", "end_velocity", "end_acceleration"
FREE = dict.fromkeys(ENDS, "free")
KINDS = [  # of conditions on five points, from two vectors and a number
    lambda v, a, wait: {"velocities": {1: v}, "accelerations": {-2: a}, "start_velocity": a, "end_velocity": "free"},
    lambda v, a, wait: {"pauses": {2: wait, -1: 2 * wait}, "start_velocity": "free", "start_acceleration": a},
    lambda v, a, wait: {"closed": True, "velocities": {2: v}, "period": [2.0, None]},
    lambda v, a, wait: {"closed": True, "start_velocity": v, "pauses": {3: wait}},
    lambda v, a, wait: FREE,
]


def problem(kind, batch=()):
    generator = torch.Generator().manual_seed(kind)
    points, vectors = torch.randn(*batch, 5, 2, generator=generator), torch.randn(2, *batch, 2, generator=generator)
    durations = 0.5 + torch.rand(*batch, 4 + ("closed" in KINDS[kind](0, 0, 0)), generator=generator)
    return [x.double().requires_grad_() for x in (points, durations, *vectors / 3, durations[..., 0] / 2)]


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize("seed", range(1, 5))
def test_free_ends_and_loops_match_scipy(seed):
    points, durations, ends = random_path(seed)
    times, zero = np.r_[0, durations.cumsum()], 0 * ends[0]
    t, natural = np.linspace(0, times[-1], 40), [(3, zero), (4, zero)]
    for conditions, sides in (
        (FREE, (natural, natural)),
        (
            {"start_velocity": "free", "end_velocity": ends[2], "end_acceleration": "free"},
            ([(2, zero), (4, zero)], [(1, ends[2]), (3, zero)]),
        ),
    ):
        assert_near(
            layer.plan(points, durations, **conditions)(t), make_interp_spline(times, points, 5, bc_type=sides)(t), 1e-9
        )
    loop = layer.plan(points[:-1], durations, closed=True)
    periodic = make_interp_spline(times, np.r_[points[:-1], points[:1]], 5, bc_type="periodic")
    assert_near(loop(t, 2), periodic(t, 2), 1e-9)
    assert_near(loop(loop.times), points[:-1], 1e-12)


@pytest.mark.usefixtures("engine")
def test_a_whole_state_at_each_point_matches_scipy():
    points, velocities, accelerations = states = np.random.default_rng(0).normal(size=(3, 4, 2))
    path = layer.plan(
        points, [1, 2, 1], velocities=dict(enumerate(velocities)), accelerations=dict(enumerate(accelerations))
    )
    t = np.linspace(0, 4, 40)
    assert_near(path(t), BPoly.from_derivatives([0, 1, 3, 4], states.swapaxes(0, 1))(t), 1e-12)


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize("point", [0, 2])
def test_what_is_not_given_has_the_least_jerk(closed, point):
    points, durations = problem(2 * closed)[:2]
    for order, (given, other) in enumerate([("velocities", "accelerations"), ("accelerations", "velocities")], 1):
        conditions = {given: {point: [1, -2]}, "closed": closed}
        path = layer.plan(points, durations, **conditions, **{other: {point: "free"}})
        assert path(path.times[point], order).tolist() == pytest.approx([1, -2])
        chosen = path(path.times[point], 3 - order).detach().requires_grad_()
        cost = layer.plan(points, durations, **conditions, **{other: {point: chosen}}).jerk_cost()
        assert torch.autograd.grad(cost, chosen)[0].abs().max() < 1e-9


def test_two_points_with_free_ends_are_a_straight_line():
    assert layer.plan([[1], [5]], [2], **FREE)([0, 0.5, 2], 1).flatten().tolist() == pytest.approx([2, 2, 2])


def test_a_pause_stands_still_between_two_paths_and_adds_to_the_duration():
    points, durations, _ = random_path(3)
    path = layer.plan(points, durations, pauses={0: 0.25, 2: np.array([0.5, 0]), -1: 1})
    assert_near(path.duration, durations.sum() + np.array([1.75, 1.25]), 1e-15)
    assert_near(path(path.times), np.stack([points] * 2), 1e-12)
    first, second, t = oracle(points[:3], durations[:2]), oracle(points[2:], durations[2:]), np.linspace(0, 1, 9)
    assert_near(path(0.25 + t * first.t[-1])[0], first(t * first.t[-1]), 1e-9)
    assert_near(path(0.75 + first.t[-1] + t * second.t[-1])[0], second(t * second.t[-1]), 1e-9)
    waiting = path.times[0, 2] + torch.tensor([0.01, 0.49])
    assert (path(waiting)[0].numpy() == points[2]).all() and not path(waiting, 3)[0].any()
    quick = path.within(1e3)
    assert_close(quick.duration - quick.durations.sum(-1), torch.tensor([1.75, 1.25]).double())


def test_angles_go_the_short_way_and_a_loop_may_wind():
    path = layer.plan([[350, 350], [10, 10], [700, 0]], [1, 1], period=[360, None])
    assert path.points.tolist() == [[350, 350], [370, 10], [340, 0]]
    assert path.moved(goal=[-10, -10]).points[-1].tolist() == [350, -10]
    wheel = layer.plan([[0], [120], [-120]], [1, 1, 1], closed=True, period=360)
    assert wheel(np.linspace(0, 3, 7), 1).flatten().tolist() == pytest.approx([120] * 7)


@pytest.mark.parametrize("kind", range(len(KINDS)))
def test_conditions_are_batched_and_pass_gradcheck(kind):
    def results(points, durations, *values):
        path = layer.plan(points, durations, **KINDS[kind](*values))
        return torch.cat([path([0.3, 1.7, 3.1]).flatten(-2), *path.bounds(1), path.moved(values[0])(0.9)], -1)

    batched = problem(kind, (2,))
    assert_close(results(*batched), torch.vmap(results)(*batched))
    assert gradcheck(results, problem(kind), fast_mode=True)
    assert gradgradcheck(results, problem(kind), fast_mode=True)


@pytest.mark.parametrize("kind", range(len(KINDS)))
@pytest.mark.parametrize("dims", [1, 2])
def test_scipy_improves_on_no_timing_under_conditions(kind, dims):
    points, _, v, a, wait = (x.detach() for x in problem(kind))
    points, conditions = points[:, :dims], KINDS[kind](v[:dims], a[:dims], wait) | {"period": None}

    def cost(logs):
        return layer.plan(points, 3 * softmax(logs), **conditions).jerk_cost().add(1e-9).log().item()

    durations = optimize_timing(points, 3, **conditions).numpy()
    assert durations.sum() == pytest.approx(3)
    assert cost(np.log(durations)) <= minimize(cost, np.log(durations)).fun + 1e-7


@pytest.mark.parametrize("kind", [0, 3])
def test_the_timing_under_conditions_passes_gradcheck(kind):
    def timing(points, durations, *values):
        return optimize_timing(points, durations.sum(), **KINDS[kind](*values))

    assert gradcheck(timing, problem(kind), fast_mode=True)


def test_moved_adds_one_reach_from_rest_to_rest():
    points, durations, ends = random_path(4)
    goals, t = np.random.default_rng(0).normal(size=(3, points.shape[1])), np.linspace(0, durations.sum(), 30)
    phase = (t / t[-1])[:, None]
    reach = 10 * phase**3 - 15 * phase**4 + 6 * phase**5
    for path in layer.plan(points, durations, *ends), layer.plan(points, durations, **FREE):
        moved = path.moved(points[0] + 1, goals)
        assert_near(moved(t), path(t).numpy() + 1 + reach * (goals - points[-1] - 1)[:, None], 1e-10)
        assert_close(moved(moved.times), moved.points)
        assert_close(path.moved()(t), path(t))


@pytest.mark.parametrize("batch", [(), (3,), (2, 3)])
def test_moved_gives_the_same_with_and_without_gradients(batch):
    points, durations, v, a, _ = problem(0, batch)
    tracked = layer.plan(points, durations, v, end_velocity="free")
    untracked = layer.plan(points.detach(), durations.detach(), v.detach(), end_velocity="free")
    before, t = untracked.points, torch.linspace(-1, 6, 30)
    for ends in {"goal": a.detach()}, {"start": np.ones(2)}, {"start": v.detach(), "goal": np.ones(2)}:
        one, other = tracked.moved(**ends), untracked.moved(**ends)
        assert_close([one.points, one.times, one(t), one(t, 3)], [other.points, other.times, other(t), other(t, 3)])
    assert torch.equal(untracked.points, before) and untracked.moved(goal=a).points.requires_grad
    with pytest.raises(ValueError, match="goal is not finite"):
        untracked.moved(goal=np.array([0, np.nan]))


def test_moved_shares_its_shift_between_pauses_for_the_least_jerk():
    def cost(middle):
        return layer.plan([[0], [middle[0]], [1]], [1, 1.5], pauses={1: 1}).jerk_cost().item()

    moved = layer.plan(np.zeros((4, 1)), [1, 1e-6, 1.5 - 1e-6], pauses={1: 1}).moved(goal=1)
    assert moved.jerk_cost().item() == pytest.approx(minimize(cost, [0.5]).fun)


def test_moved_and_within_keep_the_conditions_on_the_way():
    points, durations, v, a, _ = problem(0)
    path = layer.plan(points, durations, velocities={1: v}, accelerations={3: a}, pauses={2: 1})
    for other in path.moved(goal=[5, 5]), path.within(2, 3):
        assert_close((other(other.times[1], 1), other(other.times[3], 2)), (v, a))
        assert_close(other(other.times[2] + torch.tensor([0, 0.5, 1])), other.points[2].expand(3, 2))


@pytest.mark.parametrize(
    ("message", "conditions"),
    [
        ("velocities should be a dict", {"velocities": [1, 2, 3]}),
        ("velocities has the key 3", {"velocities": {3: 1}}),
        ("pauses has the key 0.5", {"pauses": {0.5: 1}}),
        (r"velocities\[-2\] is given already", {"velocities": {1: 1, -2: 1}}),
        (r"accelerations\[-1\] is given already, as end_acc", {"accelerations": {-1: 1}, "end_acceleration": 2}),
        (r"accelerations\[1\] should be a number or have shape", {"accelerations": {1: [1, 2]}}),
        (r"velocities\[1\] is not finite", {"velocities": {1: math.nan}}),
        (r"pauses\[1\] should be finite and at least 0", {"pauses": {1: -1}}),
        (r"start_velocity cannot be given with pauses\[0\]", {"pauses": {0: 1}, "start_velocity": 1}),
        ("end_velocity should be numbers or", {"end_velocity": "rest"}),
        ("durations .* a loop of 3", {"closed": True}),
        ("end_velocity cannot be given for a closed", {"closed": True, "end_velocity": 1, "durations": [1, 1, 1]}),
        ("period should be one value or 3", {"period": [1, None]}),
        ("period should be positive", {"period": -1}),
    ],
)
def test_a_bad_condition_is_named(message, conditions):
    with pytest.raises(ValueError, match=f"^{message}"):
        layer.plan(**{"points": torch.eye(3), "durations": [1, 1]} | conditions)


def test_onnxruntime_runs_the_exported_layer_on_any_batch(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")

    def arguments(batch):
        return *(x.detach().float() for x in problem(0, (batch,))[:2]), torch.linspace(-1, 6, 30)

    batch = {0: torch.export.Dim("batch")}
    torch.onnx.export(
        MinimumJerk().eval(), arguments(2), tmp_path / "layer.onnx", dynamic_shapes=(batch, batch, None), optimize=False
    )
    session = onnxruntime.InferenceSession(tmp_path / "layer.onnx")
    feed = {name: x.numpy() for name, x in zip(("points", "durations", "t"), arguments(3), strict=True)}
    assert_near(session.run(None, feed)[0], layer(*arguments(3)).numpy(), 1e-6)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("kind", range(len(KINDS)))
def test_cuda_equals_the_cpu(kind):
    def results(points, durations, *values):
        conditions = KINDS[kind](*values)
        path = layer.plan(points, optimize_timing(points, 3, **conditions), **conditions).moved([1, 2]).within(9, 99)
        return path([0.1, 0.7]), path.times, *path.bounds()

    assert_close(
        results(*(x.cuda() for x in problem(kind))), results(*problem(kind)), check_device=False, rtol=1e-5, atol=1e-5
    )


@pytest.mark.parametrize("count", [2, 5])
def test_ends_give_the_same_path_with_and_without_gradients(count):
    """Without them, `plan` takes a shorter way."""
    points, durations = torch.randn(2, 3, count, 4).double(), torch.rand(2, 3, count - 1).double() + 0.2
    kinds, t = (None, "free", torch.randn(4).double(), torch.randn(2, 3, 4).double()), torch.linspace(0, 1, 7)
    for ends in itertools.product(kinds, repeat=4):
        plain, tracked = (MinimumJerk().plan(x, durations, *ends) for x in (points, points.clone().requires_grad_()))
        torch.testing.assert_close(plain(t), tracked(t))
        assert plain._conditions.moving == tracked._conditions.moving
    with pytest.raises(ValueError, match="end_velocity is not finite"):
        MinimumJerk().plan(points, durations, end_velocity=kinds[2] / 0)
