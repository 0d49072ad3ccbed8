"""Gymnasium environments, and plants and rules written outside the package."""

import copy
import math
import pickle
import threading

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import AGENTS, assert_identical, learned, run_in

import viatorch
from viatorch.envs import GymPlant
from viatorch.experiment.config import settings_for
from viatorch.experiment.errors import ConfigError, RunError
from viatorch.experiment.folder import RunFolder
from viatorch.experiment.training import make_runs

pytestmark = pytest.mark.xdist_group("gym")


class Reach(gym.Env):
    """Move a point to the origin from a random start. The spaces are neither flat nor centred."""

    observation_space = gym.spaces.Box(-2, 2, (2, 1), np.float64)
    action_space = gym.spaces.Box(np.float32([[-1, 2]]), np.float32([[1, 6]]))

    def __init__(self, fault=None):
        self.fault, self.steps = fault, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point = self.np_random.uniform(-1, 1, (2, 1))
        return self.point, {}

    def step(self, action):
        assert action in self.action_space
        self.steps += 1
        self.point = np.clip(self.point + 0.1 * (action.T - [[0], [4]]), -2, 2)
        result = [self.point, -float(np.square(self.point).sum()), False, False, {}]
        return tuple(self.fault(result) if self.fault and self.steps == 150 else result)


gym.register("tests/Reach-v0", Reach, max_episode_steps=20, reward_threshold=-6)
REACH = "env=gym", "env.id=tests/Reach-v0", "num_runs=1"


def test_an_agent_learns_an_environment_object_with_two_actions_and_random_starts():
    trained = viatorch.train(env := gym.make("tests/Reach-v0"), "kimura", steps=30_000)
    assert trained.summary["steps"] == 30_000
    assert trained.summary["solved"] and trained.summary["first_success_steps"] % 20 == 0
    control, returns = trained.agent.controller(), []
    for seed in range(20):
        (seen, _), total = env.reset(seed=seed), 0.0
        control.reset()
        for _ in range(20):
            seen, reward, *_ = env.step(control(seen))
            total += reward
        returns.append(total)
    assert np.mean(returns) > -6  # standing still earns -13


@pytest.mark.parametrize("agent", sorted({*AGENTS} - {"kimura_6x6", "q_learning_12x6", "via_point_smooth"}))
def test_every_agent_takes_its_defaults_from_the_spaces(agent):
    (run,) = make_runs(
        settings_for(agent, *REACH, "engine=eager", "steps=60", "log_every=60", "env.test_episodes=1"), None
    )
    run.advance(threading.Event())
    assert run.error is None and run.finished and math.isfinite(run.verdict["score"])


def test_a_preset_gives_an_environment_object_the_commands_settings(tmp_path):
    options = {"steps": 200, "figures": False, "overrides": {"env.test_episodes": 1}, "engine": "eager"}
    viatorch.train(gym.make("Pendulum-v1"), "kimura", preset="pendulum", folder=tmp_path, **options)
    stored = RunFolder(tmp_path).read_config()["agent"]
    assert stored == settings_for("kimura", "env=pendulum").agent and stored["grid"]["boxes"] == [3, 3, 5]
    assert stored != settings_for("kimura", "env=gym", "env.id=Pendulum-v1").agent


def test_a_run_stopped_within_an_episode_finishes_it_and_resumes_exactly(tmp_path):
    job = "kimura", *REACH, "steps=500", "env.test_episodes=2"
    run_in(tmp_path / "alone", *job)
    (run,) = make_runs(settings_for(*job), RunFolder(tmp_path))
    run.loop.call("train_until")(27, 99, run.rng)
    run.suspend(math.inf)
    assert learned(run.path)["loop"]["steps"] == 40
    run_in(tmp_path, *job, resume=True)
    assert_identical(learned(run.path), learned(tmp_path / "alone/checkpoints/seed_0.pt"))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda result: 1 / 0, r"step\(\) failed: ZeroDivisionError"),
        (lambda result: [result[0] * math.nan, *result[1:]], "state is not finite"),
        (lambda result: [result[0], math.nan, *result[2:]], "reward is not finite"),
        (lambda result: [np.zeros(3), *result[1:]], r"step\(\) failed: ValueError"),
    ],
)
def test_a_failing_environment_stops_the_run_and_the_agent_is_saved(fault, message, tmp_path):
    with pytest.raises(RunError, match=f"{message}.*after 149 steps") as caught:
        viatorch.train(gym.wrappers.TimeLimit(Reach(fault), 20), "kimura", steps=10_000, folder=tmp_path)
    saved = viatorch.load(tmp_path)
    assert saved.critic.values.any()
    assert_identical(saved.state_dict(), caught.value.agents[0].state_dict())


