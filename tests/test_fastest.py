"""The quickest path inside limits: against closed forms and Ruckig's durations, and on odd requests."""

import importlib.util
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from viatorch import fastest
from viatorch.kernels import interior_point

LIMITS = {"velocity": 2.0, "acceleration": 5.0, "jerk": 60.0}
POINTS = np.random.default_rng(0).normal(size=(5, 3))


@pytest.fixture(params=["search", "stops"])
def method(request, monkeypatch):
    """Run a test as it is, and with a search that always fails."""
    if request.param == "stops":
        monkeypatch.setattr(interior_point, "search", lambda *_: None)


def odd_request(seed):
    """Any units, limits left out, repeated points, points on a limit, a still joint, and a start at full speed."""
    rng = np.random.default_rng(seed)
    count, dims, tick = rng.integers(2, 8), rng.integers(1, 5), 10 ** rng.uniform(-2, 2)
    size = 10 ** rng.uniform(-2, 2, dims)
    x = (rng.normal(size=(count, dims)) * 10 ** rng.uniform(-2, 0.3, (count, 1))).cumsum(0)
    if rng.random() < 0.4:
        i = rng.integers(1, count)
        x[i] = x[i - 1] + rng.choice([0, 1e-9])
    if dims > 1 and rng.random() < 0.3:
        x[:, 0] = x[0, 0]
    x, top = x.clip(-1, 1), size / tick * rng.uniform(0.3, 2, dims)
    limits = {"velocity": top, "acceleration": top / tick * 10 ** rng.uniform(1.3, 2)}
    limits["jerk"] = top / tick**2 * 10 ** rng.uniform(3, 5)
    limits.pop(rng.choice([*limits, "none", "none"]), None)
    v = top * rng.choice([-1, -0.3, 0, 0.7, 1], dims) * (abs(x[:2]) < 0.7).all(0)
    if rng.random() < 0.3:
        limits["speed"] = max(np.linalg.norm(v), 0.4 * np.linalg.norm(top))
    conditions = [
        {},
        {"start_velocity": v},
        {"start_velocity": v / 2, "start_acceleration": -3 * v / tick, "end_velocity": "free"},
        {"closed": True},
        {"closed": True, "velocities": {1: v}},
        {"velocities": {1: v}, "pauses": {0: tick}},
    ][seed % 6]
    return x * size, limits | {"position": (-size, size)}, conditions


def assert_legal(path, points, limits, conditions):
    """By the exact bounds, and by samples, which also show that nothing jumps."""
    low, high = (np.asarray(side) for side in limits.get("position", (-math.inf, math.inf)))
    size = abs(points).max(0) + 1e-9
    assert (path.bounds()[0].numpy() >= low - 1e-9 * size).all() and (
        path.bounds()[1].numpy() <= high + 1e-9 * size
    ).all()
    assert (abs(path(path.times).numpy() - points) <= 1e-9 * size).all() and (path.points.numpy() == points).all()
    t = np.linspace(0, path.duration.item(), 2000)
    joints = path._times.numpy()[1:-1]
    nudge = 1e-13 * t[-1]
    for order, name in enumerate(["velocity", "acceleration", "jerk"], 1):
        peak = path.peak(order).numpy()
        assert (peak <= limits.get(name, math.inf) * (1 + 1e-9)).all()
        jumps = abs(path((joints + nudge).clip(0, t[-1]), order - 1) - path((joints - nudge).clip(0), order - 1))
        assert (jumps.numpy() <= 3 * nudge * peak + 1e-7 * path.peak(order - 1).numpy()).all()
    assert path(t, 1).norm(dim=-1).max() <= limits.get("speed", math.inf) * (1 + 1e-9)
    given = conditions.get("velocities", {})
    if conditions.get("closed"):
        for order in range(3):
            assert (abs(path(0, order) - path(path.duration, order)) <= 1e-6 * path.peak(order)).all()
    else:
        given = given | {0: conditions.get("start_velocity", 0)}
    for point, velocity in given.items():
        assert (abs(path(path.times[point], 1).numpy() - velocity) <= 1e-9 * path.peak(1).numpy()).all()


