"""Each equation of Kimura & Kobayashi 1999, against values worked out by hand or by the paper's literal rule."""

import math

import numpy as np
import pytest
import torch
from support import run_in

from viatorch import BoxCritic, BoxGrid, LocalLinearGaussian, Outcome
from viatorch.experiment.config import settings_for
from viatorch.experiment.training import make_runs
from viatorch.plants import KimuraCartPole

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def vector(*values):
    return torch.tensor(values, dtype=torch.float64)


def small_grid(**options):
    return BoxGrid([2, 4], [0, -2], [10, 2], **{"dtype": torch.float64} | options)


@pytest.mark.parametrize(
    ("units", "local"), [("si", [-1.5, 0.25]), ("box", [-0.3, 0.25]), ("normalised", [-0.15, 0.0625])]
)
def test_local_coordinates_follow_eq_4(units, local):
    box, found = small_grid(units=units)(vector(6, 0.75))
    assert (box.item(), found.tolist()) == (6, pytest.approx(local))


def test_outside_the_grid_is_the_nearest_box_unless_the_feature_wraps():
    assert small_grid()(vector(-1e30, 2.5))[0] == 3
    box, local = small_grid(units="si", period=[None, 4])(vector(12, 2.25))
    assert (box.item(), local.tolist()) == (4, pytest.approx([4.5, -0.25]))


@pytest.mark.parametrize("period", [None, [10, 4], [13, 3]])
def test_the_rule_and_the_batched_forward_find_the_same_box(period):
    grid, local = small_grid(period=period), vector(0, 0)
    states = torch.tensor(np.random.default_rng(0).normal(0, 8, (200, 2)))
    for state, box, expected in zip(states, *grid(states), strict=True):
        assert grid.locate(state, local) == box
        torch.testing.assert_close(local, expected)


def test_a_grid_too_large_is_refused():
    with pytest.raises(ValueError, match="limit is 4,194,304"):
        BoxGrid(1000, [0] * 4, [1] * 4)


def test_the_critic_follows_eqs_6_and_7():
    critic = BoxCritic(small_grid(), gamma=0.5, lr=0.1, initial_value=4.0)
    here, there = vector(1, 0), vector(9, 0)
    td, discount = critic.update(here, vector(1, 2, 4), there)
    assert discount == pytest.approx((0.5 + 0.25 + 0.125) / 3)
    assert td == pytest.approx((1 * 1 + 2 * 1.5 + 4 * 1.75) / 3 + discount * 4 - 4)
    assert critic(torch.stack([here, there])).tolist() == pytest.approx([4 + 0.1 * td, 4])
    assert critic.update(there, vector(1), here, terminal=True) == pytest.approx((-3, 0.5))
    with pytest.raises(ValueError, match="rewards"):
        critic.update(here, vector(math.nan), there)
    assert critic.values.isfinite().all()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-11), (torch.float32, 1e-3)])
def test_the_constant_time_update_equals_the_papers_update_of_every_box(dtype, tolerance):
    controllers = LocalLinearGaussian(small_grid(dtype=dtype), 2, sigma=0.5, lr=0.01)
    events, ours, papers = (np.random.default_rng(seed) for seed in (0, 1, 1))
    w, trace = np.zeros((2, 8, 2, 3))
    for event in range(400):
        box, td, discount = int(events.integers(8 if event < 150 else 3)), events.normal(), events.uniform(0.4, 0.98)
        controllers.draw(box, ours)
        g = w[box] + 0.5 * papers.standard_normal((2, 3))
        np.testing.assert_allclose(controllers.gains.view(2, 3), g, atol=tolerance)
        controllers.update(td, discount)
        trace[box] += g - w[box]
        w += 0.01 * td * trace
        trace *= discount
    np.testing.assert_allclose(controllers.weight.detach(), w, atol=tolerance)
    np.testing.assert_allclose(controllers.eligibility, trace, atol=tolerance)
    assert controllers.num_traced == 3  # the others have died away, and cost nothing