def test_unbounded_and_unsupported_spaces_say_what_to_set():
    env = Reach()
    env.observation_space = gym.spaces.Box(np.array([-1, -np.inf]), np.array([1, np.inf]), dtype=np.float64)
    with pytest.raises(ConfigError, match=r"unbounded at \[1\]: set env.low and env.high.*via_point_auto"):
        viatorch.train(env, "kimura")
    bounds = {"env.low": [None, -3], "env.high": [None, 3], "env.max_episode_steps": 5}
    assert viatorch.train(env, "kimura", steps=10, overrides=bounds).agent.plant.high == [1, 3]
    with pytest.raises(ConfigError, match="action space should be a Box"):
        settings_for("kimura", "env=gym", "env.id=MountainCar-v0")
    with pytest.raises(ConfigError, match="env.id 'Pendlum-v1' cannot be made"):
        settings_for("kimura", "env=gym", "env.id=Pendlum-v1")


class Nested(gym.ObservationWrapper):
    """Reach, seen through every kind of space that flattens, with keys out of order."""

    def __init__(self, limit=2.0):
        super().__init__(gym.make("tests/Reach-v0"))
        box, spaces = gym.spaces.Box(-limit, limit, (1,), np.float64), gym.spaces
        rest = spaces.Tuple([spaces.Discrete(2, start=1), box, spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)])
        self.observation_space = spaces.Dict([("z", box), ("a", rest)])

    def observation(self, point):
        return {"a": (1 + int(point[0, 0] > 0), point[1], np.array([1, 2]), np.int8([0, 1])), "z": point[0]}


def test_nested_observations_are_flattened_as_gymnasium_does_also_after_load(tmp_path):
    options = {"steps": 200, "figures": False, "overrides": {"env.test_episodes": 2}}
    nested = viatorch.train(env := Nested(), "kimura", folder=tmp_path, **options)
    flat = viatorch.train(gym.wrappers.FlattenObservation(Nested()), "kimura", **options)
    assert_identical(nested.agent.state_dict(), flat.agent.state_dict())
    control, (seen, _) = viatorch.load(tmp_path).controller(), env.reset(seed=0)
    assert np.array_equal(control(seen), flat.agent.controller()(gym.spaces.flatten(env.observation_space, seen)))
    for bad in {"z": seen["z"]}, seen | {"z": np.zeros(2)}, seen | {"a": (0, *seen["a"][1:])}, None:
        with pytest.raises(ValueError, match="does not fit the observation space"):
            control(bad)


class Alternating(viatorch.Agent):
    compiles = False

    def act(self, state, rng):
        self.action[0] = 0.5 if self.action[0] <= 0 else -0.5
        self.action[1] = 4.0
        return bool(self.action[0] > 0)


def test_an_agent_that_needs_no_ranges_takes_an_unbounded_space_and_its_smoothness_is_reported():
    plant = GymPlant(Nested(np.inf), test_episodes=2)
    assert plant.spec.high[:4] == [math.inf, 1, 1, math.inf]
    trained = viatorch.train(plant, Alternating(plant.spec), steps=20)
    assert (trained.summary["action_change"], trained.summary["interval"]) == (math.sqrt(1 / 2), 2)
    assert trained.agent.controller()(plant.env.reset()[0]).shape == (1, 2)


