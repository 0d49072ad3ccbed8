import math

import numpy as np
import pytest
import torch

from viatorch.learners import LocalActorCritic, LocalFeatures, LocalModels
from viatorch.learners.replay.memory import ReplayMemory


def vector(*values):
    return torch.tensor(values, dtype=torch.float64)


def encode(features, state):
    code = torch.zeros(features.places + features.inputs, dtype=torch.float64)
    side = features.encode(state, code)
    return code.tolist(), side


def test_a_code_is_the_place_in_radii_and_the_squashed_offsets_from_the_goal():
    features = LocalFeatures([-9, -9], [9, 9], unit_features=[1], radius=2, scale=[4, 5], goal=[1, 0])
    assert encode(features, vector(4, -12)) == (pytest.approx([-6, 3 / 5, -12 / 13]), 1)


def test_defaults_come_from_the_ranges_and_add_a_constant_input():
    code, _ = encode(LocalFeatures([0, -8], [16, 8]), vector(11, 0))
    assert code == pytest.approx([3 / (0.09 * 16), 0, 3 / 5, 0, 1])


def test_mirror_images_share_a_code():
    features = LocalFeatures([-1, -1, -8], [1, 1, 8], goal=[1, 0, 0], mirror=[1, -1, -1], mirror_by=1)
    code, side = encode(features, vector(0.6, 0.8, -3))
    assert side == 1 and encode(features, vector(0.6, -0.8, 3)) == (code, -1)


@pytest.mark.parametrize("options", [{}, {"goal": [1, 0, 2], "mirror": [-1, 1, -1], "mirror_by": 2}])
def test_batched_features_agree_with_the_rule_and_wrap(options):
    features = LocalFeatures([-3] * 3, [3] * 3, [0, 0, 6], **options)
    states = torch.from_numpy(np.random.default_rng(0).uniform(-9, 9, (20, 3)))
    for state, code, side in zip(states, *features(states + vector(0, 0, 12)), strict=True):
        assert encode(features, state) == (pytest.approx(code.tolist()), side)


@pytest.mark.parametrize(
    "options",
    [
        {"unit_features": [2]},
        {"radius": [1, 1, 1]},
        {"scale": 0},
        {"goal": [0]},
        {"mirror": [-1, 2]},
        {"mirror_by": 0, "mirror": [1, -1]},
        {"high": [1, -1]},
        {"low": [0] * 101},
    ],
)
def test_bad_features_are_refused_by_name(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} "):
        LocalFeatures(**{"low": [-1, -1], "high": [1, 1]} | options)


def two_units():
    """Units at 0 and 2, whose basis at 0.5 is (e, 1) / (e + 1). The model is in rows 1 and 2."""
    net = LocalModels(1, 3, radius=1, max_units=3, dtype=torch.float64)
    net.cover(vector(0))
    net.cover(vector(2))
    net.weight.data[:, :2] = vector([9, 9], [1, 2], [3, 5])
    return net, np.array([math.e, 1]) / (math.e + 1)


def test_a_prediction_blends_the_units_linear_models():
    net, basis = two_units()
    assert net.predict(vector(0.5), 1, vector(2, -1)) == pytest.approx(basis @ [2 - 3, 4 - 5])
    assert net.predict(vector(0.5), 1, vector(1, 1)) == pytest.approx(basis @ [1 + 3, 2 + 5])


def test_a_correction_is_the_least_step_that_makes_the_change():
    net, basis = two_units()
    before = net.weight[:, :2].detach().clone()
    net.correct(vector(0.5), 1, vector(2, -1), 0.25)
    least = np.linalg.lstsq(np.outer([0, 2, -1], basis).reshape(1, -1), [0.25])[0].reshape(3, 2)
    np.testing.assert_allclose(net.weight[:, :2].detach() - before, least, rtol=1e-4)


def test_a_new_unit_inherits_the_models_until_the_network_is_at_its_limit():
    net, _ = two_units()
    net.cover(vector(0.5))
    assert net.num_units == 2
    before = net(vector(3.5)).tolist()
    net.cover(vector(3.5))
    assert net.weight[:, 2].tolist() == pytest.approx(before)
    net.cover(vector(-9))
    assert net.num_units == 3


@pytest.mark.parametrize(("kept", "rows"), [(3, 3), (25, 10)])
def test_replay_draws_every_kept_row_evenly_and_no_other(kept, rows):
    memory = ReplayMemory(10, 1, 1)
    for _ in range(kept):
        memory.keep(0.0, 1.0)
    assert memory.head() == kept % 10
    assert np.bincount([memory.draw() for _ in range(50 * rows)]) == pytest.approx([50] * rows, abs=2)


class Draws:
    """A generator whose uniform noise is always this share of its largest size."""

    def __init__(self, share):
        self.uniform = lambda low, high: share


def one_unit(gain=0.0, curvature=0.0, **options):
    """At the states 3 and 4 z is 0.6 and 1 / sqrt(2). The action is gain * z, and the value is curvature * z^2."""
    features = LocalFeatures([-9], [9], radius=100, scale=4, goal=[0], mirror=[-1])
    settings = {"gamma": 0.5, "critic_lr": 0.5, "actor_lr": 0.1, "retreat": 2, "noise": 1, "replays": 0, "reach": 0.5}
    learner = LocalActorCritic(features, **settings | {"lr_halves_after": None, "noise_halves_after": None} | options)
    learner.net.cover(vector(0))
    learner.net.weight.data[:, 0] = vector(gain, curvature)
    return learner


