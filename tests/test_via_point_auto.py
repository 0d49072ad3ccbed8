"""The learner that is told nothing: its kernels against autograd, its windows, its timing, and its uses."""

import copy
import itertools
import pickle

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from support import assert_identical

import viatorch
from viatorch.agents.via_point_auto import AutoAgent
from viatorch.kernels import segments
from viatorch.learners.auto.memory import WindowMemory
from viatorch.learners.auto.networks import Networks
from viatorch.learners.auto.parts import line, recorded
from viatorch.learners.auto.scales import Scales, find_pace, is_noisy
from viatorch.learners.auto.search import ViaPointSearch
from viatorch.plants import KimuraCartPole, Outcome

pytestmark = pytest.mark.xdist_group("via_point_auto")
SMALL = {"width": 32, "capacity": 2000, "wander": 50}


class Slider(gym.Env):
    """A mass to bring to rest at 1000, with a Dict of unbounded observations and a lopsided action range."""

    observation_space = gym.spaces.Dict({name: gym.spaces.Box(-np.inf, np.inf, (1,), float) for name in "xv"})
    action_space = gym.spaces.Box(0.0, 4.0, (1,), float)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.v, self.age = self.np_random.choice([-1.0, 1.0]), 0.0, 0
        return self.seen(), {}

    def step(self, action):
        self.v += 0.1 * (action[0] - 2)
        self.x, self.age = self.x + 0.1 * self.v, self.age + 1
        return self.seen(), -abs(self.x), False, self.age == 40, {}

    def seen(self):
        return {"x": np.array([1000 + self.x]), "v": np.array([self.v / 1000])}


def play(control, seed=0):
    env, total, actions, over = Slider(), 0.0, [], False
    seen, _ = env.reset(seed=seed)
    control.reset()
    while not over:
        actions.append(control(seen))
        seen, reward, _, over, _ = env.step(actions[-1])
        total += reward
    return total, np.concatenate(actions)


@pytest.fixture(scope="module")
def trained():
    overrides = {f"agent.{key}": value for key, value in SMALL.items()} | {"env.test_episodes": 2}
    return viatorch.train(Slider(), "via_point_auto", steps=800, log_every=800, overrides=overrides).agent


def feed(agent, samples, seed=0):
    """Kimura's plant, by hand and with no upkeep."""
    plant, rng = KimuraCartPole(), np.random.default_rng(seed)
    plant.reset(rng)
    agent.reset()
    for _ in range(samples):
        agent.act(plant.state, rng)
        agent.learn(plant.state, plant.step(agent.action), False)


@pytest.mark.parametrize(("rows", "inputs", "outputs", "width"), [(1, 1, 1, 16), (13, 21, 70, 80), (64, 7, 3, 128)])
def test_the_kernels_agree_with_autograd(rows, inputs, outputs, width):
    net, rng = Networks(inputs, outputs, copies=2, width=width, depth=3), np.random.default_rng(0)
    x, slope = rng.standard_normal((rows, inputs), "f4"), rng.standard_normal((2, rows, outputs), "f4")
    tensor = torch.from_numpy(x).requires_grad_()
    out = net(tensor)
    out.backward(torch.from_numpy(slope))
    np.testing.assert_allclose(net(x), out.detach(), atol=1e-5)
    np.testing.assert_allclose(net.slopes(net.run(x), slope, by_weight=True), net.weight.grad, atol=2e-4)
    np.testing.assert_allclose(net.slopes(net.run(x), slope, by_weight=False), tensor.grad, atol=1e-5)


def test_the_kernels_refuse_what_does_not_fit():
    net, other = (Networks(inputs, 1, copies=1, width=16, depth=1) for inputs in (3, 4))
    with pytest.raises(ValueError, match="shape"):
        net(np.zeros((2, 4)))
    with pytest.raises(ValueError, match="own float32 weights"):
        net.slopes(other.run(np.zeros((2, 4))), np.zeros((1, 2, 1)), by_weight=True)
    with pytest.raises(ValueError, match="float32"):
        net.double()(np.zeros((2, 3)))


