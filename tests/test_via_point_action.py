import copy
import math
import multiprocessing.reduction
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Sequence
from gymnasium.utils.env_checker import check_env
from scipy.interpolate import make_interp_spline

from viatorch import MinimumJerk
from viatorch.envs import ViaPointAction

DRIVES = ["position", "velocity", "acceleration"]
KINDS = [(drives, False) for drives in DRIVES] + [("position", True), ("velocity", True)]


class Probe(gym.Env):
    """Keeps its actions, pays 1 a step, and shows how many steps it has had."""

    def __init__(self, space=None, ends_after=None, observation_space=None):
        self.action_space = space or Box(-1, 1, (1,), np.float64)
        self.observation_space = observation_space or Box(0, 1e6, (1,), np.float64)
        self.ends_after = ends_after

    def reset(self, *, seed=None, options=None):
        self.actions = []
        return np.zeros(1), {}

    def step(self, action):
        assert action in self.action_space and action.dtype == self.action_space.dtype
        self.actions.append(action)
        count = len(self.actions)
        return np.array([count], float), 1.0, count == self.ends_after, False, {"count": count}


def wrapped(env=None, **options):
    env = ViaPointAction(env or Probe(), **options)
    env.reset(seed=0)
    return env


def lasting(steps):
    """The action for this duration, between the default 1 and 10 steps."""
    return (steps - 1) / 4.5 - 1


def test_a_time_limit_stops_a_segment_at_once_as_truncated():
    env = wrapped(gym.wrappers.TimeLimit(Probe(), 5))
    seen, reward, terminated, truncated, info = env.step([1, lasting(8)])
    assert (len(env.unwrapped.actions), info["plant_steps"], reward, terminated, truncated) == (5, 5, 5, False, True)
    assert seen == pytest.approx([5, env.unwrapped.actions[-1][0]])


def test_termination_stops_a_segment_at_once():
    _, reward, terminated, truncated, info = wrapped(Probe(ends_after=2), gamma=0.5).step([1, 1])
    assert (reward, terminated, truncated) == (1.5, True, False)
    assert info == {"count": 2, "plant_steps": 2, "discount": 0.25, "clipped": False}


def test_rewards_are_discounted_within_an_action():
    _, reward, *_, info = wrapped(gamma=0.9).step([0, lasting(3)])
    assert (reward, info["discount"]) == pytest.approx((2.71, 0.729))


@pytest.mark.parametrize(("duration", "steps"), [(0.3, 3), (0.7, 7), (0.1, 1), (0.24, 2), (0.26, 3)])
def test_a_duration_is_rounded_to_the_nearest_step(duration, steps):
    assert wrapped(dt=0.1, min_duration=duration, max_duration=duration).step([0, 0])[4]["plant_steps"] == steps


@pytest.mark.parametrize(("drives", "tentative"), KINDS)
def test_the_same_seed_gives_the_same_episode(drives, tentative):
    env = ViaPointAction(gym.make("Pendulum-v1"), drives=drives, tentative=tentative)
    actions = np.random.default_rng(0).uniform(-1, 1, (10, *env.action_space.shape))
    first, second = ([env.reset(seed=3)[0]] + [env.step(action)[0] for action in actions] for _ in range(2))
    assert np.array_equal(first, second)


def test_the_default_curve_is_the_minimum_jerk_layers():
    env, points = wrapped(Probe(Box(-2, 6, (3,), np.float64))), np.array([[0, 0, 0], [4, -2, 6.0], [2, 2, 3]])
    for point, steps in zip(points[1:], (4, 9), strict=True):
        env.step([*(point - 2) / 4, lasting(steps)])
    layer = MinimumJerk()
    curves = (
        layer(points[:2], np.array([4.0]), np.arange(1.0, 5)),
        layer(points[1:], np.array([9.0]), np.arange(1.0, 10)),
    )
    assert np.array(env.unwrapped.actions) == pytest.approx(np.concatenate(curves))


