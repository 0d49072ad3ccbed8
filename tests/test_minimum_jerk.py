"""The values of the minimum-jerk layer, against closed forms and SciPy, and its errors."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from scipy.interpolate import PPoly, make_interp_spline
from torch.testing import assert_close

from viatorch import MinimumJerk
from viatorch.layers import spline_cpu

layer = MinimumJerk()


@pytest.fixture(params=["kernels", "torch"])
def engine(request, monkeypatch):
    """Run a test on the CPU kernels, and on the definition that other devices use."""
    if request.param == "torch":
        monkeypatch.setattr(spline_cpu, "kernels_apply", lambda tensor: False)


def line(times, points):
    return layer.plan(np.array(points)[:, None], np.diff(times))


def oracle(points, durations, ends=None):
    points, times = np.asarray(points, float), np.r_[0, np.cumsum(np.asarray(durations, float))]
    v0, a0, v1, a1 = np.zeros((4, points.shape[1])) if ends is None else ends
    return make_interp_spline(times, points, k=5, bc_type=([(1, v0), (2, a0)], [(1, v1), (2, a1)]))


def random_path(seed):
    rng = np.random.default_rng(seed)
    count, dims = seed + 2, rng.integers(1, 5)
    return rng.normal(size=(count, dims)), np.exp(rng.uniform(-2, 1, count - 1)), rng.normal(size=(4, dims))


def assert_near(ours, theirs, share):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=share * np.abs(theirs).max())


def test_one_segment_has_the_textbook_peaks_and_cost(engine):
    distance, duration = 3.0, 0.7
    path = line([0, duration], [1, 1 + distance])
    assert path.peak(1).item() == pytest.approx(1.875 * distance / duration, rel=1e-12)
    assert path.peak(2).item() == pytest.approx(10 / math.sqrt(3) * distance / duration**2, rel=1e-12)
    assert path.jerk_cost().item() == pytest.approx(720 * distance**2 / duration**5, rel=1e-12)


def test_unit_segment_has_the_known_position_and_cost_gradient(engine):
    duration = torch.ones(1, dtype=torch.float64, requires_grad=True)
    path = layer.plan([[0], [1]], duration)
    path.jerk_cost().backward()
    assert path(0.25).item() == pytest.approx(0.103515625, rel=1e-12)
    assert duration.grad.item() == pytest.approx(-3600, rel=1e-12)


def test_three_points_have_the_known_values(engine):
    onward, back, pause = line([0, 1, 2], [0, 1, 3]), line([0, 1, 2], [0, 1, 0]), line([0, 0.5, 1], [0, 1, 1])
    values = onward(1, 1), onward(1, 2), onward.jerk_cost(), back(0.5), back(1, 2), back.jerk_cost(), pause.jerk_cost()
    assert [value.item() for value in values] == pytest.approx([2.8125, 10 / 3, 362.5, 19 / 48, -20 / 3, 640, 5840])


@pytest.mark.parametrize("seed", range(12))
def test_derivatives_and_cost_match_scipy(engine, seed):
    points, durations, ends = random_path(seed)
    path, reference = layer.plan(points, durations, *ends), oracle(points, durations, ends)
    t = np.r_[np.linspace(0, reference.t[-1], 99), np.random.default_rng(seed).uniform(0, reference.t[-1], 50)]
    for order in range(4):
        assert_near(path(t, order), reference(t, order), 1e-9)
    nodes, weights = np.polynomial.legendre.leggauss(5)
    jerk = reference(reference.t[5:-6, None] + durations[:, None] * (nodes + 1) / 2, 3)
    assert path.jerk_cost().item() == pytest.approx(np.einsum("snd,n,s->", jerk**2, weights / 2, durations), rel=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_bounds_and_peaks_match_the_roots_that_scipy_finds(engine, seed):
    points, durations, ends = random_path(seed)
    path, reference = layer.plan(points, durations, *ends), oracle(points, durations, ends)
    for order in range(4):
        for d, found in enumerate(torch.stack([*path.bounds(order), path.peak(order)], 1).numpy()):
            curve = PPoly.from_spline((reference.t, reference.c[:, d], 5)).derivative(order)
            candidates = np.r_[reference.t, curve.derivative().roots(extrapolate=False)]
            values = curve(candidates[np.isfinite(candidates)])
            assert_near(found, [values.min(), values.max(), abs(values).max()], 1e-9)


def test_peak_reports_the_overshoot_around_a_short_segment(engine):
    assert line([0, 1, 1.05, 2.05], [0, 0, 1, 1]).peak(0).item() == pytest.approx(4.68, abs=0.005)


def test_ten_thousands_of_via_points_match_scipy(engine):
    rng = np.random.default_rng(0)
    points, durations = rng.normal(size=(50_000, 2)), rng.uniform(0.5, 1.5, 49_999)
    t = rng.uniform(0, durations.sum(), 1000)
    assert_near(layer(points, durations, t), oracle(points, durations)(t), 1e-9)


@pytest.mark.parametrize("order", range(4))
def test_a_millisecond_segment_among_seconds_is_accurate_in_float32(engine, order):
    points, durations = torch.tensor([[0.0], [1.0], [1.002], [0.5]]), torch.tensor([1.0, 1e-3, 1.0])
    t = torch.cat([torch.linspace(0, 2, 101), torch.linspace(1, 1.001, 11)])
    values = layer(points, durations, t, order)
    assert values.dtype == torch.float32
    assert_near(values, oracle(points, durations)(t.double().numpy(), order), 2e-7)


def test_a_point_added_on_the_path_a_microsecond_from_another_changes_nothing(engine):
    path, t = line([0, 1, 2], [0, 1, 3]), np.linspace(0, 2, 41)
    times = np.array([0, 1, 1 + 1e-6, 2])
    assert_near(layer(path(times), np.diff(times), t), path(t).numpy(), 1e-9)


def test_start_equal_to_goal_is_a_constant_with_finite_gradients(engine):
    points, durations = torch.full((3, 2), 0.3, requires_grad=True), torch.tensor([0.4, 0.7], requires_grad=True)
    path = layer.plan(points, durations)
    values, retimed = path(torch.linspace(0, 1.1, 7)), path.within(1, 1, 1)
    assert torch.equal(values, torch.full((7, 2), 0.3))
    assert torch.equal(retimed.durations, durations)
    (values.sum() + path.jerk_cost() + retimed.duration + sum(path.peak(k).sum() for k in range(4))).backward()
    assert points.grad.isfinite().all() and durations.grad.isfinite().all()


def test_outside_its_time_the_path_holds_its_ends(engine):
    points, durations, ends = random_path(2)
    path, t = layer.plan(points, durations, *ends), [-1e300, -1e-9, durations.sum() + 1e-9, 1e300]
    assert_near(path(t), points[[0, 0, -1, -1]], 1e-13)
    assert all(not path(t, order).any() for order in (1, 2, 3))


def test_a_rounded_total_duration_still_counts_as_the_end(engine):
    durations = torch.rand(200, 9, generator=torch.Generator().manual_seed(0)) + 0.1
    path = layer.plan(torch.zeros(10, 1), durations, end_velocity=2.0)
    for end in (path.duration, durations.sum(-1)):
        assert_close(path(end[:, None], 1), torch.full((200, 1, 1), 2.0), rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    "batches",
    [
        [(3,), (3,), (3,)],
        [(), (3,), ()],
        [(), (), (2, 3)],
        [(2, 1), (3,), (4, 1, 1)],
        [(2, 1, 3), (), (4, 1)],
        [(2,), (), (1, 1)],
        [(0,), (), ()],
        [(), (), (0,)],
    ],
)
def test_batch_shapes_broadcast(engine, batches):
    rng = np.random.default_rng(0)
    points, durations = rng.normal(size=(*batches[0], 4, 2)), rng.uniform(0.5, 1, (*batches[1], 3))
    t = rng.uniform(0, 1.5, (*batches[2], 5))
    values, batch = layer(points, durations, t), np.broadcast_shapes(*batches)
    assert values.shape == (*batch, 5, 2)
    for item in np.ndindex(batch):
        reference = oracle(np.broadcast_to(points, (*batch, 4, 2))[item], np.broadcast_to(durations, (*batch, 3))[item])
        assert_near(values[item], reference(np.broadcast_to(t, (*batch, 5))[item]), 1e-9)


def test_end_conditions_can_bring_the_batch_shape(engine):
    velocities = torch.tensor([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    path = layer.plan(torch.eye(2), [2.0], start_velocity=velocities, end_acceleration=-1)
    assert (path.points.shape, path.durations.shape, path.duration.shape) == ((3, 2, 2), (3, 1), (3,))
    assert_close(path(0, 1), velocities)
    assert_close(path(2, 2), -torch.ones(3, 2))
    assert_close(path(path.times), path.points)
    assert path([]).shape == (3, 0, 2)


@pytest.mark.parametrize("limits", [(1, None, None), (None, [2, 9], None), (None, None, 1e5), (3, 5, [[2], [900]])])
def test_within_keeps_the_curve_and_touches_the_tightest_limit(limits):
    rng = np.random.default_rng(0)
    path = layer.plan(
        rng.normal(size=(2, 5, 2)),
        rng.uniform(0.5, 1, (2, 4)),
    )
    retimed, phase = path.within(*limits), torch.linspace(0, 1, 20_001, dtype=torch.float64)
    t = phase * retimed.duration[:, None]
    assert_close(retimed(t), path(phase * path.duration[:, None]))
    loads = [retimed(t, k + 1).abs().amax(-2) / torch.tensor(limit) for k, limit in enumerate(limits) if limit]
    load = torch.stack(loads).amax((0, 2))
    assert (load <= 1 + 1e-12).all() and (load > 1 - 1e-4).all()


@pytest.mark.parametrize("seed", range(12))
def test_within_keeps_the_end_conditions_at_the_fastest_pace_that_can(seed):
    points, durations, ends = random_path(seed % 4)
    rng = np.random.default_rng(seed)
    ends, limits = ends * rng.uniform(0, 0.5), rng.uniform([0.5, 1, 2], [2, 4, 20])
    paces = np.geomspace(0.1, 100, 400)
    trials = layer.plan(points, paces[:, None] * durations, *ends)
    legal = np.all([trials.peak(k + 1).amax(-1).numpy() <= limits[k] for k in range(3)], 0)
    if not legal.any():
        with pytest.raises(ValueError, match="over its limit in dimension . at every pace"):
            layer.plan(points, durations, *ends).within(*limits)
        return
    path = layer.plan(points, durations, *ends).within(*limits)
    assert paces[legal.argmax() - 1] < path.duration / durations.sum() <= paces[legal.argmax()]
    assert max(path.peak(k + 1).max().item() / limits[k] for k in range(3)) == pytest.approx(1, abs=2e-12)
    t = np.linspace(0, path.duration.item(), 50)
    assert_near(path(t, 1), oracle(points, path.durations, ends)(t, 1), 1e-9)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_within_can_start_on_its_limit_but_not_above_it(dtype):
    path = layer.plan(torch.tensor([[0, 0], [1, 1]], dtype=dtype), [1], torch.tensor([0, 0.8], dtype=dtype))
    assert path.within(0.8).peak(1).tolist() == pytest.approx([0.8, 0.8], rel=1e-6)
    with pytest.raises(ValueError, match="^velocity is over its limit in dimension 1 "):
        path.within(0.79)


@pytest.mark.parametrize("start", [None, 1e-9])
def test_an_infinite_limit_is_no_limit(start):
    path = layer.plan([[0, 0], [1, 5]], [1.0], start)
    assert path.within([1, math.inf], math.inf).duration.item() == pytest.approx(1.875)
    assert path.within(math.inf).duration == 1
    assert path.within(1e3, math.inf).duration.item() == pytest.approx(5 * 1.875e-3)


def test_results_have_the_dtype_of_the_points_and_no_argument_is_rounded():
    metres = [[500000.12, 5400000.10], [500000.30, 5400000.22]]
    for points in (metres, np.array(metres), list(np.array(metres)), torch.tensor(metres, dtype=torch.float64)):
        assert_close(layer(points, torch.ones(1), torch.arange(2.0)).tolist(), metres, rtol=0, atol=1e-9)
    for points in (np.float32([[0], [0], [1]]), torch.tensor([[0.0], [0], [1]])):
        late = layer.plan(points, [1e8 + 1, 1])(np.array([1e8 + 1, 1e8 + 2]))
        assert late.dtype == torch.float32 and late[:, 0].tolist() == pytest.approx([0, 1], abs=1e-6)
    assert layer.plan([[0], [1]], [0.3], end_velocity=2)(torch.tensor(0.3), 1).item() == pytest.approx(2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_path_never_changes(dtype):
    def described(path):
        retimed = path.within(9)
        return [path.points, path.durations, path.times, path.duration, path(0.3), path.jerk_cost(), retimed.points]

    arguments = [torch.tensor(x, dtype=dtype) for x in ([[0], [1], [0.5]], [1, 2], [0.5])]
    path = layer.plan(*arguments)
    before = copy.deepcopy(described(path))
    for tensor in arguments + described(path):
        tensor.mul_(3).resize_(0)
    assert_close(described(path), before, rtol=0, atol=0)
    with pytest.raises(AttributeError):
        path.points = before[0]


def test_the_kernels_refuse_shapes_that_disagree():
    def ones(*shape):
        return torch.ones(shape, dtype=torch.float64)

    for call in (
        lambda: spline_cpu.solve(ones(9, 2), ones(3), ones(1, 2), [0]),
        lambda: spline_cpu.solve(ones(4, 2), ones(3), ones(1, 2), [0, 1]),
        lambda: spline_cpu.evaluate(ones(2, 6, 2), ones(9), ones(5), 0, 0.0, torch.float64),
        lambda: spline_cpu.locate_bounds(ones(9, 6, 2), ones(3), 0),
    ):
        with pytest.raises(ValueError, match="do not agree"):
            call()


def test_a_path_survives_copying_and_pickling():
    path = line([0, 1, 2], [0, 1, 3])
    assert copy.deepcopy(path)(0.7) == pickle.loads(pickle.dumps(path))(0.7) == path(0.7)


@pytest.mark.parametrize("bad", [0.0, -1.0, math.nan, math.inf, 1e-15])
def test_a_bad_duration_is_refused_by_its_segment(bad):
    durations = torch.ones(2, 4)
    durations[1, 2] = bad
    with pytest.raises(ValueError, match=r"durations .* segment 2 of batch item \[1\]"):
        layer.plan(torch.zeros(5, 1), durations)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("points", torch.zeros(3)),
        ("points", torch.zeros(1, 2)),
        ("points", torch.zeros(3, 2, dtype=torch.int64)),
        ("points", torch.zeros(3, 2, dtype=torch.float16)),
        ("points", torch.full((3, 2), math.nan)),
        ("points", [[0, 1], [2]]),
        ("points", np.zeros((3, 2), complex)),
        ("points", [torch.zeros(2), torch.zeros(3)]),
        ("points", np.ma.masked_equal(np.eye(3), 1)),
        ("durations", torch.ones(3)),
        ("durations", 1.0),
        ("durations", None),
        ("durations", torch.ones(5, 2)),
        ("durations", torch.ones(2, dtype=torch.float64)),
        ("durations", torch.ones(2, device="meta")),
        ("start_velocity", torch.zeros(3)),
        ("start_acceleration", torch.zeros(5, 2)),
        ("end_velocity", math.inf),
        ("end_acceleration", torch.zeros(2, dtype=torch.float64)),
    ],
)
def test_plan_names_a_bad_argument(name, value):
    with pytest.raises(ValueError, match=f"^{name} "):
        layer.plan(**{"points": torch.zeros(4, 3, 2), "durations": torch.ones(2), name: value})


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("t", lambda path: path([0, math.nan])),
        ("t", lambda path: path(torch.zeros(3, 5))),
        ("t", lambda path: path(torch.zeros(5, dtype=torch.float64))),
        ("t", lambda path: path("soon")),
        ("order", lambda path: path(0, 4)),
        ("order", lambda path: path(0, 1.5)),
        ("order", lambda path: path.peak(-1)),
        ("within", lambda path: path.within()),
        ("velocity", lambda path: path.within(velocity=0)),
        ("acceleration", lambda path: path.within(acceleration=[1, 2, 3])),
        ("jerk", lambda path: path.within(jerk=[1, math.nan])),
    ],
)
def test_a_path_names_a_bad_argument(name, call):
    with pytest.raises(ValueError, match=f"^{name} "):
        call(layer.plan(torch.zeros(4, 3, 2), torch.ones(2)))
