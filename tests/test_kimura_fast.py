import math

import gymnasium
import numpy as np
import pytest
import torch

import viatorch
from viatorch.agents.kimura_fast import FastKimuraAgent
from viatorch.experiment.config import settings_for
from viatorch.experiment.training import make_runs, train_in_memory
from viatorch.learners import BoxActorCritic, BoxFeatures
from viatorch.plants import Outcome, PlantSpec

DAMPING = 1e-4
SPEC = PlantSpec(dt=0.1, low=[-3], high=[3], period=[0], action_low=[-4, 1], action_high=[4, 5])


def tensor(*values):
    return torch.tensor(values, dtype=torch.float64)


def encode(features, *state):
    code = torch.zeros(len(state) + 2, dtype=torch.float64)
    side = features.encode(tensor(*state), code)
    return pytest.approx([*code.tolist(), side])


def test_a_code_is_the_box_its_coordinates_in_box_widths_and_a_constant():
    features = BoxFeatures([2, 3], [0, -3], [4, 3], constant=0.7)
    assert encode(features, 3.5, -1.5) == [3, 0.25, 0.25, 0.7, 1]
    assert encode(features, -2.0, 0.0) == [1, -1.5, 0, 0.7, 1]  # outside the grid


def test_the_goals_box_alone_measures_from_the_goal_and_has_no_constant():
    features = BoxFeatures(3, [-3], [3], goal=[0.5])
    assert encode(features, 0.5) == [1, 0, 0, 1]
    assert encode(features, -0.5) == [1, -0.5, 0, 1]
    assert encode(features, 1.5) == [2, -0.25, 0.6, 1]


def test_a_mirror_image_has_the_same_code_and_the_other_side():
    features = BoxFeatures([2, 3], [0, -3], [4, 3], mirror=[1, -1], mirror_by=1)
    assert encode(features, 3.5, 1.5) == [5, 0.25, -0.25, 0.6, 1]
    assert encode(features, 3.5, -1.5) == [5, 0.25, -0.25, 0.6, -1]


def random_learner():
    options = {"goal": [0.2, 0, 0], "mirror": [1, -1, -1], "mirror_by": 1}
    learner = BoxActorCritic(
        BoxFeatures([1, 3, 2], [-1, -math.pi, -2], [1, math.pi, 2], [0, math.tau, 0], **options), 2
    )
    generator = torch.Generator().manual_seed(0)
    for weight in learner.parameters():
        weight.data.normal_(generator=generator)
    return learner, 3 * torch.randn(50, 3, dtype=torch.float64, generator=generator)


def test_the_batched_forward_agrees_with_the_rules():
    learner, states = random_learner()
    action, code = torch.zeros(2, dtype=torch.float64), torch.zeros(5, dtype=torch.float64)
    for state, actions, value in zip(states, *learner(states), strict=True):
        learner.control(state, action)
        learner.features.encode(state, code)
        estimate = learner._value(code, learner._products(code))
        assert [*action.tolist(), estimate] == pytest.approx([*actions.tolist(), value.item()])


def test_forward_has_the_gradients_of_finite_differences():
    learner, states = random_learner()
    assert torch.autograd.gradcheck(learner, states[:6].clone().requires_grad_())


def line(actions=1, **options):
    """Boxes of width 2 around -2, 0 and 2, with a constant of 1: the state 3 has the inputs (0.5, 1) in box 2."""
    return BoxActorCritic(BoxFeatures(3, [-3], [3], constant=1), actions, **{"gamma": 0.5, "replays": 0} | options)


class Draws:
    """Stands in for a generator, with chosen draws."""

    def __init__(self, *draws):
        self.standard_normal = iter(draws).__next__


def decide(learner, state, noise, rewards, next_state, terminal=False):
    noise = np.atleast_1d(noise) / learner.sigma
    learner.choose(tensor(state), Draws(*noise), torch.zeros(len(noise), dtype=torch.float64))
    for reward in rewards:
        learner.earn(reward)
    return learner.update(tensor(next_state), terminal)


def test_a_good_decision_draws_its_box_alone_towards_its_return_and_its_action():
    learner = line(critic_lr=0.5, actor_lr=0.25)
    assert decide(learner, 3, 0.4, [3, 6], 0, terminal=True) == 3 + 0.5 * 6
    products, inputs = np.array([0.25, 0.5, 1]), np.array([0.5, 1])
    np.testing.assert_allclose(learner.critic[2].detach(), 0.5 * 6 * products / (1.3125 + DAMPING))
    np.testing.assert_allclose(learner.gains[2, 0].detach(), 0.25 * 0.4 * inputs / (1.25 + DAMPING))
    assert not any(weight[:2].any() for weight in learner.parameters())


@pytest.mark.parametrize(("noise", "weight"), [([0.3], 1), ([-0.9], 0.2), ([0.3, -0.3], 1), ([0.6, 0], 2 / 3)])
def test_a_bad_decision_repels_and_counts_for_less_the_further_off_its_action_is(noise, weight):
    learner = line(len(noise), critic_lr=0.1, actor_lr=0.1, retreat=2, reach=0.3)
    decide(learner, 3, noise, [-5], 0, terminal=True)
    actions, value = learner(tensor(3))
    assert value.item() == pytest.approx(0.1 * weight * -5, rel=1e-3)
    assert actions.tolist() == pytest.approx([-0.1 * weight * n for n in noise], rel=1e-3)


def test_a_controller_past_its_limit_is_drawn_back_even_with_no_td_error():
    learner = line(actor_lr=0.5, pull=0.2)
    learner.gains.data[1, 0, 1] = 4
    assert decide(learner, 0, -0.5, [0], 0) == 0
    assert learner.memory.actions[0].item() == pytest.approx(0.5)  # the noise is added to the limited action
    assert learner.gains[1, 0].tolist() == pytest.approx([0, 4 - 0.5 * 0.2 * 3], rel=1e-4)