def decide(learner, share, rewards, terminal=False, state=3, low=-1, high=1):
    action = vector(0)
    learner.choose(vector(state), vector(low), vector(high), Draws(share), action)
    for reward in rewards:
        learner.earn(reward)
    return float(action), learner.update(vector(4), terminal)


def outputs(learner):
    """The action and the value at the state 3. The damping shortens each step by under a thousandth."""
    return pytest.approx([output.item() for output in learner(vector(3))], abs=1e-3)


def test_a_good_action_attracts_the_actor_and_the_critic_steps_towards_its_target():
    learner = one_unit(gain=0.5, curvature=-1)
    td = (0.5 * 2 + 0.25 * 4) + 0.25 * -0.5 + 0.36
    assert decide(learner, 0.4, [2, 4]) == pytest.approx((0.7, td))
    assert outputs(learner) == [0.3 + 0.1 * 0.4, -0.36 + 0.5 * td]


def test_a_bad_action_repels_the_actor_by_the_noise_that_the_limits_let_through():
    learner = one_unit(gain=0.5)
    assert decide(learner, 0.9, [-2], high=0.5) == pytest.approx((0.5, -1))
    assert outputs(learner) == [0.3 - 0.1 * 2 * 0.2, -0.5]


def test_a_mirrored_state_gets_the_mirrored_action_within_its_own_limits():
    learner = one_unit(gain=0.5)
    assert decide(learner, 0.9, [-2], state=-3, low=-0.5) == pytest.approx((-0.5, -1))
    assert outputs(learner) == [0.3 - 0.1 * 2 * 0.2, -0.5]


def test_an_actor_beyond_its_limit_is_drawn_back():
    learner = one_unit(gain=5)
    decide(learner, 0.5, [2])
    assert outputs(learner) == [3 - 0.1 * 2, 0.5]


def test_a_reward_range_rescales_rewards_and_bounds_the_value_ahead():
    _, td = decide(one_unit(curvature=-4, reward_range=[2, 6]), 0, [5])
    assert td == pytest.approx(0.5 * -0.25 + 0.5 * -1 + 1.44)


def test_a_termination_earns_zero_for_ever():
    _, td = decide(one_unit(curvature=-1, reward_range=[-2, 6]), 0, [2], terminal=True)
    assert td == pytest.approx(0.5 * -0.5 + 0.5 * -0.75 + 0.36)


def test_noise_shrinks_with_the_cube_root_of_a_bounded_value():
    learner = one_unit(curvature=-0.125 / 0.36, reward_range=[-1, 0])
    assert decide(learner, 1, [0])[0] == pytest.approx(0.5)


def test_rates_and_noise_fall_with_the_number_of_decisions():
    learner = one_unit(lr_halves_after=1, noise_halves_after=3)
    assert decide(learner, 1, [2])[0] == 1
    assert outputs(learner) == [0.05, 0.25]
    assert decide(learner, 1, [2])[0] == pytest.approx(0.05 + 3 / 4, rel=1e-3)


@pytest.mark.parametrize(("share", "reward", "counts"), [(0.2, -2, True), (0.8, -2, False), (0.8, 2, True)])
def test_a_replayed_action_counts_only_if_it_is_good_or_within_reach(share, reward, counts):
    once, again = one_unit(), one_unit(replays=1)
    for learner in once, again:
        decide(learner, share, [reward])
    assert torch.equal(once.net.weight, again.net.weight) != counts


def wander(scale):
    rng, action, limit = np.random.default_rng(0), vector(0, 0), vector(1, 1)
    learner = LocalActorCritic(LocalFeatures([-1] * 3, [1] * 3, radius=1), 2)
    states = torch.from_numpy(rng.uniform(-1, 1, (21, 3)))
    for state, next_state in zip(states, states[1:], strict=False):
        learner.choose(state, -limit, limit, rng, action)
        learner.earn(scale * float(state[:2] @ action))
        learner.update(next_state, False)
    return learner, states


def test_the_policy_does_not_depend_on_the_scale_of_the_rewards():
    (small, states), (large, _) = wander(1), wander(1000)
    torch.testing.assert_close(large(states)[0], small(states)[0])
    torch.testing.assert_close(large(states)[1], 1000 * small(states)[1])


def test_forward_gives_what_the_rules_use_and_is_differentiable():
    learner, states = wander(1)
    action, limit = vector(0, 0), vector(9, 9)
    for state, wanted, value in zip(states, *learner(states), strict=True):
        learner.choose(state, -limit, limit, None, action)
        torch.testing.assert_close(action, wanted, atol=1e-3, rtol=0)
        code = learner.features(state)[0]
        assert learner._value(code, learner._products(code)) == pytest.approx(value.item(), abs=1e-3)
    assert torch.autograd.gradcheck(learner, states[:2].clone().requires_grad_())


@pytest.mark.parametrize("options", [{"gamma": 1}, {"critic_lr": 3}, {"reward_range": [1, 1]}, {"memory": 10**7}])
def test_bad_settings_are_refused_by_name(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} "):
        one_unit(**options)
