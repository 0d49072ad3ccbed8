"""Each equation of Miyamoto et al. 2004, against values worked out by hand or by SciPy."""

import math

import numpy as np
import pytest
import torch
from scipy.interpolate import make_interp_spline
from support import run_in

import viatorch
from viatorch import MinimumJerk, Outcome, Planner, TDCritic, ViaPointActor
from viatorch.agents.loop import Loop
from viatorch.experiment.config import settings_for
from viatorch.experiment.training import make_runs
from viatorch.plants import Episode, MiyamotoCartPole

F64 = {"dtype": torch.float64}
A, B, C = (torch.tensor([x], **F64) for x in (0.0, 50.0, 100.0))  # so far apart that each basis is 0 or 1


class Draws:
    """A generator that gives these values of uniform(-1, 1)."""

    def __init__(self, *values):
        self.values = list(values)

    def uniform(self, low, high):
        return self.values.pop(0)


def vector(*values):
    return torch.tensor(values, **F64)


def test_the_critic_follows_eqs_14_and_18_to_20():
    critic = TDCritic(1, radius=1.0, **F64)
    assert critic(A).item() == 10  # empty
    assert critic.update(A, -1.0, B) == pytest.approx(-1 + 0.9 * 10 - 10)
    first = 10 - 0.06 - 0.3 * 0.06  # a new unit at the clipped error, then eq. 18
    assert critic(A).item() == pytest.approx(first)
    td = 0.1 * first + 0.02
    assert critic.update(B, td, C) == pytest.approx(0.02)  # within the limit
    assert critic(torch.stack([A, B])).tolist() == pytest.approx([first + 0.3 * 0.02 * 0.9, first + 1.3 * 0.02])
    assert critic.net.trace[:2].tolist() == pytest.approx([0.81, 0.9])
    critic.reset()
    assert critic.update(B, -2.0, A, terminal=True) == pytest.approx(-2 - first - 1.3 * 0.02)
    assert critic(A).item() == pytest.approx(first + 0.3 * 0.02 * 0.9)


@pytest.mark.parametrize(("value", "factor"), [(11, 0), (10, 0), (4, 0.2), (-20, 1), (-25, 1)])
def test_the_noise_tapers_by_eq_21(value, factor):
    critic = TDCritic(1, radius=1.0, **F64)
    critic.net.update(A, float(value))
    assert critic.shortfall(A) == pytest.approx(factor)


def test_the_actors_follow_eqs_8_to_11_and_22_to_24():
    actor = ViaPointActor(1, radius=1.0, **F64)
    assert actor(A).tolist() == actor.act(A).tolist() == [0, 0.2, 0, 0.2]
    assert actor.act(A, Draws(0.5, -1.0), 1.0).tolist() == pytest.approx([0.6, 0.05, 0, 0.2])  # 0.2 - 0.2 is limited
    actor.update(A, 0.0, B)
    v1, t1 = 0.3 * 0.6, 0.2 - 0.3 * 0.15  # eq. 22, with the noise that the limit let through
    v2, t2 = 0.3 * v1, 0.2 + 0.3 * (t1 - 0.2)  # eqs 23-24: the one unit also answers at B
    assert actor(A).tolist() == pytest.approx([v1, t1, v2, t2])
    assert actor.act(B, Draws(1.0, 0.5), 0.5).tolist() == pytest.approx([v1 + 0.6, t1 + 0.05, v2, t2])
    actor.update(B, -1e-9, A, last=True)  # away from the noise; actors 3 and 4 only start at their targets
    assert actor(B).tolist() == pytest.approx([v1 - 0.3 * 0.6, t1 - 0.3 * 0.05, v1, t1])


def test_small_noise_adds_no_actor_unit():
    actor = ViaPointActor(1, radius=1.0, **F64)
    actor.act(A, Draws(1.0, 1.0), 0.008)
    actor.update(A, 1.0, B)
    assert actor.net.num_units == 0


def test_learners_refuse_bad_input_and_stay_as_they_were():
    critic, actor = TDCritic(1, radius=1.0, **F64), ViaPointActor(1, radius=1.0, **F64)
    for module, number in (critic, "reward"), (actor, "td"):
        for name, arguments in {
            "^state": (vector(math.nan), 0.0, B),
            "next_state": (A, 0.0, vector(1, 2)),
            number: (A, math.inf, B),
        }.items():
            with pytest.raises(ValueError, match=name):
                module.update(*arguments)
        assert module.net.num_units == 0