def test_rewards_are_measured_from_the_goals_and_the_end_reward_goes_on_for_ever():
    td = decide(line(goal_reward=1, end_reward=-1), 0, 0, [0, 3], 0, terminal=True)
    assert td == pytest.approx(sum(0.5**t * (reward - 1) for t, reward in enumerate([0, 3] + [-1] * 60)))


@pytest.mark.parametrize(("estimate", "used"), [(100, 6), (1, 1), (-100, -2)])
def test_the_next_value_stays_within_what_the_decisions_so_far_allow(estimate, used):
    learner = line(critic_lr=0)
    learner.critic.data[1, 2] = estimate
    decide(learner, 2, 0, [3, 3], 2)
    assert decide(learner, 2, 0, [-1], 0) == pytest.approx(-1 + 0.5 * used)


@pytest.mark.parametrize("averaging", [1, 3, None])
def test_the_noise_free_gains_are_a_polynomially_weighted_mean_of_a_boxs_own_history(averaging):
    learner, history, rng = line(averaging=averaging), [], np.random.default_rng(0)
    for _ in range(12):
        for state in 2 + rng.uniform(-1, 1), -2:
            decide(learner, state, rng.normal(), [rng.normal()], 0)
        history.append(learner.gains[2, 0].tolist())
    weights = [math.comb(n + averaging - 1, n) if averaging else n == 11 for n in range(12)]
    np.testing.assert_allclose(learner.mean_gains[2, 0].detach(), np.average(history, 0, weights))


def test_replay_brings_the_critic_to_the_values_of_a_cycle_that_it_saw_once():
    learner = line(replays=300, actor_lr=0)
    for state, reward, next_state in (-2, 1, 0), (0, 0, 2), (2, 4, -2):
        decide(learner, state, 0, [reward], next_state)
    values = np.linalg.solve(np.eye(3) - 0.5 * np.roll(np.eye(3), 1, 1), [1, 0, 4])
    np.testing.assert_allclose(learner(tensor([-2], [0], [2]))[1].detach(), values)


def test_a_noisy_action_is_held_and_judged_once_unless_the_episode_ends_first():
    agent, rng, decided, actions = FastKimuraAgent(SPEC, line(2), hold=3), np.random.default_rng(0), [], []
    for sample in range(5):
        decided.append(agent.act(tensor(0.1 * sample), rng))
        actions.append(tuple(agent.action.tolist()))
        agent.learn(tensor(0.0), Outcome(1.0), sample == 4)
    assert decided == [True, False, False, True, False]
    assert actions[0] == actions[2] != actions[3] == actions[4]
    assert agent.learner.memory.discounts[:3].tolist() == [0.125, 0.25, 0]


def test_the_noise_free_controller_answers_each_sample_over_the_plants_range():
    agent = FastKimuraAgent(SPEC, line(2), hold=3)
    agent.learner.mean_gains.data[1, :, 0] = 4
    control = agent.controller("eager")
    assert [control([x]).tolist() for x in (-0.9, 0, 0.25, 0.9)] == [[-4, 1], [0, 3], [2, 4], [4, 5]]


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda: line(gamma=1), "gamma"),
        (lambda: line(reach=0), "reach"),
        (lambda: BoxFeatures(3, [-1], [1], goal=[0, 0]), "goal"),
        (lambda: BoxActorCritic(BoxFeatures(4, [0] * 10, [1] * 10)), "features"),
        (lambda: FastKimuraAgent(SPEC, line(1)), "learner"),
        (lambda: FastKimuraAgent(SPEC, line(2), hold=0), "hold"),
    ],
)
def test_bad_settings_are_refused_by_name(build, name):
    with pytest.raises(ValueError, match=f"^{name} "):
        build()


def train(*overrides):
    settings = settings_for("kimura_fast", "threads=1", "log_every=1e9", *overrides)
    return train_in_memory(settings, make_runs(settings, None))["runs"]


@pytest.mark.xdist_group("kimura")
def test_the_recipe_swings_the_pole_up_soon_and_keeps_it_there():
    runs = train()
    assert sum(run["solved"] for run in runs) >= 18
    assert np.median([run["first_success_steps"] or np.inf for run in runs]) <= 8000


@pytest.mark.parametrize(("env", "least"), [("pendulum", -250), ("mountain_car", 90)])
def test_the_presets_learn_their_environments(env, least):
    (run,) = train(f"env={env}", "num_runs=1", "steps=20000", "check_every=null")
    assert run["score"] > least


class Homing(gymnasium.Env):
    """A point in the plane, from a random start. Each action is a velocity, plus an offset of its own."""

    observation_space = gymnasium.spaces.Box(-2, 2, (2,), np.float64)
    action_space = gymnasium.spaces.Box(np.array([-1.0, 0.0]), np.array([1.0, 4.0]), dtype=np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1.5, 1.5, 2)
        return self.place, {}

    def step(self, action):
        self.place = np.clip(self.place + 0.1 * (action - [0, 1.5]), -2, 2)
        return self.place, -float(self.place @ self.place), False, False, {}


def test_the_untuned_defaults_learn_two_actions_from_random_starts():
    env = gymnasium.wrappers.TimeLimit(Homing(), 50)
    control = viatorch.train(env, "kimura_fast", steps=10_000, log_every=10_000).agent.controller()
    for seed in range(5):
        place, _ = env.reset(seed=seed)
        for _ in range(50):
            place = env.step(control(place))[0]
        assert np.hypot(*place) < 0.3
