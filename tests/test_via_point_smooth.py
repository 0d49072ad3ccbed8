"""The learned model, the chain of via-points, its optimiser, and the recipe that joins them."""

import math

import numpy as np
import pytest
import torch
from scipy import linalg, optimize, signal

from viatorch.experiment.config import settings_for
from viatorch.experiment.errors import ConfigError
from viatorch.experiment.training import make_runs, train_in_memory
from viatorch.learners import ChainOptimizer, QuadraticModel, ViaPointChain
from viatorch.learners.model_based.least_squares import least_squares

pytestmark = pytest.mark.xdist_group("via_point_smooth")


def tensor(values):
    return torch.tensor(np.array(values), dtype=torch.float64)


def train(*overrides):
    settings = settings_for("via_point_smooth", "num_runs=1", *overrides)
    runs = make_runs(settings, None)
    return runs[0].agent, train_in_memory(settings, runs)


def simulate(step, start, actions):
    states = [np.array(start, float)]
    for action in actions:
        states.append(step(states[-1], action))
    return np.array(states)


def pendulum(state, action):
    """Its angle is in degrees, and wraps."""
    angle, speed = state
    return np.array([(angle + speed + 180) % 360 - 180, 0.9 * speed + action[0] * math.cos(math.radians(angle)) + 4])


def test_the_model_predicts_a_new_episode_across_wraps():
    rng, model = np.random.default_rng(0), QuadraticModel(2, 1, period=[360, None], ridge=1e-12)
    seen, new = rng.normal(size=(2, 100, 1))
    model.update(tensor(simulate(pendulum, [0, 0], seen)), tensor(seen))
    predicted = model.predict(tensor([170, 5]), tensor([new, -new]))
    assert predicted[0, -1, 0] > 720
    for states, actions in zip(predicted, (new, -new), strict=True):
        assert model.difference(states, tensor(simulate(pendulum, [170, 5], actions)[1:])).abs().max() < 1e-6


def test_the_model_is_ridge_regression_on_all_episodes_together():
    rng, model, terms, changes = np.random.default_rng(0), QuadraticModel(1, 1, ridge=0.5), [], []
    for samples in 3, 0, 20:
        states, actions = rng.normal(size=(samples + 1, 1)), rng.normal(size=(samples, 1))
        model.update(tensor(states), tensor(actions))
        terms += [[1, s, s * s, a, a * s, a * a] for s, a in zip(states[:-1, 0], actions[:, 0], strict=True)]
        changes += np.diff(states[:, 0]).tolist()
    x = np.array(terms)
    np.testing.assert_allclose(model.weight[0], np.linalg.solve(x.T @ x + 0.5 * np.eye(6), x.T @ changes))


@pytest.mark.parametrize("states, message", [([[0], [math.nan]], "not finite"), ([[0]], "one more row")])
def test_the_model_refuses_a_bad_episode_and_stays_as_it_was(states, message):
    model = QuadraticModel(1, 1)
    with pytest.raises(ValueError, match=message):
        model.update(tensor(states), tensor([[1]]))
    assert torch.equal(model.factor, QuadraticModel(1, 1).factor)


def test_least_squares_keeps_the_best_of_several_minima():
    def residuals(x):
        return torch.stack([x[..., 0] ** 2 - 4, 0.3 * (x[..., 0] - 1), x[..., 1] - x[..., 0].sqrt().nan_to_num()], -1)

    expected = optimize.least_squares(lambda x: residuals(tensor(x)).numpy(), [3, 0]).x
    np.testing.assert_allclose(least_squares(residuals, tensor([[-3, 0], [5, 0], [-1, 1]]), 30), expected, atol=1e-5)


def test_the_chain_corrects_each_via_point_and_repeats_the_last():
    chain = ViaPointChain(1, 1, via_points=1, interval=0.1, period=360)
    chain.durations[0], chain.via[0], chain.expected[0] = 0.7, tensor([1, 2, 3]), tensor([179, 1])
    chain.gain[:] = tensor([[1, 0], [0, 1], [2, -1]])
    seen = [(chain.choose(tensor([-179]), tensor([4])), chain.choice.tolist()) for _ in range(3)]
    assert seen == [(0.7, [3, 5, 4]), (0.1, [-179, 4, -362]), (0.1, [-179, 4, -362])]


@pytest.fixture(scope="module")
def point_masses():
    """A model of two free masses, (x, xdot, y, ydot), learned at 100 Hz, and a chain that moves them by 1 and -2."""
    a, b = np.kron(np.eye(2), [[1, 0.01], [0, 1]]), np.kron(np.eye(2), [[0.01**2 / 2], [0.01]])
    rng, model = np.random.default_rng(0), QuadraticModel(4, 2, ridge=1e-14)
    for _ in range(20):
        actions = rng.normal(size=(5, 2))
        model.update(tensor(simulate(lambda s, u: a @ s + b @ u, rng.normal(size=4), actions)), tensor(actions))
    chain = ViaPointChain(4, 2, via_points=2, interval=0.03)
    optimizer = ChainOptimizer(0.01, goal=[1, 0, -2, 0], deadline=1, tolerance=None, catch_weight=1e6, guesses=2)
    optimizer.optimize(chain, model, tensor([0, 0, 0, 0]), rng)
    return chain