@pytest.mark.parametrize("order", range(3))
def test_the_planner_plays_the_first_half_of_a_minimum_jerk_curve(order):
    """Eqs 4-7 and appendix A, segment after segment, against SciPy and the layer."""
    rng, dt = np.random.default_rng(order), 0.02
    planner, action = Planner(2, dt, drives=("position", "velocity", "acceleration")[order]), vector(0, 0)
    x, v, a = np.zeros((3, 2))
    for _ in range(4):
        samples, t2, (v1, v2) = int(rng.integers(1, 30)), rng.uniform(0.05, 1), rng.uniform(-1, 1, (2, 2))
        t1 = samples * dt
        points, t = np.array([x, x + t1 * v1, x + t1 * v1 + t2 * v2]), np.arange(samples + 1) * dt
        ends = [(1, v), (2, a)], [(1, 0 * v), (2, 0 * a)]
        curve = make_interp_spline([0, t1, t1 + t2], points, k=5, bc_type=ends)
        path = MinimumJerk().plan(torch.tensor(points), vector(t1, t2), torch.tensor(v), torch.tensor(a))
        planner.plan(vector(*v1, t1 + rng.uniform(-0.4, 0.4) * dt), vector(*v2, t2))
        played = []
        while not planner.arrived():
            planner.advance(action)
            played.append(action.tolist())
        for values in curve(t, max(order - 1, 0)), path(torch.tensor(t), max(order - 1, 0)).numpy():
            np.testing.assert_allclose(played, np.diff(values, axis=0) / dt if order else values[1:], atol=1e-8)
        x, v, a = (curve(t1, derivative) for derivative in range(3))


def test_the_plant_follows_section_3_1():
    plant = MiyamotoCartPole()
    plant.reset(None)
    assert plant.state.tolist() == [0, 0, -math.pi, 0]
    plant.state[:] = vector(1, 0.6, math.pi / 6, 1.2)
    outcome = plant.step(vector(3.0))
    spin = 1.188 + (4.905 + 1.5 * math.sqrt(3)) / 21
    assert plant.state.tolist() == pytest.approx([1.01 + 1 / 2400, 0.65, math.pi / 6 + 0.02, spin])
    assert outcome == pytest.approx((math.cos(math.pi / 6 + 0.02), False, False, True, False))
    plant.state[:] = vector(2.399, 0.6, 3.14, 1.2)
    assert plant.step(vector(0.0)) == (-2, True, False, False, True)
    assert plant.state[2].item() == pytest.approx(3.16 - 2 * math.pi)


def test_the_pole_changes_after_the_stated_trial():
    plant, spins = MiyamotoCartPole(later_length=0.7, change_after=2), []
    for _ in range(3):
        plant.reset(None)
        plant.step(vector(21.0))
        spins.append(plant.state[3].item())
    assert spins == pytest.approx([-1, -1, -0.5])


def test_t_up_and_jerk_are_as_defined():
    actions, goal = np.zeros((720, 1)), np.arange(720) >= 99
    actions[:2], actions[700:] = 1.0, -0.5
    verdict = MiyamotoCartPole().judge([Episode(None, actions, None, goal, goal & False, None, None)])
    jerks = {"swing_jerk": math.sqrt(2 * 60**2 / 100), "peak_jerk": 60, "balance_jerk": math.sqrt(30**2 / 360)}
    assert verdict == pytest.approx({"score": 621 / 60, "solved": True} | jerks)


@pytest.mark.parametrize(
    ("name", "td"), [("via_point", 3 + 9 - 10), ("via_point_eq12", 0.1 + 0.198 + 0.29403 + 9.70299 - 10)]
)
def test_a_decision_is_judged_by_eq_14_or_eq_12(name, td):
    """Rewards of 1, 2 and 3 over one via-point, under a critic that stays at 10."""
    overrides = "agent.critic.e_max=100", "agent.actor.initial_duration=0.05", "num_runs=1"
    agent, state = make_runs(settings_for(name, *overrides), None)[0].agent, vector(0, 0, 1, 0)
    agent.reset()
    for reward in 1.0, 2.0, 3.0:
        agent.act(state, Draws(0.0, 0.0))
        agent.learn(state, Outcome(reward), False)
    assert [*agent.noted().values()][:2] == pytest.approx([1, td])


def test_the_fixed_interval_learner_reaches_its_velocity_in_one_sample():
    overrides = "agent.actor.initial=0.5", "agent.interval=5", "num_runs=1", "engine=eager"
    (run,) = make_runs(settings_for("fixed_interval", *overrides), None)
    run.tester.plant.test_steps = 11
    (episode,) = run.test()
    assert episode.actions[:, 0] == pytest.approx([30] + [0] * 10)
    assert np.flatnonzero(episode.decided).tolist() == [0, 5, 10]


@pytest.mark.xdist_group("via_po")
def test_the_papers_recipe_learns_with_sparse_then_dense_via_points(tmp_path):
    runs = run_in(tmp_path, "via_point", "num_runs=3", "seed=1", "trials=4000", "log_every=1000")["runs"]
    best = max(runs, key=lambda run: run["score"])
    assert best["solved"]
    episode = Loop(viatorch.load(tmp_path, best["seed"]), MiyamotoCartPole()).play(np.random.default_rng(0))
    up = episode.goal.argmax()
    assert episode.decided[up:].mean() > 3 * episode.decided[:up].mean()
