"""`train` inside a program that has its own Hydra, its own state of torch, and environments that need care."""

import ctypes
import os
import signal
import threading

import gymnasium as gym
import pytest
import torch
from gymnasium.envs.classic_control import PendulumEnv
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf
from omegaconf.basecontainer import BaseContainer
from support import assert_identical, command, learned

import viatorch
from viatorch.envs import GymPlant
from viatorch.experiment.errors import ConfigError
from viatorch.plants import KimuraCartPole

pytestmark = pytest.mark.xdist_group("gym")
BRIEF = {"steps": 400, "figures": False, "log_every": 400, "check_every": None}


def test_the_users_hydra_and_resolvers_are_left_alone(tmp_path, monkeypatch):
    (tmp_path / "db").mkdir()
    (tmp_path / "config.yaml").write_text("defaults: [db: a, _self_]\nwidth: ${half:5}\nwhen: ${now:}\n")
    (tmp_path / "db/a.yaml").write_text("# switched off:\n# @package _global_\nport: 1\n")
    monkeypatch.setattr(BaseContainer, "_resolvers", dict(BaseContainer._resolvers))
    with initialize_config_dir(str(tmp_path), version_base="1.3"):
        OmegaConf.register_new_resolver("half", lambda x: x / 2)
        OmegaConf.register_new_resolver("now", lambda: "mine", replace=True)
        trained = viatorch.train(KimuraCartPole(), "kimura", overrides={"agent.timeout": "${half:5}"}, **BRIEF)
        assert compose("config") == {"db": {"port": 1}, "width": 2.5, "when": "mine"}
    assert trained.agent.timeout == 3


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.device("meta"), lambda: torch.autocast("cpu")])
@pytest.mark.parametrize("make", [KimuraCartPole, lambda: gym.make("Pendulum-v1", max_episode_steps=10)])
def test_the_callers_state_of_torch_makes_no_difference(mode, make, tmp_path):
    plain = viatorch.train(make(), "kimura", **BRIEF)
    with mode():
        viatorch.train(make(), "kimura", folder=tmp_path, **BRIEF)
        agent = viatorch.load(tmp_path)
        control = agent.controller("eager")
    assert_identical(agent.state_dict(), plain.agent.state_dict())
    assert control(agent.plant.high) == pytest.approx(plain.agent.controller()(agent.plant.high))


class Fussy(PendulumEnv):
    """Belongs to the thread that made it, and can send a signal at one of its steps."""

    made = []

    def __init__(self, g=10.0):
        super().__init__(g=g)
        self.thread, self.steps, self.when, self.closed = threading.current_thread(), 0, None, 0
        self.made.append(self)

    def step(self, action):
        assert threading.current_thread() is self.thread and not self.closed
        self.steps += 1
        if self.steps == self.when:
            signal.raise_signal(signal.SIGINT)
        return super().step(action)

    def close(self):
        assert threading.current_thread() is self.thread
        self.closed += 1


gym.register("tests/Fussy-v0", Fussy, max_episode_steps=10)


@pytest.mark.parametrize(
    ("override", "status"), [("threads=1", 0), ("threads=2", 0), ("agent.timeout=0", 1), ("env.low=9", 1)]
)
def test_the_environments_that_we_make_stay_on_their_threads_and_are_closed(override, status, tmp_path):
    Fussy.made.clear()
    job = "agent=kimura", "env=gym", "env.id=tests/Fussy-v0", "steps=100", "num_runs=3", "figures=false"
    assert command(*job, override, cwd=tmp_path)[0] == status
    assert {env.closed for env in Fussy.made} == {1}
    assert len({env.thread for env in Fussy.made if env.steps}) == (0 if status else int(override[-1]))


@pytest.mark.parametrize("step", [123, 455])  # in training, and in the check
def test_ctrl_c_on_the_callers_thread_loses_nothing_and_the_environment_stays_open(step, tmp_path):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    viatorch.train(gym.make("tests/Fussy-v0"), "kimura", folder=tmp_path / "a", **BRIEF)
    (env := gym.make("tests/Fussy-v0")).unwrapped.when = step
    with pytest.raises(KeyboardInterrupt):
        viatorch.train(env, "kimura", folder=tmp_path / "b", **BRIEF)
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert env.unwrapped.steps < 600  # the whole run with its check
    viatorch.train(env, "kimura", folder=tmp_path / "b", resume=True, **BRIEF)
    assert_identical(*(learned(tmp_path / name / "checkpoints/seed_0.pt")["agent"] for name in "ab"))