@pytest.mark.parametrize(("drives", "tentative"), KINDS)
def test_the_inner_actions_and_the_planners_state_follow_scipys_splines(drives, tentative):
    """Least jerk makes a position quintic, a velocity cubic and an acceleration linear."""
    rng, order, dt, centre, radius = np.random.default_rng(1), DRIVES.index(drives), 0.05, 10, 40
    probe = Probe(Box(centre - radius, centre + radius, (2,), np.float64))
    env = wrapped(probe, drives=drives, tentative=tentative, dt=dt)
    state = np.zeros((3 - order, 2))  # the driven quantity and its derivatives
    for _ in range(12):
        points, steps = rng.uniform(-5, 5, (1 + tentative, 2)), rng.integers(5, 11, 1 + tentative)
        seen, *_, info = env.step(np.c_[(points - centre) / radius, lasting(steps)].ravel())
        ends = [(k, state[k]) for k in range(1, 3 - order)], [(k, np.zeros(2)) for k in range(1, 3 - order)]
        knots, t = np.r_[0, steps.cumsum()] * dt, np.arange(steps[0] + 1) * dt
        spline = make_interp_spline(knots, [state[0], *points], 5 - 2 * order, bc_type=ends if order < 2 else None)
        expected = np.diff(spline.antiderivative()(t), axis=0) / dt if order else spline(t[1:])
        assert np.array(probe.actions[-info["plant_steps"] :]) == pytest.approx(expected)
        state = np.array([spline(t[-1], k) for k in range(3 - order)])
        shown = [(state[0] - centre) / radius] + [state[k] * (5.5 * dt) ** k / radius for k in range(1, 3 - order)]
        assert seen[1:] == pytest.approx(np.ravel(shown if tentative else shown[0]), abs=1e-9)


@pytest.mark.parametrize(("drives", "tentative"), KINDS)
@pytest.mark.parametrize("shape", [(1,), (2, 3)])
def test_inner_actions_and_observations_stay_in_their_spaces(drives, tentative, shape):
    """The probe checks its actions. Only a curve that passes through its via-points can overshoot."""
    env = wrapped(Probe(Box(0.1, 0.7, shape, np.float32)), drives=drives, tentative=tentative, dt=0.01)
    actions = np.random.default_rng(0).normal(size=(200, *env.action_space.shape)).clip(-1, 1)
    results = [env.step(action) for action in actions]
    assert all(seen in env.observation_space for seen, *_ in results)
    assert any(info["clipped"] for *_, info in results) == tentative


@pytest.mark.parametrize("dt", [1e-300, 1, 1e300])
def test_no_unit_of_time_and_no_run_of_overshoots_makes_an_inner_action_nan(dt):
    env = wrapped(tentative=True, dt=dt, max_duration=40 * dt)
    for i, (via, beyond) in enumerate(np.random.default_rng(0).uniform(-1, 1, (100, 2))):
        seen = env.step([via, (-1) ** i, beyond, (-1) ** i])[0]
        assert env.unwrapped.actions[-1] == pytest.approx(via, abs=1e-6) and abs(seen[1:]).max() < 1e6


def test_a_segment_never_outruns_its_buffers():
    rng = np.random.default_rng(0)
    for _ in range(40):
        dt = 10 ** rng.uniform(-4, 2)
        shortest, longest = np.sort(rng.integers(2, 12, 2)) / 2  # halves, where rounding is closest
        env = wrapped(dt=dt, min_duration=shortest * dt, max_duration=longest * dt)
        for duration, wanted in (-1e308, shortest), (1e308, longest):
            assert abs(env.step([0, duration])[4]["plant_steps"] - wanted) <= 0.5
            assert env._planner.length <= len(env._planner.samples)


def test_an_action_outside_the_space_is_clipped_and_reported():
    env, action = wrapped(), np.array([7.0, 1e300])
    info = env.step(action)[4]
    assert (info["clipped"], info["plant_steps"], env.unwrapped.actions[-1][0]) == (True, 10, pytest.approx(1))
    assert action[0] == 7
    assert not env.step([1, 1])[4]["clipped"]


def test_low_and_high_narrow_the_via_points_or_bound_an_open_space():
    env = wrapped(Probe(Box(-np.inf, np.inf, (2,))), low=[-1, 2], high=4)
    assert env.reset()[0] == pytest.approx([0, -0.6, -1])  # at zero, or as near as allowed
    env.step([-1, 1, 0])
    assert env.unwrapped.actions[-1].tolist() == [-1, 4]


def test_the_curve_can_start_where_the_observation_says():
    env = wrapped(start=lambda seen: seen + 0.5)
    env.step([0.5, 1])
    assert np.ravel(env.unwrapped.actions) == pytest.approx([0.5] * 10)


def test_a_dictionary_of_observations_is_flattened():
    space = Dict(a=Box(0, 9, (1,)), b=Discrete(2))
    env = wrapped(gym.wrappers.TransformObservation(Probe(), lambda seen: {"a": seen, "b": 1}, space))
    seen = env.step([0.5, lasting(2)])[0]
    assert seen.tolist() == [2, 0, 1, 0.5] and seen in env.observation_space


def test_without_flattening_the_planners_state_is_one_more_key():
    space = Dict(a=Box(0, 9, (1,), np.float64), b=Discrete(2))
    keyed = gym.wrappers.TransformObservation(Probe(), lambda seen: {"a": seen, "b": 1}, space)
    for inner, expected in (keyed, {"a": [2], "b": 1}), (Probe(), {"observation": [2]}):
        env = wrapped(inner, flatten=False)
        seen = env.step([0.5, lasting(2)])[0]
        assert seen == expected | {"planner": [0.5]} and seen in env.observation_space