def test_windows_stay_in_their_episode_as_the_memory_recycles():
    memory, rng, episode, age = WindowMemory(2, 1, 100), np.random.default_rng(0), 0, 0
    for _ in range(400):
        over, terminal = rng.random() < 0.05, rng.random() < 0.5
        memory.add([episode, age, 0], [episode, age + 1, 0], 1.0, first=age == 0, terminal=over and terminal)
        episode, age = (episode + 1, 0) if over else (episode, age + 1)
        windows = memory.windows(np.arange(memory.size), np.full(memory.size, 8))
        lasted = windows.end[:, 1] - windows.start[:, 1]
        assert (windows.start[:, 0] == windows.end[:, 0]).all() and (windows.rewards.sum(1) == lasted).all()
        assert (windows.length == np.where(windows.terminal, 8, lasted)).all()
    assert windows.length.mean() > 6 and windows.terminal.any() and memory.starts[0].tolist() == [0, 0, 0]


@pytest.mark.parametrize("samples", [1, 2, 7])
def test_a_planned_line_and_its_recording_look_alike(samples):
    memory, actions = WindowMemory(1, 2, 100), np.linspace([0.3, -1], [-0.5, 0.2], samples + 1)
    for i in range(samples):
        memory.add([0, *actions[i]], [0, *actions[i + 1]], 0.0, first=i == 0, terminal=False)
    windows = memory.windows(np.array([0]), np.array([samples]))
    scales = Scales([0], 2)
    planned = line(scales, windows.start, actions[-1:], np.array([[samples]]))
    np.testing.assert_allclose(recorded(scales, windows.start, windows), planned, atol=1e-6)


@pytest.mark.parametrize("pace", [1, 4, 20])
def test_the_pace_is_the_plants_own(pace):
    """Neither a constant nor a feature of pure noise counts."""
    memory, phase = WindowMemory(3, 1, 900), 0.36 / pace * np.arange(901)
    states = np.stack([500 * np.sin(phase), 0 * phase + 7, np.random.default_rng(0).normal(size=901), 0 * phase], 1)
    for i in range(900):
        memory.add(states[i], states[i + 1], 0.0, first=i == 0, terminal=False)
    assert find_pace(memory) == pytest.approx(pace, rel=0.1)


def test_noisy_sensors_are_noticed_and_filtered(trained):
    rng, memory = np.random.default_rng(0), copy.deepcopy(trained.memory)
    assert not is_noisy(memory) and not trained.filters
    memory.starts += torch.from_numpy(rng.normal(size=memory.starts.shape)) * trained.learner.scales.spread / 5
    assert is_noisy(memory)

    def error(filters):
        agent, env, misses = copy.deepcopy(trained), Slider(), []
        agent.filters, agent.searches, seen = filters, False, env.reset(seed=0)[0]
        agent.reset()
        for _ in range(200):
            true = gym.spaces.flatten(env.observation_space, seen)
            agent.act(torch.from_numpy(true + rng.normal(size=2) * [2e-4, 0.2]), None)
            misses.append((agent.start[:2] + agent.learner.scales.origin).numpy() - true)
            seen = env.step(agent.action.numpy())[0]
        return np.sqrt(np.mean(np.square(misses), 0))

    assert (error(True) < 0.75 * error(False)).all()


def test_it_learns_a_plant_of_which_it_is_told_nothing(trained):
    """Doing nothing earns -40, and no policy earns more than -6."""
    for search in True, False:
        total, actions = play(trained.controller(search=search))
        assert total > -20 and actions.min() >= 0 and actions.max() <= 4


def test_the_two_keys_buy_what_they_say(trained):
    def with_keys(price, roughness):
        agent = copy.deepcopy(trained)
        agent.learner.model.error = 0.0  # or it would allow no long segment
        agent.search.price, agent.learner.roughness = price, roughness
        control = agent.controller()
        actions = play(control)[1]
        return np.square(np.diff(actions)).mean(), (abs(np.diff(actions, 2)) > 1e-6).sum()

    (change, corners), smooth, thrifty = with_keys(0, 0.001), with_keys(0, 1), with_keys(10, 0.001)
    assert smooth[0] < change / 2 and thrifty[1] < corners


def test_a_controller_can_be_pickled_and_leaves_its_agent_alone(trained):
    before = copy.deepcopy(trained.state_dict())
    control = trained.controller(search=False)
    assert play(pickle.loads(pickle.dumps(control)))[0] == play(control)[0]
    assert_identical(before, trained.state_dict())
    assert trained.searches


