"""Learning in the user's own loop, and what a run takes of an environment and shows of it."""

import copy
import math
import runpy
import shutil
import signal
import threading

import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image
from support import ROOT, assert_identical, command, curves, events, learned

import viatorch
from viatorch.envs import GymPlant
from viatorch.experiment import figures
from viatorch.experiment.errors import ConfigError, FolderError, RunError
from viatorch.experiment.folder import RunFolder
from viatorch.experiment.run import Run

pytestmark = pytest.mark.xdist_group("gym")


class Slide(gym.Env):
    """Bring a point to zero. Its starts ignore seeds, and it counts its steps."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 25}
    observation_space = gym.spaces.Dict(x=gym.spaces.Box(-2, 2, (1,), np.float64), side=gym.spaces.Discrete(2))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, length=20):
        self.length, self.steps, self.starts = length, 0, 0

    def seen(self):
        return {"x": np.array([self.x]), "side": int(self.x > 0)}

    def reset(self, *, seed=None, options=None):
        self.starts += 1
        self.x, self.age = math.sin(self.starts), 0
        return self.seen(), {}

    def step(self, action):
        assert action in self.action_space
        self.x, self.age, self.steps = min(max(self.x + 0.1 * float(action[0]), -2), 2), self.age + 1, self.steps + 1
        return self.seen(), -abs(self.x), False, self.age == self.length, {}

    def render(self):
        assert self.render_mode == "rgb_array"
        return np.full((8, 8, 3), 10 * self.age, np.uint8)


SPACES = Slide.observation_space, Slide.action_space


def feed(learner, env, steps):
    over = True
    for _ in range(steps):
        if over:
            action = learner.reset(env.reset()[0])
        seen, reward, terminated, over, _ = env.step(action)
        action = learner.step(seen, reward, terminated, over)


@pytest.mark.parametrize(
    ("agent", "engine"), [("kimura", "compiled"), ("via_point", "eager"), ("kimura_fast", "eager")]
)
def test_online_learns_what_train_does_from_the_same_samples(agent, engine):
    options = {"seed": 3, "engine": engine, "log_every": 100}
    trained = viatorch.train(env := Slide(), agent, steps=200, checks=False, **options)
    assert (env.steps, trained.summary["check_steps"]) == (200, 0)
    with viatorch.online(*SPACES, agent, **options) as learner:
        feed(learner, Slide(), 200)
    states = [Slide().reset()[0] | {"x": [x]} for x in np.linspace(-1, 1, 30)]
    ours, theirs = ([*map(a.controller("eager"), states)] for a in (learner.agent, trained.agent))
    assert np.allclose(ours, theirs) and np.any(ours)
    assert learner.history["training_score"] == pytest.approx(trained.history["score"])
    assert learner.summary["score"] == pytest.approx(trained.summary["score"]) == trained.history["return"][-1]


def test_a_folder_goes_on_the_next_day_and_after_a_kill(tmp_path):
    options = {"log_every": 100, "checkpoint_seconds": 0, "figures": False}
    with viatorch.online(*SPACES, "kimura", folder=tmp_path / "whole", **options) as learner:
        feed(learner, Slide(), 400)
    with viatorch.online(*SPACES, "kimura", folder=tmp_path / "days", **options) as learner:
        feed(learner, env := Slide(), 200)
        with pytest.raises(FolderError, match="in use"):
            viatorch.online(*SPACES, "kimura", folder=tmp_path / "days", **options)
        learner._written.result()
        feed(learner, copy.copy(env), 7)  # its reset saves, and these samples are lost
        learner._written.result()
        shutil.copytree(tmp_path / "days", tmp_path / "killed")
    assert RunFolder(tmp_path / "days").read_summary()["runs"][0]["steps"] == 207
    with pytest.raises(ConfigError, match="^seed cannot change"):
        viatorch.online(*SPACES, "kimura", folder=tmp_path / "killed", seed=1)
    with viatorch.online(*SPACES, "kimura", folder=tmp_path / "killed", **options) as learner:
        feed(learner, env, 200)
    assert_identical(*(learned(tmp_path / name / "checkpoints/seed_0.pt") for name in ("killed", "whole")))
    assert curves(tmp_path / "killed/tensorboard/mean") == curves(tmp_path / "whole/tensorboard/mean")
    assert_identical(viatorch.load(tmp_path / "killed").state_dict(), learner.agent.state_dict())


class Needy(viatorch.Agent):
    """Wants its upkeep at every tenth sample, unless it has had it ahead."""

    compiles = False

    def __init__(self, plant):
        super().__init__(plant)
        self.room, self.upkeeps = 10, 0

    def act(self, state, rng):
        return True

    def learn(self, state, outcome, over):
        self.room -= 1
        if outcome.reward == 7:
            signal.raise_signal(signal.SIGINT)
        self.room += 0 / (outcome.reward - 13)

    def needs_upkeep(self):
        return self.room <= 0

    def upkeep(self):
        self.room, self.upkeeps = 10, self.upkeeps + 1

    def upkeep_ahead(self, samples):
        self.room = samples


@pytest.mark.parametrize(("length", "upkeeps"), [(500, 0), (None, 11)])
def test_heavy_work_waits_for_the_end_of_an_episode_if_there_is_one(length, upkeeps):
    with viatorch.online(*SPACES, agent := Needy(GymPlant(Slide()).spec)) as learner:
        feed(learner, Slide(length), 1100)
    assert agent.upkeeps == upkeeps and learner.agent is agent


def test_ctrl_c_waits_for_the_sample_and_a_failure_ends_the_learning():
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with viatorch.online(*SPACES, Needy(GymPlant(Slide()).spec)) as learner:
        learner.reset(seen := Slide().reset()[0])
        with pytest.raises(KeyboardInterrupt):
            learner.step(seen, 7)
        signal.signal(signal.SIGINT, handler)
        assert learner.summary["steps"] == 1
        with pytest.raises(RunError, match="ZeroDivisionError"):
            learner.step(seen, 13)
        with pytest.raises(RuntimeError, match="has failed"):
            learner.reset(seen)


def test_a_task_with_no_episodes_gets_curves_and_checkpoints(tmp_path):
    with viatorch.online(*SPACES, "kimura", folder=tmp_path, checkpoint_seconds=0.01) as learner:
        feed(learner, Slide(None), 6000)
        learner._written.result()
        assert learned(tmp_path / "checkpoints/seed_0.pt")["loop"]["steps"] > 1000
        points = curves(tmp_path / "tensorboard/seed_0")["1_learning/return"]
    assert [step for step, _ in points][-5:] == list(range(2000, 6001, 1000)) and points[-1][1] == pytest.approx(
        learner.summary["score"]
    )
    assert [path.name for path in (tmp_path / "figures").iterdir()] == ["learning_curves.png"]


def test_bad_input_is_refused_and_changes_nothing():
    good, (clean, learner) = Slide().reset()[0], (viatorch.online(*SPACES, "kimura") for _ in range(2))
    with pytest.raises(RuntimeError, match="reset"):
        learner.step(good, 0.0)
    for one in clean, learner:
        feed(one, Slide(), 30)
    for seen in good | {"x": [math.nan]}, good | {"x": [1, 2]}, good | {"side": 2}, {}, None:
        for call in learner.reset, lambda seen: learner.step(seen, 0.0):
            with pytest.raises(ValueError, match="observation"):
                call(seen)
    for outcome in [math.inf], [None], ["much"], [[1, 2]], [0, "no"], [0, False, np.ones(2)], [0, False, {}]:
        with pytest.raises(ValueError, match="reward"):
            learner.step(good, *outcome)
    assert learner.step(good, torch.tensor(1), np.True_) == clean.step(good, 1.0, True)
    assert_identical(learner._loop.state_dict(), clean._loop.state_dict())
    with pytest.raises(RuntimeError, match="episode has ended"):
        learner.step(good, 0.0)
    learner.close()
    with pytest.raises(RuntimeError, match="closed"):
        learner.reset(good)


def test_keys_and_spaces_that_online_cannot_take_are_named():
    with pytest.raises(ConfigError, match="^steps does not apply to online"):
        viatorch.online(*SPACES, "kimura", steps=10)
    with pytest.raises(ConfigError, match="^observation_space should be"):
        viatorch.online(Slide(), Slide.action_space, "kimura")
    with pytest.raises(ConfigError, match="needs ranges.*via_point_auto"):
        viatorch.online(gym.spaces.Box(-np.inf, np.inf, (2,)), Slide.action_space, "kimura")


@pytest.mark.parametrize(
    "edit",
    [
        lambda agent: setattr(agent, "duration", 1.0),
        lambda agent: agent.learner.net.centres.add_(0.3),
        lambda agent: agent.learner.net.radius.mul_(2),
        lambda agent: torch.nn.utils.vector_to_parameters(torch.ones(10**5).double(), agent.parameters()),
        torch.nn.Module.share_memory,
    ],
)
def test_a_step_follows_an_edit_of_the_agent_as_the_eager_engine_does(edit):
    states = []
    for engine in "compiled", "eager":
        with viatorch.online(*SPACES, "via_point_fast", engine=engine) as learner:
            feed(learner, env := Slide(None), 12)
            edit(learner.agent)
            for x in np.linspace(-1, 1, 12):
                learner.step(env.seen() | {"x": [x]}, x)
            states.append(learner.agent.state_dict())
    torch.testing.assert_close(*states)


def test_a_step_tells_autograd_and_waits_for_another_threads_rule():
    with viatorch.online(*SPACES, "kimura") as learner:
        learner.reset(seen := Slide().reset()[0])
        loss = learner.agent.critic.values.square().sum()
        with learner.agent.critic._lock:
            (thread := threading.Thread(target=learner.step, args=(seen, 1.0, True))).start()
            thread.join(0.05)
            assert learner.summary["steps"] == 0
        thread.join()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_the_example_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    misses = runpy.run_path(str(example := ROOT / "examples/online_arm.py"))["misses"]
    assert np.mean(misses[-10:]) < 0.25 * np.mean(misses[:10]) and len(example.read_text().splitlines()) < 30


class Lasting(Slide):
    """Its episodes suddenly get longer, as when a policy stops falling over."""

    def reset(self, *, seed=None, options=None):
        self.length = 20 if self.steps < 1600 else 200
        return super().reset()


def test_checks_take_at_most_a_quarter_of_the_resets(monkeypatch):
    env, test = Slide(100), Run.test

    def briefly(*arguments):  # without noise, the policy ends its episodes at once
        env.length = 1
        episodes, env.length = test(*arguments), 100
        return episodes

    monkeypatch.setattr(Run, "test", briefly)
    viatorch.train(env, "kimura", steps=20_000)
    assert 0 < env.starts - 200 - 20 <= 200 / 4


@pytest.mark.parametrize(("make", "final"), [(Slide, 400), (Lasting, 4000)])
def test_checks_take_at_most_a_quarter_of_the_steps_unless_asked_for(make, final):
    trained = viatorch.train(env := make(), "kimura", steps=20_000 if make is Lasting else 8000)
    steps, check_steps = trained.summary["steps"], trained.summary["check_steps"]
    assert env.steps == steps + check_steps and 0 < check_steps - final <= steps / 4
    assert trained.summary["best_score"] == np.nanmax(trained.history["score"])
    assert viatorch.train(Slide(), "kimura", steps=400, log_every=100).summary["check_steps"] == 4 * 400


def test_without_checks_a_run_leaves_no_step_or_picture_that_needs_them(tmp_path):
    job = "agent=kimura", "steps=2000", "num_runs=2", "checks=false", "hydra.run.dir=run"
    status, output, errors = command(*job, cwd=tmp_path)
    assert (status, errors) == (0, "") and "checked for 0" in output  # and no progress bar, off a terminal
    assert "1_learning/occupancy_noise_free" not in curves(tmp_path / "run/tensorboard/mean")
    assert command("compare", "run", cwd=tmp_path)[0] == 0
    assert "check_every does not apply" in command(*job, "check_every=5", cwd=tmp_path)[2]


@pytest.mark.parametrize("renders", [True, False])
def test_an_environment_is_filmed_if_it_can_be_and_its_steps_are_counted(renders, tmp_path, monkeypatch):
    env, drawn, save = Slide(), [], figures.save
    monkeypatch.setattr(figures, "save", lambda figure, path: save(drawn.append(figure) or figure, path))
    if not renders:
        env.render = lambda: 1 / 0
    summary = viatorch.train(env, "kimura", steps=100, folder=tmp_path).summary
    assert env.steps == 100 + summary["check_steps"] and env.render_mode is None
    assert RunFolder(tmp_path).read_summary()["runs"][0]["check_steps"] == summary["check_steps"]
    labels = [text.get_text() for axes in drawn[1].axes if axes.get_legend() for text in axes.get_legend().texts]
    assert labels == ["state['x'][0]", "state['side'][0]", "state['side'][1]", "action 0", "via-points"]
    assert len(events(tmp_path / "tensorboard/mean").Tags()["images"]) == 2 + renders
    assert not renders or Image.open(tmp_path / "figures/motion.gif").n_frames == 20