class FrozenCritic(viatorch.BoxCritic):
    @viatorch.rule
    def finish(self, box, next_box, terminal):
        self.values[box] = 7.0
        return 0.0, 1.0


def test_a_rule_of_ones_own_trains_and_loads_only_if_allowed(tmp_path):
    plant, critic = viatorch.plants.KimuraCartPole(), {"agent.critic._target_": FrozenCritic}
    viatorch.train(plant, "kimura", steps=200, log_every=200, figures=False, overrides=critic, folder=tmp_path)
    with pytest.raises(ConfigError, match="allow="):
        viatorch.load(tmp_path)
    for allowed in FrozenCritic, "test_own_plants.FrozenCritic":
        assert set(viatorch.load(tmp_path, allow=[allowed]).critic.values.tolist()) == {0, 7}


def test_a_controller_refuses_a_bad_state_and_leaves_its_agent_alone():
    agent = viatorch.train(viatorch.plants.KimuraCartPole(), "kimura", steps=2000, log_every=2000).agent
    before, control = {name: tensor.clone() for name, tensor in agent.state_dict().items()}, agent.controller()
    with pytest.raises(ValueError, match=r"state should have shape \(4,\)"):
        control([0.0, 0.0, 3.0])
    with pytest.raises(ValueError, match="state is not finite"):
        control([0.0, math.nan, 3.0, 0.0])
    action = control(torch.tensor([0.0, 0.0, 3.0, 0.0]))
    assert action.shape == (1,) and action != 0
    assert control(np.array([0, 0, 3 + 4 * math.pi, 0])) == pytest.approx(action)
    assert_identical(agent.state_dict(), before)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda control: pickle.loads(pickle.dumps(control))])
def test_a_copy_of_a_controller_goes_on_by_itself(clone):
    control = viatorch.train(viatorch.plants.KimuraCartPole(), "kimura", steps=2000, log_every=2000).agent.controller()
    states = np.random.default_rng(0).normal(0, 0.3, (20, 4)) + [0, 0, 3, 0]
    control(states[0])
    twin, expected = clone(control), [control(state).item() for state in states]
    assert [twin(state).item() for state in states] == expected and len(set(expected)) > 10


class Windy(viatorch.Plant):
    def __init__(self, reward=0.0):
        super().__init__(dt=1, low=[-1], high=[1], action_low=[-1], action_high=[1], horizon=10)
        self.reward = reward

    @viatorch.rule
    def reset(self, rng):
        self.state.zero_()

    @viatorch.rule
    def step(self, action, rng):
        self.state[0] = float(action[0]) + rng.normal()
        return viatorch.Outcome(self.reward - abs(float(self.state[0])))

    def judge(self, episodes):
        return {"score": episodes[0].rewards.sum(), "solved": episodes[0].rewards.sum() > 0}  # NumPy's own types


def test_a_noisy_plant_resumes_from_python_to_the_result_of_one_run(tmp_path):
    options = {"seed": np.int64(3), "engine": "eager", "figures": False, "log_every": 50, "check_every": None}
    whole = viatorch.train(Windy(), "kimura", steps=200, **options)
    viatorch.train(Windy(), "kimura", steps=100, folder=tmp_path, **options)
    with pytest.raises(ConfigError, match="seed cannot change"):
        viatorch.train(Windy(), "kimura", steps=200, folder=tmp_path, resume=True, **options | {"seed": 4})
    resumed = viatorch.train(Windy(), "kimura", steps=200, folder=tmp_path, resume=True, **options)
    assert_identical(resumed.history, whole.history)
    assert_identical(viatorch.load(tmp_path).state_dict(), whole.agent.state_dict())


def test_a_plant_that_fails_at_once_or_never_ends_is_named():
    with pytest.raises(RunError, match="reward is not finite, after 0 steps"):
        viatorch.train(Windy(math.nan), "kimura", engine="eager")
    with pytest.raises(RunError, match="set env.max_episode_steps.*after 100,000 steps"):
        viatorch.train(Reach(), "kimura", trials=1)
