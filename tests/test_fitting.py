import math
import runpy

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.integrate import trapezoid
from scipy.interpolate import make_lsq_spline
from scipy.optimize import least_squares
from support import ROOT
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


def reach(s):
    return np.outer(10 * s**3 - 15 * s**4 + 6 * s**5, [0.3, 0.4])


def from_line(path, t, x, row):
    """How far the path strays from the straight line between this row and the next."""
    during = path(np.linspace(t[row], t[row + 1], 2000) - t[0]).numpy()
    return np.linalg.norm(during - np.linspace(x[row], x[row + 1], 2000), axis=1).max()


@pytest.mark.parametrize("ends", ["free", "rest"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(8))
def test_every_sample_is_within_the_tolerance_and_no_step_swings_out(seed, dtype, ends):
    t, x = (array.astype(dtype) for array in stroke(seed, count=2 + 5 * seed**2, dims=1 + seed % 3))
    middles, strides = (t[1:] + t[:-1]) / 2, np.linalg.norm(np.diff(x, axis=0), axis=1)
    for tolerance in (1e-3, 0.5, 2, 1000):
        path = fit_via_points(t, x, tolerance, ends)
        assert worst_distance(path, t, x) <= tolerance and not path.left_out.any()
        assert len(path.points) <= 1.2 * len(t) + 1 and path.points.numpy().dtype == dtype
        between = path(middles - t[0]).numpy() - (x[1:] + x[:-1]) / 2
        assert np.linalg.norm(between, axis=1).max() <= tolerance + strides.max()
    assert len(path.points) == 2


@pytest.mark.parametrize("options", [{"tolerance": 2}, {"count": 12}])
def test_at_rest_the_ends_are_the_samples_and_points_and_durations_describe_it_in_full(options):
    t, x = stroke()
    path = fit_via_points(t, x, ends="rest", **options)
    assert len(path.points) < len(t) / 10 and worst_distance(path, t, x) <= 2
    np.testing.assert_allclose(path.points[[0, -1]], x[[0, -1]], atol=1e-9)
    assert_close(MinimumJerk()(path.points, path.durations, t - t[0]), path(t - t[0]))


def test_free_ends_need_their_conditions_to_describe_it_in_full():
    t, x = stroke()
    path = fit_via_points(t, x, 2)
    assert_close(MinimumJerk().plan(path.points, path.durations, **path.end_conditions)(t - t[0]), path(t - t[0]))


def test_a_fit_with_free_ends_keeps_its_shape_at_another_pace():
    path = fit_via_points(*stroke(), 2).moved(goal=[0, 0])
    slow, shares = path.within(velocity=10), torch.linspace(0, 1, 50, dtype=torch.float64)
    assert slow.peak(1).max() == pytest.approx(10)
    assert_close(slow(shares * slow.duration), path(shares * path.duration))


@pytest.mark.parametrize("ends", ["free", "rest"])
def test_a_single_reach_needs_no_via_point(ends):
    s = np.linspace(0, 1, 50)
    assert len(fit_via_points(s, reach(s), 1e-9, ends).points) == 2


@pytest.mark.parametrize("count", [2, 3, 100])
def test_a_line_at_constant_speed_needs_two_points_and_no_acceleration(count):
    t = np.linspace(0, 2, count)
    path = fit_via_points(t, np.outer(t, [3, -1]), 1e-3)
    assert len(path.points) == 2 and path.peak(2).max() < 1e-6
    assert path(0.0, 1).tolist() == pytest.approx([3, -1])


@pytest.mark.parametrize("seed", range(5))
def test_no_acceleration_is_invented_at_the_ends_of_a_noisy_circle(seed):
    t = np.linspace(0, 5, 300)
    x = np.c_[np.cos(2 * t), np.sin(2 * t)] + np.random.default_rng(seed).normal(0, 0.002, (300, 2))
    assert fit_via_points(t, x, 0.01).peak(2).max() < 1.5 * 4


@pytest.mark.parametrize("tolerance", [None, 0.005])
@pytest.mark.parametrize("noise", [0, 0.001])
@pytest.mark.parametrize("cut", [0, 0.06])  # where the speed is 5% of its peak
def test_a_cut_or_noisy_reach_keeps_its_jerk_cost(cut, noise, tolerance):
    s = np.linspace(cut, 1 - cut, 200)
    truth = 0.25 * trapezoid((60 - 360 * s + 360 * s**2) ** 2, s)
    for seed in range(5):
        path = fit_via_points(s, reach(s) + np.random.default_rng(seed).normal(0, noise, (200, 2)), tolerance)
        assert 0.7 < path.jerk_cost() / truth < 1.4


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("gap", [5, 150, 1e5])
@pytest.mark.parametrize("seed", range(4))
def test_the_path_does_not_wander_during_a_gap_in_the_recording(seed, gap, dtype):
    t, x = stroke(seed)
    t[100:] += gap
    assert from_line(fit_via_points(t, x.astype(dtype), 2), t, x, 99) < 6


@pytest.mark.parametrize("options", [{"tolerance": 0.005}, {"tolerance": 1e-9}, {"count": 30}])
def test_a_gap_with_a_long_way_to_go_is_crossed_near_the_straight_line(options):
    t = np.r_[np.linspace(0, 1, 100), np.linspace(150, 151, 100)]
    x = np.c_[np.r_[t[:100], 3 - t[:100]], np.sin(5 * t) / 5]
    assert from_line(fit_via_points(t, x, **options), t, x, 99) < (0.1 if "count" in options else 0.07)


def test_missing_and_masked_rows_are_skipped_and_reported():
    t, x = stroke()
    missing = np.isin(np.arange(200), [7, 50, 51, 52, 53, 199])
    holes, expected = x.copy(), fit_via_points(t[~missing], x[~missing], 2).points
    holes[missing, 0] = np.nan
    masked = np.ma.masked_array(np.where(np.isnan(holes), 999, x).astype(int), np.isnan(holes))
    for given in holes, masked, list(masked), torch.tensor(holes), pd.DataFrame(holes).astype("Float64"):
        path = fit_via_points(t, given, 2)
        assert_close(path.points, expected)
        assert (path.left_out == missing).all()
    assert (fit_via_points(t, [masked, masked], count=5).left_out == missing).all()
    holes[missing] = np.nan
    assert_close(fit_via_points(np.where(missing, np.nan, t), holes, 2).points, expected)  # blank rows


def test_the_clock_starts_at_the_first_row_even_if_its_position_is_missing():
    t, x = stroke()
    x[:30] = np.nan
    path = fit_via_points(t, x, 2)
    assert np.linalg.norm(path(t - t[0]).numpy() - x, axis=1)[30:].max() <= 2
    assert np.linalg.norm(path(t[:30] - t[0]).numpy() - x[30], axis=1).max() < 6


@pytest.mark.parametrize("tolerance", [2, None])
@pytest.mark.parametrize("seed", range(3))
def test_a_trackers_jumps_are_left_out_and_named(seed, tolerance):
    t, x = stroke(seed, count=400)
    wild = np.isin(np.arange(400), [0, 30, 90, 91, 150, *range(200, 212), 300, 302, 399])
    jumpy = np.where(wild[:, None], x + [300, -2000], x)
    path, clean = fit_via_points(t, jumpy, tolerance, outliers=0.1), fit_via_points(t[~wild], x[~wild], tolerance)
    assert (path.left_out == wild).all() and len(path.points) <= len(clean.points) + 3
    assert np.linalg.norm(path(t - t[0]).numpy() - x, axis=1)[~wild].max() <= path.tolerance < 3
    assert (fit_via_points(t, jumpy, count=20, outliers=0.1).left_out == wild).all()
    assert 0 < fit_via_points(t, jumpy, 2, outliers=0.02).left_out.sum() <= 8


def test_outliers_leaves_a_clean_recording_and_a_lasting_step_alone():
    t, x = stroke(count=400)
    x[200:] += 100
    assert not fit_via_points(t, x, 2, outliers=0.3).left_out.any()


@pytest.mark.parametrize("options", [{"tolerance": 0.01}, {"count": 6}, {"tolerance": 0.01, "outliers": 0.05}])
def test_an_angle_that_wraps_is_fitted_as_if_it_did_not(options):
    t = np.linspace(0, 6, 300)
    x = np.c_[3 * t + np.sin(2 * t), 5 * t]
    wrapped = np.c_[(x[:, 0] + np.pi) % math.tau - np.pi, x[:, 1]]
    path = fit_via_points(t, wrapped, period=[math.tau, None], **options)
    assert_close(path.points, fit_via_points(t, x, **options).points)
    assert path.moved(goal=wrapped[-1] + 0.1).points[-1].numpy() == pytest.approx(x[-1] + 0.1)  # it keeps its turns


def test_each_column_can_have_a_tolerance_in_its_own_unit():
    t, x = stroke()
    path = fit_via_points(t, x * [1000, 0.001], [2000, 0.002])
    assert_close(path.points / torch.tensor([1000, 0.001], dtype=torch.float64), fit_via_points(t, x, 2).points)


def test_the_default_tolerance_follows_the_size_and_the_noise_of_the_data():
    t = np.linspace(0, 3, 300)
    x = 0.1 * np.c_[np.sin(3 * t), np.cos(5 * t)]
    metres, millimetres = fit_via_points(t, x), fit_via_points(t, 1000 * x + 5000)
    assert metres.tolerance == pytest.approx(0.005 * np.linalg.norm(np.ptp(x, axis=0)))
    assert_close(1000 * metres.points + 5000, millimetres.points)
    noisy = fit_via_points(t, x + np.random.default_rng(0).normal(0, 0.002, x.shape))
    assert 0.007 < noisy.tolerance < 0.012 and len(noisy.points) <= len(metres.points)
    for still in np.zeros((300, 2)), np.resize([0.3, 0.1 + 0.2], (300, 1)):
        assert len(fit_via_points(t, still).points) == 2


def test_columns_dates_and_whole_numbers_give_the_same_path():
    t, x = stroke(count=60)
    milliseconds, expected = np.round(1000 * t).astype(int), fit_via_points(t, x, 2)
    dates = np.datetime64("2024-05-01T12:00", "ms") + milliseconds
    table = pd.DataFrame({"x": x[:, 0], "y": x[:, 1].astype(int), "t": dates}, index=range(100, 160))
    for stamps in (
        dates,
        dates - dates[0],
        dates.tolist(),
        table.t,
        table.t.dt.tz_localize("UTC"),
        table.t - table.t.min(),
    ):
        path = fit_via_points(stamps, table[["x", "y"]], 2)
        assert_close(path(path.row_times), expected(t - t[0]))
    nanoseconds = 1_700_000_000 * 10**9 + milliseconds * 10**6
    for stamps in nanoseconds, nanoseconds.astype(np.uint64), torch.tensor(nanoseconds), nanoseconds.tolist():
        path = fit_via_points(stamps, torch.tensor(x).long(), 2)
        assert_close(path.times, 1e9 * expected.times)


def test_float64_times_go_with_float32_positions():
    t, x = stroke()
    t, x = torch.tensor(t + 1.3e9), torch.tensor(x).float()
    assert (fit_via_points(t, x, 2)(t - t[0]) - x).norm(dim=-1).max() <= 2


@pytest.mark.parametrize("first", [1.3e9, 1e6])
def test_stamps_that_float32_has_merged_are_refused(first):
    t, x = stroke()
    with pytest.raises(ValueError, match="^t has stamps that float32 has merged"):
        fit_via_points((t + first).astype(np.float32), x, 20)


def test_count_finds_the_via_points_and_timing_of_each_demonstration_in_a_batch():
    rng = np.random.default_rng(0)
    points, durations = rng.normal(size=(2, 3, 5, 4)), rng.uniform(0.8, 1.25, (2, 3, 4))
    t = np.linspace(0, durations.sum(-1), 100, axis=-1)
    path = fit_via_points(t, MinimumJerk()(points, durations, t), count=5, ends="rest")
    assert path.points.numpy() == pytest.approx(points, abs=1e-3)
    assert path.durations.numpy() == pytest.approx(durations, abs=1e-3)


def test_count_comes_near_the_least_squares_that_scipy_finds():
    t, x = stroke(count=150)
    path, t = fit_via_points(t, x, count=5), t - t[0]

    def errors(inner):
        return (make_lsq_spline(t, x, np.r_[[0] * 6, np.sort(inner), [t[-1]] * 6], 5)(t) - x).ravel()

    assert np.square(path(t).numpy() - x).sum() < 1.1 * 2 * least_squares(errors, path.times[1:-1].numpy()).cost


def test_a_batch_may_be_ragged_or_padded_with_nan_and_each_item_is_fitted_as_if_alone():
    (t, first), second = stroke(0), stroke(1)[1]
    batch = np.stack([first, second]).astype(np.float32)
    batch[1, 120:] = np.nan
    path, alone = fit_via_points(t, batch, count=8), fit_via_points(t[:120], batch[1, :120], count=8)
    assert path.points.shape == (2, 8, 2) and path.points.dtype == torch.float32
    assert_close((path.points[1], path.durations[1]), (alone.points, alone.durations))
    assert_close(fit_via_points([t, t[:120]], [batch[0], torch.tensor(batch[1, :120])], count=8).points, path.points)
    with pytest.raises(ValueError, match=r"batch item 1 has \(120,\) and \(200, 2\)"):
        fit_via_points([t, t[:120]], list(batch), count=8)
    batch[1] = np.nan
    with pytest.raises(ValueError, match=r"^x should have 2 or more rows .* batch item \[1\]"):
        fit_via_points(t, batch, count=8)


@pytest.mark.parametrize("rows", [2, 5])
def test_count_may_exceed_the_samples(rows):
    t, x = stroke(count=rows)
    path = fit_via_points(t, x, count=40)
    assert len(path.points) == 40 and worst_distance(path, t, x) < 0.1


@pytest.mark.parametrize("count", [5, 8, 16])
def test_count_does_not_swing_out_across_long_gaps(count):
    t, x = stroke(count=600)
    low, high = fit_via_points(t + 100 * (np.arange(600) // 150), x, count=count).bounds()
    assert max(*(x.min(0) - low.numpy()), *(high.numpy() - x.max(0))) <= 0.1 * np.linalg.norm(np.ptp(x, axis=0))


def test_the_imitation_example_reaches_goals_that_it_has_not_seen(tmp_path):
    learned, moved = runpy.run_path(str(ROOT / "examples" / "imitation.py"))["main"](tmp_path / "picture.png", 150)
    assert learned < 0.02 and learned < moved / 2


def test_the_benchmark_reads_columns_by_name(tmp_path, capsys):
    t, x = stroke(count=50)
    pd.DataFrame({"y": x[:, 1], "note": "a", "t": t, "x": x[:, 0]}).to_csv(tmp_path / "a.csv")
    np.savetxt(tmp_path / "b.csv", np.c_[t, x], delimiter=",")
    runpy.run_path(str(ROOT / "benchmarks" / "strokes.py"))["main"](sorted(tmp_path.glob("*.csv")), 2.0, 0.0)
    _, first, second, _ = capsys.readouterr().out.splitlines()
    assert first.split()[1:4] == ["50", "0", str(len(fit_via_points(t, x, 2).points))] and "header" in second


@pytest.mark.parametrize("ends", ["free", "rest"])
def test_a_long_float32_recording_does_not_drift(ends):
    t, x = (array.astype(np.float32) for array in stroke(count=10_000))
    path = fit_via_points(t, x, 2, ends)
    assert worst_distance(path, t, x) <= 2 and len(path.points) < len(t) / 25 and path.points.dtype == torch.float32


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


@pytest.mark.parametrize("apart", [0, 2e-16, 1e-9, 1e-6])
def test_stamps_that_are_nearly_equal_count_as_repeats(apart):
    t = np.insert(np.linspace(0, 2, 201), 101, 1 + apart)
    x = np.c_[t + 0.005 * (np.arange(202) == 101), np.sin(t)]
    with pytest.raises(ValueError, match="above 0.0025.*rows 100 to 101 share one time"):
        fit_via_points(t, x, 0.001)
    path = fit_via_points(t, x, 0.003)
    assert worst_distance(path, t, x) <= 0.003 and path.peak(1).max() < 1.1


def test_a_jump_between_stamps_that_are_merely_close_does_not_swing_out():
    t = np.insert(np.linspace(0, 2, 201), 101, 1 + 3e-5)
    x = np.c_[t + 0.005 * (np.arange(202) == 101), np.sin(t)]
    path = fit_via_points(t, x, 0.001)
    assert worst_distance(path, t, x) <= 0.001 and max(from_line(path, t, x, row) for row in range(95, 106)) < 0.01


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


def test_a_bare_column_is_told_how_to_become_a_table():
    t, x = stroke()
    with pytest.raises(ValueError, match=r"for one column, pass x\[:, None\]"):
        fit_via_points(t, x[:, 0], 2)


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
        ("t", ["0", "1", "2"]),
        ("t", [0, 1, math.inf]),
        ("x", [["a"], ["b"], ["c"]]),
        ("x", [[0], [1, 2], [3]]),
        ("x", np.full((3, 2), math.nan)),
        ("x", np.eye(3) * 1j),
        ("tolerance", [1, 1]),
        ("count", 1),
        ("count", 10**9),
        ("ends", "still"),
        ("outliers", 1),
        ("outliers", True),
        ("period", [1, 1]),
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