@pytest.mark.parametrize("device", DEVICES)
def test_the_action_follows_eq_8_and_is_differentiable(device):
    controllers = LocalLinearGaussian(small_grid(units="si"), scale=20, low=-10, high=10).to(device)
    with torch.no_grad():
        controllers.base[6] = vector(0.1, 0.4, 0.2)
    states = torch.stack([vector(6, 0.75), vector(9.9, 0.9)]).to(device)
    assert controllers(states).flatten().tolist() == pytest.approx([20 * (-0.15 + 0.1 + 0.2), 10])
    controllers.begin(states[0])
    assert controllers.act(states[0]).item() == pytest.approx(3)
    assert torch.autograd.gradcheck(controllers, states.requires_grad_())
    controllers(states).sum().backward()
    assert controllers.base.grad[6].tolist() == pytest.approx([-30, 5, 20])


def test_the_plant_solves_the_two_equations_of_section_4():
    plant, rng = KimuraCartPole(), np.random.default_rng(0)
    for _ in range(20):
        before, force = rng.uniform(-2, 2, 4), rng.uniform(-15, 15)
        plant.state[:] = torch.tensor(before)
        plant.step(vector(force))
        (_, v, theta, w), f = before, np.clip(force, -10, 10)
        x_dot, x_ddot, theta_dot, theta_ddot = (plant.state.numpy() - before) / 0.02
        sin, cos, friction = math.sin(theta), math.cos(theta), 0.05 * np.sign(v)
        above = 9.8 * sin + cos * (-f - 0.05 * w**2 * sin + friction) / 1.1 - 0.01 * w / 0.05
        assert (x_dot, theta_dot) == pytest.approx((v, w))
        assert theta_ddot == pytest.approx(above / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1)))
        assert x_ddot == pytest.approx((f + 0.05 * (w**2 * sin - theta_ddot * cos) - friction) / 1.1)


@pytest.mark.parametrize(
    ("state", "reward"),
    [((0, 0, 0, 0), 1), ((0, 0, 0, 3), 0), ((0, 0, 3, 0), -1), ((0, 0, 1, 11), -3), ((2.99, 5, 2.9, 11), -8)],
)
def test_the_rewards_add(state, reward):
    plant = KimuraCartPole()
    plant.state[:] = vector(*state)
    assert plant.step(vector(0)).reward == reward


def test_the_cart_rebounds():
    plant = KimuraCartPole(cart_friction=0)
    plant.state[:] = vector(-2.99, -5, 0, 0)
    assert plant.step(vector(0)).bump
    assert plant.state[:2].tolist() == pytest.approx([-3, 1])


def test_a_decision_comes_with_a_new_box_or_the_timeout():
    agent = make_runs(settings_for("kimura", "agent.timeout=3", "num_runs=1"), None)[0].agent
    decisions = []
    for theta in 0, 0, 0, 0, 0.1, 2, 2:
        agent.observe(state := vector(0, 0, theta, 0))
        decisions.append(agent.act(state, None))
    assert decisions == [True, False, False, True, False, True, False]


def test_q_learning_discounts_each_sample_of_an_event():
    agent = make_runs(settings_for("q_learning", "agent.gamma=0.5", "num_runs=1"), None)[0].agent
    here, there = vector(0, 0, 0.1, 0), vector(0, 0, 2, 0)
    box, next_box = (int(agent.grid(state)[0]) for state in (here, there))
    with torch.no_grad():
        agent.q[box], agent.q[next_box] = vector(0, 1), vector(8, 2)
    agent.observe(here)
    for state, reward in (here, 1.0), (there, 4.0):
        agent.act(here, None)
        agent.observe(state)
        agent.learn(state, Outcome(reward), False)
    assert agent.action.tolist() == [10]
    assert agent.q[box].tolist() == pytest.approx([0, 1 + 0.1 * (1 + 0.5 * 4 + 0.25 * 8 - 1)])


@pytest.mark.xdist_group("kimura")
def test_it_learns_to_hold_the_pole(tmp_path):
    runs = run_in(tmp_path, "kimura", "agent.grid.units=box", "num_runs=3", "log_every=1e9")["runs"]
    assert np.median([run["score"] for run in runs]) > 0.8