def test_no_odd_request_gets_an_illegal_path(method):
    for seed in range(120):
        points, limits, conditions = odd_request(seed)
        assert_legal(fastest(points, **limits, **conditions), points, limits, conditions)


@pytest.mark.parametrize(
    ("distance", "limits", "least"),
    [
        (100, {"velocity": 2, "acceleration": 1}, 52),
        (100, {"speed": 2, "acceleration": 1, "jerk": 1}, 53),
        (100, {"velocity": 2, "jerk": math.inf}, 50),
        (100, {"acceleration": 1}, 20),
        (1e-6, {"jerk": 32}, 0.01),
        (100, {"acceleration": 2, "end_velocity": "free"}, 10),
        (100, {"velocity": 2, "acceleration": 1, "start_velocity": -2}, 55),
    ],
)
def test_one_axis_takes_about_the_least_time_there_is(distance, limits, least):
    assert least <= fastest([[0], [distance]], **limits).duration <= 1.005 * least


def test_points_on_the_way_cost_no_time_and_speed_limits_the_norm():
    line = np.array([0, 0.01, 1, 1, 3, 9.5, 10])[:, None] * [0.6, 0.8]
    path = fastest(line, speed=2, acceleration=[0.6, 0.8])
    assert 7 <= path.duration <= 7.03 and path.durations[2] == 0


def test_a_loop_through_two_points_is_there_and_back():
    assert 4 <= fastest([[0], [1]], acceleration=1, closed=True).duration <= 4.02
    wheel = fastest([[0], [120], [-120]], velocity=360, acceleration=1, closed=True, period=360)
    assert wheel.duration.item() == pytest.approx(1, rel=2e-3)


def test_a_new_target_is_reached_about_as_soon_as_ruckig_does():
    """Ruckig 0.19.4 takes 1.3807 s."""
    path = fastest([[0, 0, 0], [1, -0.5, 0.2]], **LIMITS, start_velocity=[-1.5, 1, 1.6], start_acceleration=[2, 2, -4])
    assert 1.3807 <= path.duration <= 1.01 * 1.3807


def test_joints_with_time_to_spare_do_not_wander():
    path = fastest([[0, 0.9, 0.9], [5, 0.9, 0.9], [0, 0.9, 0.89]], position=(-1, [9, 1, 1]), **LIMITS)
    low, high = path.bounds()
    assert low[1] == high[1] == 0.9 and low[2] > 0.88 and high[2] < 0.91


def test_a_start_with_no_room_to_stop_may_have_room_to_turn(method):
    limits = LIMITS | {"position": (-1, 1)}
    points, start = np.array([[1 - 0.4825], [0]]), {"start_velocity": 2.0}  # to come to rest would take 0.4833
    assert_legal(fastest(points, **limits, **start), points, limits, start)


def test_a_batch_equals_its_items_and_shares_no_memory(method):
    points, speeds = torch.tensor(np.stack([POINTS, POINTS[[0, 1, 1, 2, 2]]])), torch.tensor([[1.0], [9.0]])
    batch, t = fastest(points, **LIMITS, speed=speeds, start_velocity=0.2), torch.linspace(0, 12, 50)
    for i, j in np.ndindex(2, 2):
        item = fastest(points[j], **LIMITS, speed=speeds[i, 0], start_velocity=0.2)
        assert_close((batch(t)[i, j], batch.times[i, j], batch.peak(3)[i, j]), (item(t), item.times, item.peak(3)))
    before = batch.points
    points.zero_()
    assert torch.equal(batch.points, before)
    assert fastest(torch.zeros(0, 2, 3), velocity=1).duration.shape == (0,)


