import copy
import math
import multiprocessing.reduction
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from support import run_in

from viatorch import load
from viatorch.envs import MiyamotoSwingUp
from viatorch.plants import KimuraCartPole, MiyamotoCartPole

MIYAMOTO, KIMURA = IDS = "viatorch/MiyamotoSwingUp-v0", "viatorch/KimuraSwingUp-v0"
both = pytest.mark.parametrize("name", IDS)
in_si_units = pytest.mark.filterwarnings("error", "ignore:.*(symmetric and normalized|infinity)")


def started(name, **options):
    env = gym.make(name, **options)
    env.reset(seed=0)
    return env


@both
@in_si_units
def test_gymnasiums_checker_passes(name):
    check_env(gym.make(name).unwrapped)


@both
@in_si_units
def test_sb3s_checker_passes(name):
    pytest.importorskip("stable_baselines3.common.env_checker").check_env(gym.make(name))


@pytest.mark.parametrize(
    ("name", "plant", "options"),
    [(MIYAMOTO, MiyamotoCartPole, {"length": 0.6}), (KIMURA, KimuraCartPole, {"pole_mass": 0.3, "track": 0.2})],
)
def test_an_environment_follows_the_eager_plant_with_the_same_options(name, plant, options):
    env, plant, rng = started(name, **options), plant(**options), np.random.default_rng(0)
    plant.reset(rng)
    for action in rng.uniform(-20, 20, (60, 1)):
        state, reward, terminated, _, info = env.step(action)
        outcome = plant.step(torch.tensor(action))
        assert state == pytest.approx(plant.state.numpy(), abs=1e-9)
        assert reward == pytest.approx(outcome.reward)
        assert (terminated, info) == (outcome.terminated, {"goal": outcome.goal, "bump": outcome.bump})
        assert state in env.observation_space


def test_an_acceleration_beyond_the_action_space_is_applied_in_full():
    env = started(MIYAMOTO)
    assert env.step([60.0])[0][:3] == pytest.approx([60 / 60**2 / 2, 1, -math.pi])


@pytest.mark.parametrize(
    ("name", "push", "steps", "ending"),
    [(MIYAMOTO, 0, 720, (False, True)), (MIYAMOTO, 15, 34, (True, False)), (KIMURA, 10, 3000, (False, True))],
)
def test_an_episode_ends_as_the_papers_task_does(name, push, steps, ending):
    env = started(name)
    endings = [env.step([push])[2:4] for _ in range(steps)]
    assert endings == [(False, False)] * (steps - 1) + [ending]


def test_a_loaded_controller_scores_what_the_summary_says(tmp_path):
    (summary,) = run_in(tmp_path, "via_point", "trials=600", "seed=2", "num_runs=1", "log_every=600")["runs"]
    env, control = gym.make(MIYAMOTO), load(tmp_path).controller()
    state, actions, goals, ends = env.reset()[0], [0.0], 0, [False]
    while not any(ends):
        action = control(state)
        state, _, *ends, info = env.step(action)
        actions.append(action[0])
        goals += info["goal"]
    assert max(map(abs, actions)) > env.action_space.high[0]
    assert goals / 60 == summary["score"] > 0
    assert abs(np.diff(actions)).max() * 60 == pytest.approx(summary["peak_jerk"])


@both
@pytest.mark.parametrize("dumps", [None, pickle.dumps, multiprocessing.reduction.ForkingPickler.dumps])
def test_a_copy_goes_on_from_the_same_state_and_leaves_the_original_alone(name, dumps):
    env = started(name)
    env.step([5.0])
    twin = pickle.loads(dumps(env)) if dumps else copy.deepcopy(env)
    assert [twin.step([3.0])[0].tolist() for _ in range(3)] == [env.step([3.0])[0].tolist() for _ in range(3)]


@pytest.mark.parametrize(
    ("action", "message"),
    [([math.nan], "not finite"), ([math.inf], "not finite"), ([1, 2], r"shape \(1,\), not \(2,\)"), ("up", "numbers")],
)
def test_a_bad_action_is_refused_and_changes_nothing(action, message):
    env = started(KIMURA)
    with pytest.raises(ValueError, match=f"^action .*{message}"):
        env.step(action)
    assert env.step(torch.ones(1, requires_grad=True))[0].tolist() == started(KIMURA).step(1)[0].tolist()


def test_a_bad_option_is_named():
    with pytest.raises(ValueError, match="^length"):
        gym.make(MIYAMOTO, length=-1)
    with pytest.raises(ValueError, match="^render_mode"):
        MiyamotoSwingUp("ansi")


@both
def test_the_picture_shows_the_cart_where_it_is(name):
    env = started(name, render_mode="rgb_array")
    for _ in range(25):
        x = env.step([10.0])[0][0]
    frame = env.render()
    columns = np.nonzero((frame == (0x1F, 0x77, 0xB4)).all(-1))[1]
    metres = 2 * env.unwrapped.plant.track + 1.2
    assert frame.dtype == np.uint8
    assert (columns.mean() / frame.shape[1] - 0.5) * metres == pytest.approx(x, abs=0.03)