def test_the_parts_work_alone_in_torch(trained):
    learner, rng = trained.learner, np.random.default_rng(0)
    state, via_point, samples = (rng.uniform(0.1, 1, (6, size)).astype("f4") for size in (3, 1, 1))
    tensors = [torch.from_numpy(a).view(2, 3, -1).requires_grad_() for a in (state, via_point, samples)]
    expected = *learner.model(state, via_point, samples), learner.critic(state, via_point), learner.actor(state)
    got = *learner.model(*tensors), learner.critic(*tensors[:2]), learner.actor(tensors[0])
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a.detach().reshape(b.shape), b, atol=1e-4)
    (slope,) = torch.autograd.grad(got[4].sum(), tensors[1])
    np.testing.assert_allclose(learner.critic.slope(state, via_point), slope.view(6, 1), atol=1e-5)
    model = copy.deepcopy(learner.model).double()
    assert torch.autograd.gradcheck(
        lambda *x: model(*x)[:2], [t[0].detach().double().requires_grad_() for t in tensors]
    )


@pytest.mark.parametrize("can_end", [False, True])
def test_the_search_plays_chains_as_the_torch_modules_do(trained, can_end):
    learner, rng = copy.deepcopy(trained.learner), np.random.default_rng(0)
    scales, scales.can_end, learner.lasts, learner.model.error = learner.scales, can_end, can_end, 0.02 * can_end
    assert (learner.homing() > 0) == can_end
    state, noise = (rng.uniform(-1, 1, shape).astype("f4") for shape in (3, (3, 4, 1)))
    samples, points = rng.integers(1, 9, (3, 4)).astype("f4"), np.zeros_like(noise)
    total, stage = np.zeros(4), learner.stage(0.5)
    segments.play(stage, state, points, samples, noise, total)

    state, earned, fade = torch.from_numpy(state).expand(4, 3), 0, 1
    opinion = learner.value(state, torch.from_numpy(points[0]))
    for via_point, length, shift in zip(*map(torch.from_numpy, (points, samples, noise)), strict=True):
        torch.testing.assert_close(via_point[1::2], (learner.actor(state) + shift)[1::2].clip(-1, 1), atol=1e-4, rtol=0)
        rough = learner.stiffness() * (via_point - state[:, 2:])[:, 0] ** 2 / length
        far = learner.homing() * ((state[:, :2] - scales.focus[0]) ** 2 / (1 + scales.focus[1] ** 2)).sum(1)
        state, reward, ending, doubt = learner.model(state, via_point, length[:, None])
        kept = scales.discount() ** length
        gain = (1 - kept) * (reward - far) + kept * (ending * scales.ended() + (1 - ending) * 0.5 * doubt.clip(max=0.3))
        earned, fade = earned + fade * (gain - rough), fade * kept * (1 - ending)
    assert stage.blend == pytest.approx(0.25 * can_end)
    expected = (earned + fade * learner.value(state)).lerp(opinion, stage.blend)
    np.testing.assert_allclose(total, expected.detach(), atol=1e-5)


def test_only_long_episodes_pay_for_straying(trained):
    agent = AutoAgent(KimuraCartPole().spec, **SMALL | {"wander": 10, "updates": 0.01, "interval": 1})
    feed(agent, 40)
    agent.upkeep()
    for samples, lasts in (100, False), (100, False), (103, True):
        feed(agent, samples)
        assert agent.learner.lasts == lasts

    learner = copy.deepcopy(trained.learner)
    learner.model.error, states = 0.0, torch.zeros(3, 3)
    states[:, :2] = learner.scales.focus[0] + torch.tensor([[0.0], [1.0], [-2.0]])
    before, learner.lasts = learner.value(states), True
    home, near, far = (before - learner.value(states)).tolist()
    assert home == 0 < near and far == pytest.approx(4 * near, rel=0.01)


def test_a_search_refuses_another_learner(trained):
    with pytest.raises(ValueError, match="do not fit"):
        trained.search(trained.learner, np.zeros(4, "f4"))
    with pytest.raises(ValueError, match="do not fit"):
        ViaPointSearch(2, price=0.0)(trained.learner, np.zeros(4, "f4"))


def test_a_close_up_resolves_a_feature_that_once_went_far():
    memory, scales = WindowMemory(1, 1, 2000), Scales([0], 1)
    lean = np.concatenate([np.full(1000, 3.0), 0.2 * np.sin(np.arange(1000))])
    for x in lean:
        memory.add([x, 0], [x, 0], -abs(x), first=False, terminal=False)
    scales.update(memory)
    plain, _, near = scales.inputs(scales(torch.tensor([[-0.1], [0.1]]), torch.zeros(2, 1))).diff(dim=0)[0]
    assert near > 4 * plain > 0