@pytest.mark.parametrize(
    "key", ["env.kwargs.g", "env.id", "env._target_", "plant.dt", "hydra.run.dir", "restart_at_bump"]
)
def test_a_key_that_cannot_apply_is_refused(key):
    with pytest.raises(ConfigError, match=f"^{key} "):
        viatorch.train(gym.make("Pendulum-v1"), "kimura", overrides={key: True})


def test_what_is_already_built_takes_no_keys():
    with pytest.raises(ConfigError, match="^agent.lr cannot change"):
        viatorch.train(plant := KimuraCartPole(), viatorch.Agent(plant.spec), overrides={"agent.lr": 1})
    with pytest.raises(ValueError, match="^kwargs cannot change"):
        GymPlant(gym.make("Pendulum-v1"), kwargs={"g": 1})


@pytest.mark.parametrize(
    ("make", "key"),
    [
        (lambda x: KimuraCartPole(pole_mass=x), "env.pole_mass"),
        (lambda x: gym.make("tests/Fussy-v0", g=x), "env.kwargs.g"),
        (lambda x: gym.wrappers.TimeLimit(Fussy(x), 10), "env.kwargs.g"),
        (lambda x: gym.make("tests/Fussy-v0", 10 * x), "env.max_episode_steps"),
        (
            lambda x: gym.wrappers.DelayObservation(gym.make("tests/Fussy-v0"), x),
            "env.wrappers.0_DelayObservation.delay",
        ),
        (lambda x: gym.wrappers.ClipReward(gym.make("tests/Fussy-v0"), -x), "env.wrappers.0_ClipReward.min_reward"),
    ],
)
def test_a_run_goes_on_only_with_its_own_plants_settings(make, key, tmp_path):
    viatorch.train(make(1), "kimura", folder=tmp_path, **BRIEF)
    with pytest.raises(ConfigError, match=f"^{key} cannot change on resume"):
        viatorch.train(make(2), "kimura", folder=tmp_path, resume=True, **BRIEF)
    assert (
        viatorch.train(make(1), "kimura", folder=tmp_path, resume=True, **BRIEF | {"steps": 500}).summary["steps"]
        == 500
    )


class Counting(KimuraCartPole):
    def __init__(self, pole_mass=0.1):
        super().__init__(pole_mass=pole_mass)
        self.judged = 0

    def judge(self, episodes):
        self.judged, self.last = self.judged + 1, len(episodes)
        return super().judge(episodes)


class Curriculum(gym.Wrapper):
    def __init__(self, gravity=10.0, level=0):
        super().__init__(gym.make("tests/Fussy-v0", g=gravity))
        self.level = level

    def reset(self, **options):
        self.level += 1
        return super().reset(**options)


@pytest.mark.parametrize("make", [Counting, Curriculum])
def test_what_a_plant_changes_as_it_runs_is_no_setting(make, tmp_path):
    options = BRIEF | {"folder": tmp_path, "engine": "eager"}
    (plant := make()).test_steps = 5
    viatorch.train(plant, "kimura", **options | {"steps": 10})
    (fresh := make()).test_steps = 5
    for again, steps in (plant, 20), (fresh, 30):
        assert viatorch.train(again, "kimura", resume=True, **options | {"steps": steps}).summary["steps"] == steps
    (other := make(2.0)).test_steps = 5
    with pytest.raises(ConfigError, match=r"^env.(pole_mass|kwargs.g) cannot change"):
        viatorch.train(other, "kimura", resume=True, **options)


def test_an_animation_by_pygame_leaves_sigterm_alone():
    pytest.importorskip("pygame")
    plant = GymPlant("Pendulum-v1")
    plant.env.reset()
    assert plant.frame().shape == (500, 500, 3)
    handler = ctypes.pythonapi.PyOS_getsig(signal.SIGTERM)  # Python's own `getsignal` misses a C library's
    plant.close()
    assert handler == signal.SIG_DFL and "SDL_NO_SIGNAL_HANDLERS" not in os.environ


def test_an_environment_that_train_makes_from_its_id_is_closed():
    viatorch.train("tests/Fussy-v0", "kimura", **BRIEF)
    assert Fussy.made[-1].steps and Fussy.made[-1].closed == 1
