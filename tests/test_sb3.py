"""The replay buffers, the example and the benchmark that need Stable-Baselines3."""

import dataclasses
import math
import runpy

import gymnasium as gym
import numpy as np
import pytest
from support import ROOT

from viatorch.envs import ViaPointAction

sb3 = pytest.importorskip("stable_baselines3")
buffers = pytest.importorskip("viatorch.envs.sb3")


def small():
    return {"buffer_size": 400, "policy_kwargs": {"net_arch": [16]}, "seed": 0, "device": "cpu"}


class Slide(gym.Env):
    """A goal environment. The point moves by the action, and pays its distance from the goal at each step."""

    action_space = gym.spaces.Box(-1, 1, (1,))
    observation_space = gym.spaces.Dict(
        {key: gym.spaces.Box(-99, 99, (1,)) for key in ("observation", "achieved_goal", "desired_goal")}
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.goal = np.zeros(1, np.float32), self.np_random.uniform(-3, 3, 1).astype(np.float32)
        return self.seen(), {}

    def step(self, action):
        self.x = self.x + action
        return self.seen(), float(self.compute_reward(self.x, self.goal, {})), False, False, {}

    def seen(self):
        return {"observation": self.x.copy(), "achieved_goal": self.x.copy(), "desired_goal": self.goal.copy()}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -abs(achieved_goal - desired_goal).sum(-1)


def slide(**options):
    return ViaPointAction(gym.wrappers.TimeLimit(Slide(), 30), **{"gamma": 0.9, "flatten": False} | options)


@pytest.mark.parametrize("name", ["DiscountBuffer", "DictDiscountBuffer", "HerDiscountBuffer"])
def test_each_sample_carries_the_discount_of_its_own_action(name):
    flatten = name == "DiscountBuffer"
    envs = sb3.common.vec_env.DummyVecEnv([lambda: slide(flatten=flatten)] * 2)
    policy = "MlpPolicy" if flatten else "MultiInputPolicy"
    model = sb3.SAC(policy, envs, replay_buffer_class=getattr(buffers, name), learning_starts=50, **small()).learn(54)
    batch = model.replay_buffer.sample(64)
    steps, wanted = (batch.discounts.log() / math.log(0.9)).round(), (5.5 + 4.5 * batch.actions[:, 1:]).round()
    assert batch.actions.shape == (64, 2) and (steps <= wanted).all()
    assert (steps == wanted).float().mean() > 0.7  # an episode's end cuts an action short


@pytest.mark.parametrize(("learner", "own"), [(sb3.SAC, {"ent_coef": 1e-9}), (sb3.TD3, {"policy_delay": 1})])
def test_the_critic_learns_the_value_that_the_wrappers_discount_gives(learner, own):
    """1 a step for ever, at 0.8 a step, is worth 5 however the steps are grouped."""
    still = gym.wrappers.TransformObservation(Slide(), lambda _: np.zeros(1, "f"), Slide.action_space)
    env = ViaPointAction(gym.wrappers.TransformReward(still, lambda _: 1), gamma=0.8)
    options = {"learning_rate": 0.03, "tau": 0.5, "batch_size": 32} | own
    model = learner("MlpPolicy", env, replay_buffer_class=buffers.DiscountBuffer, **options, **small()).learn(200)
    batch = model.replay_buffer.sample(50)
    assert model.critic(batch.observations, batch.actions)[0].detach().numpy() == pytest.approx(5, abs=0.5)


@pytest.mark.parametrize(
    ("options", "policy", "message"),
    [({"gamma": 1, "flatten": True}, "MlpPolicy", "should be below 1"), ({}, "MultiInputPolicy", "DictDiscountBuffer")],
)
def test_a_buffer_that_does_not_suit_the_wrapper_says_so(options, policy, message):
    with pytest.raises(ValueError, match=message):
        sb3.SAC(policy, slide(**options), replay_buffer_class=buffers.DiscountBuffer, **small()).learn(1)


def test_a_new_goal_gets_the_reward_that_the_whole_action_would_have_earned():
    first, second, results = slide(), slide(), []
    for env, seed in (first, 0), (second, 1):
        env.reset(seed=seed)
        results.append([env.step(action) for action in ([0.5, -1], [-1, 0.3], [1, 1])])
    achieved, infos = zip(*[(seen["achieved_goal"], info) for seen, *_, info in results[0]], strict=True)
    goals, rewards = zip(*[(seen["desired_goal"], reward) for seen, reward, *_ in results[1]], strict=True)
    assert first.compute_reward(np.array(achieved), np.array(goals), infos).tolist() == list(rewards)


@pytest.mark.filterwarnings("ignore")
def test_sb3s_own_checker_and_hindsight_replay_accept_a_goal_environment():
    pytest.importorskip("stable_baselines3.common.env_checker").check_env(slide())
    model = sb3.SAC("MultiInputPolicy", slide(), replay_buffer_class=sb3.HerReplayBuffer, learning_starts=30, **small())
    assert model.learn(32).replay_buffer.sample(8).observations["planner"].shape == (8, 1)


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return runpy.run_path(str(ROOT / "benchmarks" / "sb3.py"))


def test_ppo_reaches_the_flag_through_the_wrapper():
    assert runpy.run_path(str(ROOT / "examples" / "sb3_via_points.py"))["main"]() > 50


def test_the_benchmark_keeps_each_result_and_reports_a_capped_run_as_unsolved(script, tmp_path, monkeypatch):
    learners, report, name = script["LEARNERS"], script["report"], "miyamoto/ppo"
    tiny = dataclasses.replace(learners[name], cap=500, check_every=64, options={"n_steps": 64})
    monkeypatch.setitem(learners, name, tiny)
    script["train_missing"]([name], 1, tmp_path)
    (first,) = report.read(tmp_path)[name]
    script["train_missing"]([name], 2, tmp_path)
    results = report.read(tmp_path)
    assert results[name][0] == first  # with the same CPU time, so it was not run again
    assert 500 <= first["steps"] <= 500 + 64 * 4 and len(first["actions"]) == 720
    assert [cell.strip() for cell in report.tables(results).splitlines()[-1].split("|")[1:5]] == ["PPO", "2", "0", "-"]
    report.draw(results, tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["sb3_curves.png", "sb3_motions.png"]


def test_the_informed_view_is_symmetric_limited_and_still_at_the_goal(script):
    from beside_sb3.views import informed_miyamoto

    def push(state):
        env = informed_miyamoto(gym.make("viatorch/MiyamotoSwingUp-v0"))
        env.reset()
        env.unwrapped.plant.state.numpy()[:] = state
        env.fold(state)
        return env.step(np.ones(1))[0], env.state

    state = np.array([0.3, 2.4, math.pi / 2, -1])
    (seen, after), (mirror_seen, mirror_after) = push(state), push(-state)
    assert seen == pytest.approx(mirror_seen) and after == pytest.approx(-mirror_after)
    assert after[1] == pytest.approx(2.5)
    assert not push(np.zeros(4))[1].any()
