import math
import re

import pytest
import torch
from omegaconf import OmegaConf
from support import AGENTS, ROOT, command, compiles

from viatorch.experiment.config import settings_for
from viatorch.experiment.errors import ConfigError
from viatorch.experiment.training import make_runs


def build(agent, *overrides):
    return make_runs(settings_for(agent, "num_runs=1", *overrides), None)[0]


def test_the_via_point_recipe_keeps_every_constant_of_the_paper():
    settings, run = settings_for("via_point"), build("via_point")
    critic, actor = run.agent.critic, run.agent.actor
    assert (settings.num_runs, settings.trials) == (10, 7000)
    assert (run.plant.length, run.plant.viscosity, run.plant.dt, run.plant.horizon) == (0.35, 0.01, 1 / 60, 720)
    assert (critic.gamma, critic.trace_decay, critic.lr, critic.td_limit, actor.lr) == (0.9, 1, 0.3, 1 / 500, 0.3)
    assert critic.net.radius.tolist() == [0.5, 5, math.pi / 10, math.pi / 2]
    assert actor.net.radius.tolist() == [0.5, 0.5, math.pi / 10, math.pi / 2]
    assert {(net.a_min, net.e_max) for net in (critic.net, actor.net)} == {(0.6, 0.01)}
    assert (actor.low[:2].tolist(), actor.high[:2].tolist()) == ([-1, 0.05], [1, 1])


@pytest.mark.parametrize(("name", "boxes", "lr"), [("kimura", 225, 0.1), ("kimura_6x6", 324, 0.3)])
def test_the_kimura_recipes_keep_every_constant_of_the_paper(name, boxes, lr):
    settings, agent = settings_for(name), build(name).agent
    assert (settings.num_runs, settings.steps) == (20, 7_200_000)
    assert (agent.grid.num_boxes, agent.critic.lr, agent.critic.gamma, agent.timeout) == (boxes, lr, 0.98, 100)
    assert (agent.controllers.sigma, agent.controllers.lr, agent.controllers.scale.item()) == (0.5, 0.01, 20)
    assert agent.grid.span.tolist() == [6, 20, 2 * math.pi, 20]


@pytest.mark.parametrize("agent", list(filter(compiles, AGENTS)))
def test_a_compiled_recipe_is_built_in_float64(agent):
    tensors = [*(loop := build(agent).loop).parameters(), *loop.buffers()]
    assert {tensor.dtype for tensor in tensors if tensor.is_floating_point()} == {torch.float64}


def test_lengths_as_people_type_them():
    assert settings_for("via_point", "trials=1e4").trials == 10_000
    assert settings_for("kimura", "steps=1_000").steps == 1000
    in_steps = settings_for("via_point", "steps=500")
    assert (in_steps.trials, in_steps.steps) == (None, 500)


@pytest.mark.parametrize(
    ("agent", "override", "message"),
    [
        ("via_point", "env.id=Pendulum-v1", "env.id is not a key of this env; choose env=gym"),
        ("via_point", "trails=5", "trails is not a key; did you mean trials?"),
        ("via_point", "+trails=5", "trails is not a key"),
        ("via_point", "agent.critic.gama=0.5", "agent.critic.gama is not a key"),
        ("via_point", "+agent.critic.gama=0.5", "agent.critic.gama is not a key"),
        ("via_point", "agent.critic.gamma=1.5", "agent.critic.gamma should be less than or equal to 1, not 1.5"),
        ("via_point", "agent.actor.lr=-1", "agent.actor.lr should be greater"),
        ("via_point", "agent.actor.lr=nan", "agent.actor.lr should be"),
        ("via_point", "agent.actor.lr=fast", "agent.actor.lr should be a valid number"),
        ("via_point", "agent.actor.radius=[1,2]", "agent.actor.radius should be one value or 4"),
        ("via_point", "agent.critic.p_max=-30", "agent.critic.p_max should be above"),
        ("via_point", "agent.critic=null", "agent.critic needs a value"),
        ("via_point", "agent.velocity_features=[9]", "agent.velocity_features should be"),
        ("via_point", "agent.critic._target_=nowhere.Critic", "agent.critic._target_ names nowhere.Critic"),
        ("via_point", "agent.critic.lr=${nothing}", "agent.critic.lr"),
        ("via_point", "env.length=0", "env.length should be greater than 0"),
        ("via_point", "trials=2.5", "trials should be a valid integer"),
        ("via_point", "trials=true", "trials should be a number"),
        ("via_point", "trials=null", "trials or steps should be set"),
        ("via_point", "seed=-1", "seed should be"),
        ("via_point", "threads=0", "threads should be"),
        ("via_point", "engine=fast", "engine should be 'compiled' or 'eager'"),
        ("via_point", "env=gym", "env.id needs a value"),
        ("via_point", "num_runs=1e9", "num_runs=1,000,000,000 of this agent needs"),
        ("via_point", "+plant.dt=1", "plant.dt cannot be set"),
        ("viapoint", "seed=1", "agent should be one of fixed_interval"),
        ("kimura", "trials=5", "trials does not apply"),
        ("kimura", "agent.grid.boxes=[300,300,500,500]", "agent.grid.boxes makes 22,500,000,000 boxes"),
    ],
)
def test_a_bad_key_or_value_gets_one_line_that_names_it(agent, override, message):
    with pytest.raises(ConfigError, match=f"^{re.escape(message)}") as caught:
        build(agent, override)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("override", ["trails=5", "agent.critic.gamma=2", "allow=[my.Class]", "tuned=pendulum"])