def test_a_huge_offset_costs_no_digits():
    agent, rng = AutoAgent(KimuraCartPole().spec, **SMALL), np.random.default_rng(0)
    states = torch.tensor([[1e7 + 1e-3 * i, 0, 0, 0] for i in range(5)], dtype=torch.float64)
    for before, after in itertools.pairwise(states):
        agent.act(before, rng)
        agent.learn(after, Outcome(0.0), False)
    np.testing.assert_allclose((agent.memory.ends - agent.memory.starts)[:4, 0], 1e-3, rtol=1e-4)


def test_a_state_dict_holds_only_the_rows_in_use(trained):
    stored, memory = trained.memory.state_dict(), WindowMemory(2, 1, 2000)
    memory.load_state_dict(stored)
    assert len(stored["starts"]) == 800 and torch.equal(memory.starts, trained.memory.starts)
    with pytest.raises(RuntimeError, match="shape"):
        memory.load_state_dict(stored | {"rewards": stored["rewards"][:5]})


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_the_parts_work_on_cuda(trained):
    state, learner = torch.rand(5, 3), copy.deepcopy(trained.learner).cuda()
    torch.testing.assert_close(learner.value(state.cuda()).cpu(), trained.learner.value(state), atol=1e-3, rtol=0)
    assert learner.model(state.cuda(), *torch.ones(2, 5, 1).cuda()).state.is_cuda


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_the_exported_actor_gives_the_controllers_via_point(trained, tmp_path):
    policy, control = trained.policy(), trained.controller(search=False)
    program = torch.export.export(policy, (torch.zeros(2), torch.zeros(1)), strict=False)
    torch.onnx.export(program, (), tmp_path / "actor.onnx", external_data=False)
    session, seen = onnxruntime.InferenceSession(tmp_path / "actor.onnx"), {"x": [1000.125], "v": [-0.0002]}
    flat = gym.spaces.flatten(Slider.observation_space, seen).astype("f4")
    (via_point,) = session.run(None, {"observation": flat, "action": np.full(1, 2, "f4")})
    actions = [control(seen) for _ in range(policy.samples)]
    np.testing.assert_allclose(actions, np.linspace([2], via_point, policy.samples + 1)[1:], atol=1e-4)


def test_there_is_no_policy_while_it_wanders():
    agent = AutoAgent(KimuraCartPole().spec, **SMALL)
    feed(agent, 20)
    for ask in agent.controller, agent.policy:
        with pytest.raises(ValueError, match="no policy yet"):
            ask()


@pytest.mark.parametrize("observation", [torch.zeros(1), torch.zeros(2, 3), np.zeros(2, "f4")])
def test_the_policy_refuses_what_it_would_misread(trained, observation):
    with pytest.raises(ValueError, match="observation should be a tensor of shape"):
        trained.policy()(observation, torch.zeros(1))


@pytest.mark.parametrize(("reward", "feature"), [(np.nan, 0), (np.inf, 0), (1e30, 0), (0, np.nan), (0, -np.inf)])
def test_a_bad_sample_is_refused_and_changes_nothing(reward, feature):
    agent = AutoAgent(KimuraCartPole().spec, **SMALL)
    feed(agent, 3)
    before = copy.deepcopy(agent.state_dict())
    with pytest.raises(ValueError, match="not finite"):
        agent.learn(torch.tensor([feature, 0.0, 0.0, 0.0]), Outcome(reward), False)
    assert_identical(before, agent.state_dict())


def test_a_stored_state_of_another_size_is_refused(trained):
    with pytest.raises(RuntimeError, match="shape"):
        AutoAgent(trained.plant, **SMALL | {"width": 64}).load_state_dict(trained.state_dict())


def test_upkeep_ahead_leaves_a_whole_episode_free():
    agent = AutoAgent(KimuraCartPole().spec, **SMALL | {"wander": 10, "updates": 0.01})
    feed(agent, 120)
    agent.upkeep_ahead(70)
    assert agent.noted()["updates"] > 0
    feed(agent, 70)
    assert not agent.needs_upkeep()
    feed(agent, 1)
    assert agent.needs_upkeep()


@pytest.mark.parametrize("prize", [0.0, 5.0])
def test_a_charge_for_effort_is_no_task_until_something_else_is_found(prize):
    agent, actions = AutoAgent(KimuraCartPole().spec, **SMALL), np.random.default_rng(0).uniform(-1, 1, 1200)
    for i, action in enumerate(actions):
        row = [i, 0, 0, 0, 1, action]
        agent.memory.add(row, row, -0.1 * action**2 + prize * (i == 701), first=False, terminal=False)
    agent.learner.scales.update(agent.memory)
    assert (agent.learner.scales.scatter > 0) == (prize > 0)
