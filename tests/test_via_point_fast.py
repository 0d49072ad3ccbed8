import numpy as np
import pytest
import torch
from scipy.interpolate import make_interp_spline

from viatorch import Planner
from viatorch.agents.via_point_fast import FastViaPointAgent
from viatorch.experiment.config import settings_for
from viatorch.experiment.training import make_runs, train_in_memory
from viatorch.learners import LocalActorCritic, LocalFeatures
from viatorch.plants import Outcome, PlantSpec

SPEC = PlantSpec(dt=0.1, low=[-9, -9], high=[9, 9], period=[0, 0], action_low=[-4, 1], action_high=[4, 5])


def test_a_glide_is_the_natural_quintic_spline_through_its_via_point():
    planner, action = Planner(1, 0.1, drives="acceleration"), torch.zeros(1, dtype=torch.float64)
    planner.motion[:, 0] = torch.tensor([1.0, -2.0, 3.0])
    planner.begin(0.7)
    planner.glide(0, -5.0)
    motion = []
    while not planner.arrived():
        planner.advance(action)
        motion.append(planner.motion[:, 0].tolist())
    free_end = [(1, -2.0), (2, 3.0)], [(3, 0.0), (4, 0.0)]
    spline = make_interp_spline([0, 0.7], [1, motion[-1][0]], k=5, bc_type=free_end)
    np.testing.assert_allclose(motion, [[spline(0.1 * t, order) for order in range(3)] for t in range(1, 8)], atol=1e-9)
    assert motion[-1][2] == pytest.approx(-5)


def make_agent(**options):
    return FastViaPointAgent(SPEC, LocalActorCritic(LocalFeatures(SPEC.low, SPEC.high), 2, noise=50), **options)


def via_points(agent, state):
    """The least and the greatest acceleration that noise gives a via-point, in each dimension."""
    rng, ends = np.random.default_rng(0), []
    for _ in range(20 * 4):
        agent.act(torch.tensor(state, dtype=torch.float64), rng)
        if agent.planner.arrived():
            ends.append(agent.planner.motion[2].tolist())
    return pytest.approx(np.array([np.min(ends, 0), np.max(ends, 0)]))


def test_via_points_span_the_plants_range_or_the_action_limit():
    assert via_points(make_agent(), [0, 0]) == [[-4, 1], [4, 5]]
    assert via_points(make_agent(action_limit=3), [0, 0]) == [[-3, 1], [3, 3]]


def test_a_via_point_asks_for_no_more_than_reaches_the_speed_limit_in_one_interval():
    agent = make_agent(speed_limit=2, velocity_features=[1, 0])
    assert via_points(agent, [0.4, -1.6]) == [[-0.4 / 0.4, 1], [4, 1.6 / 0.4]]


def test_a_decision_is_judged_once_at_its_via_point_or_at_the_end_of_the_episode():
    agent, state, rng = make_agent(interval=3), torch.zeros(2, dtype=torch.float64), np.random.default_rng(0)
    decided = []
    for sample in range(5):
        decided.append(agent.act(state, rng))
        agent.learn(state, Outcome(1.0), sample == 4)
    assert decided == [True, False, False, True, False]
    assert agent.learner.memory.discounts[:3].tolist() == pytest.approx([0.96**3, 0.96**2, 0])


@pytest.mark.parametrize(
    "options", [{"interval": 0}, {"action_limit": 0.5}, {"velocity_features": [0, 2], "speed_limit": 1}]
)
def test_bad_settings_are_refused_by_name(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} "):
        make_agent(**options)


def train(*overrides):
    settings = settings_for("via_point_fast", "threads=1", "log_every=1e9", *overrides)
    return train_in_memory(settings, make_runs(settings, None))["runs"]


@pytest.mark.xdist_group("via_po")
@pytest.mark.parametrize("length", [0.35, 0.7])
def test_the_recipe_swings_the_pole_up_soon_and_smoothly(length):
    runs = train("num_runs=9", f"env.length={length}")
    assert sum(run["solved"] for run in runs) >= 7
    for key, most in ("first_success_steps", 12_000), ("swing_jerk", 75), ("peak_jerk", 385), ("balance_jerk", 0.18):
        assert np.median([run[key] or np.inf for run in runs]) <= most, key


@pytest.mark.parametrize(("env", "least"), [("pendulum", -250), ("mountain_car", 90)])
def test_the_presets_learn_their_environments(env, least):
    (run,) = train(f"env={env}", "num_runs=1", "steps=20000", "check_every=null")
    assert run["score"] > least