def test_free_masses_get_the_textbook_minimum_jerk_move(point_masses):
    t = float(point_masses.durations[0])
    curve = np.polynomial.Polynomial([0, 0, 0, 10, -15, 6])
    x, v, a = (curve.deriv(order)(t) for order in range(3))
    assert point_masses.durations[:2].sum() == pytest.approx(1)
    np.testing.assert_allclose(point_masses.via[0], np.kron([x, v, a], [1, -2]), atol=0.02)


def test_the_last_link_moves_as_the_continuous_optimal_regulator(point_masses):
    a, b = np.eye(3, k=1), np.eye(3)[:, 2:]  # jerk drives (x, xdot, acceleration)
    closed = a - b @ b.T @ linalg.solve_continuous_are(a, b, np.diag([25.0, 25, 0]), 1)
    gained = signal.cont2discrete((closed, b, b.T, 0), 0.03)[0] - [[1, 0.03, 0], [0, 1, 0], [0, 0, 0]]
    np.testing.assert_allclose(point_masses.gain[-1, ::2][:, [0, 1, 4]], gained, rtol=0.01, atol=3e-6)  # sampling


def test_a_model_that_overflows_leaves_the_chain_as_it_was():
    model, chain = QuadraticModel(1, 1), ViaPointChain(1, 1, via_points=1, interval=3)
    model.weight[0, 1] = 1000  # the state grows a thousandfold in a sample, and no action reaches it
    optimizer = ChainOptimizer(1, goal=[0], deadline=9, tolerance=None, iterations=4)
    optimizer.optimize(chain, model, tensor([1]), np.random.default_rng(0))
    assert not chain.gain.any() and not chain.via.any()


@pytest.fixture(scope="module")
def trained():
    return train("trials=4")


def test_the_recipe_swings_up_with_little_jerk_and_uneven_timing(trained):
    agent, summary = trained
    (run,) = summary["runs"]
    assert run["solved"] and run["swing_jerk"] < 20 and run["peak_jerk"] < 100 and run["balance_jerk"] < 0.1
    assert agent.chain.durations[:-1].max() > 1.5 * agent.chain.durations[:-1].min()


@pytest.mark.parametrize(
    "length, push, blur, offset",
    [(0.315, 0, 0, 0), (0.385, 0, 0, 0), (0.35, 1, 0, 0), (0.35, 0, 0.01, 0), (0.35, 0, 0, 0.05)],
    ids=["shorter pole", "longer pole", "pushes", "sensor noise", "another start"],
)
def test_the_controller_withstands_what_it_never_met(trained, length, push, blur, offset):
    control, rng, dt = trained[0].controller(), np.random.default_rng(0), 1 / 60
    for _ in range(5):
        control.reset()
        (x, v, theta, omega), up = rng.normal([0, 0, -math.pi, 0], offset), 0
        for _ in range(720):
            a = rng.normal(control(rng.normal([x, v, theta, omega], blur))[0], push)
            spin = 0.99 * omega + dt / length * (9.81 * math.sin(theta) + a * math.cos(theta))
            x, v, theta, omega = x + v * dt + a * dt**2 / 2, v + a * dt, theta + omega * dt, spin
            up += math.cos(theta) > math.cos(math.pi / 4)
            assert abs(x) < 2.4
        assert up >= 600


def test_actions_stay_within_the_plants_range_when_the_plant_is_stuck(trained):
    control = trained[0].controller()
    actions = np.array([control([2, 0, 3, 0]) for _ in range(20_000)])
    assert np.abs(actions).max() == 15


def test_it_solves_a_plant_that_its_model_cannot_fit_exactly():
    _, summary = train("env=kimura", "restart_after=500", "restart_at_bump=true", "trials=32")
    assert summary["runs"][0]["solved"]


@pytest.mark.parametrize(
    "overrides, message",
    [
        (["agent.longest_trial=10"], "needs trials that end"),
        (["env=pendulum", "agent.optimizer.goal=[1,0,0]", "agent.optimizer.deadline=60"], "start from one state"),
    ],
)
def test_a_plant_that_it_cannot_handle_stops_the_run_with_the_reason(overrides, message):
    _, summary = train(*overrides, "engine=eager", "agent.optimizer.iterations=1")
    assert message in summary["failed"][0]["error"]


@pytest.mark.parametrize(
    "override, message",
    [
        ("env=pendulum", "agent.optimizer.goal needs a value"),
        ("agent.chain.via_points=30", "do not fit in 117 samples"),
        ("agent.chain.interval=0.02", "at least 3 samples"),
        ("agent.optimizer.guesses=1e6", "lower guesses"),
        ("agent.model.actions=20", "at most 16"),
    ],
)
def test_an_impossible_recipe_is_refused_before_any_work(override, message):
    with pytest.raises(ConfigError, match=message):
        make_runs(settings_for("via_point_smooth", override), None)