def test_the_result_is_an_ordinary_path():
    path = fastest(POINTS[[0, 1, 2, 2, 3, 4]], **LIMITS, start_velocity=0.5, pauses={1: 0.3})
    slower, moved = path.within(1.0), path.moved(goal=[1, 2, 3])
    assert slower.peak(1).max().item() == pytest.approx(1) and moved.points[-1].tolist() == pytest.approx([1, 2, 3])
    for other in path, slower, moved:
        assert_close(other(other.times), other.points)
        assert_close(other.duration, other.durations.sum() + 0.3)
        assert_legal(other, other.points.numpy(), {}, {"start_velocity": 0.5})
    with pytest.raises(ValueError, match="takes no time"):
        fastest([[0], [0]], **LIMITS).moved(goal=1)


@pytest.mark.parametrize("repeated", range(4))
@pytest.mark.parametrize("closed", [False, True])
def test_within_and_moved_are_smooth_where_a_repeated_point_has_a_condition(repeated, closed):
    points = np.stack([POINTS, POINTS])
    points[0, repeated + 1] = points[0, repeated]
    path = fastest(points, **LIMITS, velocities={1: 0.3}, pauses={3: 0.5}, closed=closed)
    for other in path.within(1.0), path.moved(start=points[:, 0] + 0.1):
        assert_close(other(other.times), other.points)
        assert_close(other(other.times, 1)[:, 1], torch.full((2, 3), 0.3, dtype=torch.float64))
        t = torch.linspace(0, 1.2 if closed else 1, 5000) * other.duration[:, None]
        t = t % other.duration[:, None] if closed else t
        assert other.peak(3).max() < 100 and other(t, 2).diff(dim=1).abs().max() < 100 * t.diff().max()


def test_float32_points_may_lie_on_a_limit_that_float32_rounds():
    with torch.device("meta"), torch.inference_mode():
        points = torch.tensor([[0], [2.8973], [0]], device="cpu", requires_grad=True)
        path = fastest(points, position=(0, 2.8973), velocity=0.8, acceleration=5, start_velocity=np.float32(0.8))
    assert path.bounds()[1] == points[1] and path.duration.dtype == torch.float32


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("position is 1 in dimension 1 at point 1", {"position": (-1, [2, 0.5])}),
        ("velocity is -3 in dimension 1 at point 0", {"start_velocity": [0, -3]}),
        (r"acceleration is 6 in dimension 0 at point 1, .* batch item \[1\]", {"end_acceleration": [[0], [6]]}),
        ("speed is 1.41421356 at point 0", {"speed": 1, "start_velocity": 1}),
        ("position reaches -0.48.* in dimension 1", {"position": (-0.4, 9), "start_velocity": [0, -2]}),
        ("velocity reaches 2.1.* in dimension 0", {"start_velocity": 2, "start_acceleration": [4, 0]}),
        ("position should be a pair", {"position": 3}),
        ("position should be a lowest .* dimension 1", {"position": (0, [1, math.nan])}),
        ("jerk should be positive, but dimension 1", {"jerk": [1, 0]}),
        ("velocity should be a number or have shape", {"velocity": [1, 2, 3]}),
        ("speed should be positive", {"speed": -1}),
        ("fastest needs a finite", {"velocity": None, "acceleration": math.inf, "jerk": None}),
        ("points has 2 points in 5,000 dimensions", {"points": np.zeros((2, 5000))}),
    ],
)
def test_an_impossible_request_names_the_limit_and_the_dimension(message, arguments):
    with pytest.raises(ValueError, match=f"^{message}"):
        fastest(**{"points": [[0, 0], [1, 1]]} | LIMITS | arguments)


def test_the_arm_example_changes_its_target_inside_the_limits(tmp_path):
    spec = importlib.util.spec_from_file_location("arm", Path(__file__).parents[1] / "examples/plan_arm.py")
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))
    assert 0.99 < example.main(tmp_path / "arm.png") <= 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_equals_the_cpu():
    on_gpu, on_cpu = (
        fastest(torch.tensor(POINTS, device=device), **LIMITS, pauses={1: 1}) for device in ("cuda", "cpu")
    )
    assert on_gpu.times.is_cuda
    assert_close(on_gpu.moved(goal=0)([0.5, 2]).cpu(), on_cpu.moved(goal=0)([0.5, 2]))