@pytest.mark.parametrize(
    ("action", "message"),
    [([math.nan, 0], "not finite"), ([0, math.inf], "not finite"), ([0], r"shape \(2,\)"), ([10**400, 0], "numbers")],
)
def test_a_bad_action_is_refused_before_any_step(action, message):
    env = wrapped()
    with pytest.raises(ValueError, match=f"^action .*{message}"):
        env.step(action)
    assert env.unwrapped.actions == []


@pytest.mark.parametrize(
    ("probe", "options", "message"),
    [
        (Probe(Discrete(2)), {}, "action space should be a Box"),
        (Probe(Box(0, 3, (1,), int)), {}, "action space should be a Box of real"),
        (Probe(Box(-np.inf, 1, (2,))), {}, r"unbounded at \[0, 1\]: set low and high"),
        (Probe(observation_space=Sequence(Discrete(2))), {}, "observation space should flatten"),
        (Probe(observation_space=Dict(planner=Discrete(2))), {"flatten": False}, "already has the key 'planner'"),
        (None, {"high": 2}, "^low should be below high, and both within"),
        (None, {"low": [0, 0]}, "^low should be one value or 1"),
        (None, {"gamma": 1.1}, "^gamma"),
        (None, {"drives": "jerk"}, "^drives"),
        (None, {"min_duration": 0}, "^min_duration"),
        (None, {"min_duration": 0.1, "max_duration": 0.5}, "^min_duration .* set dt"),
        (None, {"min_duration": 11}, "^max_duration should be at least"),
        (None, {"max_duration": 1e12}, "^max_duration should be at most"),
        (None, {"drives": "acceleration", "tentative": True}, "^tentative"),
        (None, {"start": lambda seen: [0, 0]}, r"^start\(observation\) should have shape"),
    ],
)
def test_a_bad_setting_is_named(probe, options, message):
    with pytest.raises(ValueError, match=message):
        wrapped(probe, **options)


@pytest.mark.filterwarnings("error", "ignore:.*(infinity|different from the unwrapped)")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Pendulum-v1", {}),
        ("MountainCarContinuous-v0", {"tentative": True}),
        ("viatorch/MiyamotoSwingUp-v0", {"drives": "acceleration", "dt": 1 / 60}),
        ("viatorch/KimuraSwingUp-v0", {"drives": "velocity"}),
    ],
)
def test_both_checkers_pass(name, options):
    env = ViaPointAction(gym.make(name, disable_env_checker=True), **options)
    check_env(env, skip_render_check=not name.startswith("viatorch"), skip_close_check=True)
    pytest.importorskip("stable_baselines3.common.env_checker").check_env(env)


def pendulum():
    return ViaPointAction(gym.make("Pendulum-v1", max_episode_steps=12), gamma=0.9, max_duration=7, tentative=True)


@pytest.mark.parametrize("dumps", [None, pickle.dumps, multiprocessing.reduction.ForkingPickler.dumps])
def test_a_copy_goes_on_from_the_same_state_and_leaves_the_original_alone(dumps):
    env, action = pendulum(), [0.5, -0.8, -0.5, 0]
    env.reset(seed=0)
    env.step([-0.5, 0, 0, 0])
    twin = pickle.loads(dumps(env)) if dumps else copy.deepcopy(env)
    assert [twin.step(action)[0].tolist() for _ in range(2)] == [env.step(action)[0].tolist() for _ in range(2)]


def test_the_spec_makes_the_same_wrapper_again():
    envs = pendulum(), gym.make(gym.envs.registration.EnvSpec.from_json(pendulum().spec.to_json()))
    for env in envs:
        env.reset(seed=0)
    first, second = (env.step([0.5, 1, 0, 0]) for env in envs)
    assert first[0].tolist() == second[0].tolist() and first[1:] == second[1:]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("vector", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
def test_in_a_vector_environment_each_keeps_its_own_time(vector):
    actions, alone = np.array([[0.5, -1, 0, 0], [-0.5, 1, 0, 0]], np.float32), pendulum()
    alone.reset(seed=5)
    expected = [alone.step(actions[1])[0], alone.step(actions[1])[0], alone.reset()[0], alone.step(actions[1])[0]]
    envs = vector([pendulum, pendulum])
    envs.reset(seed=4)
    results = [envs.step(actions) for _ in range(4)]
    envs.close()
    assert [info["plant_steps"].tolist() for *_, info in results] == [[1, 7], [1, 5], [1, 0], [1, 7]]
    assert np.array_equal([seen[1] for seen, *_ in results], expected)