def test_the_command_refuses_before_any_work(override, tmp_path):
    status, output, errors = command(override, cwd=tmp_path)
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert override.partition("=")[0] in errors
    assert not list(tmp_path.glob("runs/*"))


def test_help_names_every_agent():
    status, output, _ = command("--help")
    assert status == 0
    assert all(re.search(rf"^  {agent} +\w", output, re.M) for agent in AGENTS)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\r\n" + text.replace("\n", "  \r\n").rstrip(),
        lambda text: "---\n" + text,
        lambda text: "# My own recipe\n" + text,
        lambda text: text.replace("# Kimura", "# γ, Müller"),
    ],
)
def test_a_recipe_is_read_as_editors_save_it(save, tmp_path):
    (tmp_path / "agent").mkdir()
    (tmp_path / "agent/mine.yaml").write_bytes(save((ROOT / "conf/agent/kimura.yaml").read_text()).encode())
    mine = command("--config-dir", tmp_path, "agent=mine", "--cfg", "job")
    assert mine == command("agent=kimura", "--cfg", "job") and mine[0] == 0


@pytest.mark.parametrize("overrides", [(), ("agent=kimura", "env=pendulum"), ("env=pendulum", "env.low=-9")])
def test_the_resolved_config_is_the_one_that_runs(overrides):
    status, output, _ = command(*overrides, "--cfg", "job", "--resolve")
    settings = settings_for("kimura" if "agent=kimura" in overrides else "via_point", *overrides)
    assert status == 0 and OmegaConf.create(output).agent == settings.agent


@pytest.mark.parametrize("env", ["miyamoto", "kimura", "pendulum", "mountain_car", "long_pole"])
def test_derived_recipes_and_plants_inherit_what_was_tuned(env, tmp_path):
    for name, text in {
        "agent/mine": "# @package _global_\ndefaults: [via_point_fast, _self_]\nagent: {learner: {gamma: 0.5}}",
        "env/long_pole": "defaults: [miyamoto, _self_]\nlength: 1",
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / f"{name}.yaml").write_text(text)
    mine = settings_for("mine", f"env={env}", "steps=9", f"hydra.searchpath=[file://{tmp_path}]").agent
    ours = env.replace("long_pole", "miyamoto")
    assert mine == settings_for("via_point_fast", f"env={ours}", "steps=9", "agent.learner.gamma=0.5").agent
    assert mine["interval"] == {"pendulum": 3, "mountain_car": 10}.get(env, 6)


def test_a_new_agent_takes_one_file_and_one_yaml(tmp_path, monkeypatch):
    (tmp_path / "agent").mkdir()
    (tmp_path / "agent/idle.yaml").write_text(
        "# @package _global_\ndefaults: [_self_, /env: kimura]\nagent: {_target_: idle.Idle, plant: '${plant}'}"
    )
    (tmp_path / "idle.py").write_text(
        "import viatorch\nclass Idle(viatorch.Agent): compiles, act = False, lambda *_: True"
    )
    monkeypatch.syspath_prepend(tmp_path)
    job = "--config-dir", tmp_path, "agent=idle", "env=pendulum", "steps=10", "num_runs=1", "figures=false"
    status, output, _ = command(*job, "env.test_episodes=1", "log_every=10", cwd=tmp_path)
    assert status == 0 and "median" in output
