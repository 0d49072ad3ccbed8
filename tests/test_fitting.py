import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from viatorch import MinimumJerk, fit_via_points


def stroke(seed=0, count=200, dims=2):
    """A wavy movement that is under way at both ends, on uneven millisecond stamps and whole pixels."""
    rng = np.random.default_rng(seed)
    t = rng.integers(1, 30, count).cumsum() / 1000
    waves = np.sin(t[:, None, None] * rng.uniform(1, 7, (dims, 3)) + rng.uniform(0, 6, (dims, 3)))
    return t, (15 * waves.sum(-1)).round()


def worst_distance(path, t, x):
    return np.linalg.norm(path(t - t[0]).numpy() - x, axis=1).max()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(8))
def test_every_sample_is_within_the_tolerance(seed, dtype):
    t, x = (array.astype(dtype) for array in stroke(seed, count=2 + 5 * seed**2, dims=1 + seed % 3))
    for tolerance in (1e-3, 0.5, 2, 1000):
        path = fit_via_points(t, x, tolerance)
        assert worst_distance(path, t, x) <= tolerance
        assert len(path.points) <= len(t) and path.points.numpy().dtype == dtype
    assert len(path.points) == 2


def test_a_stroke_needs_few_via_points_and_they_describe_it_in_full():
    t, x = stroke()
    path = fit_via_points(t, x, 2)
    assert len(path.points) < len(t) / 10
    np.testing.assert_allclose(path.points[[0, -1]], x[[0, -1]], atol=1e-9)
    assert_close(MinimumJerk()(path.points, path.durations, t - t[0]), path(t - t[0]))


def test_a_single_reach_needs_no_via_point():
    s = np.linspace(0, 1, 50)
    assert len(fit_via_points(s, np.outer(10 * s**3 - 15 * s**4 + 6 * s**5, [3, 4]), 1e-9).points) == 2


@pytest.mark.parametrize("seed", range(4))
def test_the_path_does_not_wander_during_a_gap_in_the_recording(seed):
    t, x = stroke(seed)
    t[100:] += 5
    during = fit_via_points(t, x, 2)(np.linspace(t[99], t[100], 500) - t[0]).numpy()
    assert np.linalg.norm(during - np.linspace(x[99], x[100], 500), axis=1).max() < 6


def test_a_long_float32_recording_does_not_drift():
    t, x = (array.astype(np.float32) for array in stroke(count=10_000))
    path = fit_via_points(t, x, 2)
    assert worst_distance(path, t, x) <= 2 and len(path.points) < len(t) / 10


def test_lists_tensors_and_clock_times_are_accepted():
    t, x = stroke(count=40)
    expected = fit_via_points(t, x, 2).points
    assert_close(fit_via_points(t.tolist(), x.astype(int).tolist(), 2).points, expected)
    assert_close(fit_via_points(torch.tensor(t), torch.tensor(x, requires_grad=True), torch.tensor(2)).points, expected)
    clock = t + 1.8e9
    assert worst_distance(fit_via_points(clock, torch.tensor(x).float(), 2), clock, x) <= 2


def test_repeated_time_stamps_fit_unless_the_tolerance_rules_them_out():
    t, x = stroke()
    t[[1, 51, 199]] = t[[0, 50, 198]]
    x[[1, 51, 199]] = x[[0, 50, 198]] + [[1, 0], [0, 3], [1, 1]]
    for tolerance in (2, 1.501):
        assert worst_distance(fit_via_points(t, x, tolerance), t, x) <= tolerance
    with pytest.raises(ValueError, match="tolerance should be above 1.5, not 1.4: rows 50 to 51"):
        fit_via_points(t, x, 1.4)


def test_time_stamps_that_differ_only_by_rounding_count_as_repeats():
    with pytest.raises(ValueError, match="rows 1 to 2 share one time"):
        fit_via_points([0, 0.3, 0.1 + 0.2, 1], [[0], [1], [3], [4]], 0.5)


def test_many_samples_at_one_time_need_only_the_smallest_ball_around_them():
    angles = np.array([0, 0.1, 0.2, 0.3, 2.2, 4.3])  # on a unit circle, with their mean far from its centre
    t, x = np.r_[0, np.ones(6), 2], np.r_[[[-5, 0]], np.c_[np.cos(angles), np.sin(angles)], [[5, 0]]]
    assert worst_distance(fit_via_points(t, x, 1.001), t, x) <= 1.001
    with pytest.raises(ValueError, match="rows 1 to 6"):
        fit_via_points(t, x, 0.999)


def test_a_tolerance_below_the_rounding_of_the_dtype_is_refused():
    t, x = stroke()
    with pytest.raises(ValueError, match="tolerance 1e-16 is lost in the rounding"):
        fit_via_points(t, x, 1e-16)


def test_time_that_runs_backwards_is_refused_by_its_row():
    t, x = stroke()
    t[17] = t[16] - 0.02
    with pytest.raises(ValueError, match="t runs backwards at row 17"):
        fit_via_points(t, x, 2)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("t", [0]),
        ("t", [[0, 1, 2]]),
        ("t", [1, 1, 1]),
        ("t", [0, math.nan, 2]),
        ("t", torch.arange(3, dtype=torch.float64)),
        ("x", torch.zeros(3)),
        ("x", torch.zeros(4, 2)),
        ("x", torch.full((3, 2), math.inf)),
        ("tolerance", 0),
        ("tolerance", math.nan),
    ],
)
def test_a_bad_argument_is_named(name, value):
    with pytest.raises(ValueError, match=f"^{name} "):
        fit_via_points(**{"t": [0, 1, 2], "x": torch.eye(3), name: value})


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_recording_on_the_gpu_gives_a_path_there():
    t, x = map(torch.tensor, stroke())
    assert_close(fit_via_points(t.cuda(), x.cuda(), 2).points, fit_via_points(t, x, 2).points.cuda())
