"""What release 0.1.0 stored, in format 1, with what it computed from that: trained runs, and modules' state dicts."""

import json
import shutil

import numpy as np
import pytest
import torch
from support import ROOT, command, kimura_episode, miyamoto_trial

import viatorch
from viatorch import learners, plants

STORED = ROOT / "tests/fixtures/format_1"
RUNS, MODULES = torch.load(STORED / "actions.pt"), torch.load(STORED / "modules.pt")
F64 = {"dtype": torch.float64}
GROUPS = {"pendulum": "gym"}


def actions(folder, states):
    control = viatorch.load(folder).controller()
    return torch.tensor(np.array([control(state) for state in states]))


def summary(folder):
    return json.loads((folder / "summary.json").read_text())["runs"][0]


@pytest.mark.parametrize("name", [pytest.param(n, marks=pytest.mark.xdist_group(GROUPS.get(n, n[:6]))) for n in RUNS])
def test_a_run_gives_its_actions_and_its_score_and_goes_on_as_it_would_have(name, tmp_path):
    """All but the pendulum's were stopped within a trial."""
    folder, stored = shutil.copytree(STORED / name, tmp_path / "copy"), RUNS[name]
    run = summary(folder)
    assert stored["actions"].std() > 0.1
    torch.testing.assert_close(actions(folder, stored["states"]), stored["actions"])
    if run["solved"]:  # a failing motion is chaotic, and another CPU rounds differently
        episode = kimura_episode if name == "kimura_fast" else miyamoto_trial
        assert episode(viatorch.load(folder).controller()) == pytest.approx(run["score"], rel=0.02)
    assert command(f"resume={folder}", f"steps={run['steps'] + 40}", cwd=tmp_path)[0] == 0
    assert summary(folder)["steps"] == run["steps"] + 40
    torch.testing.assert_close(actions(folder, stored["states"]), stored["actions_40_steps_later"], atol=1e-6, rtol=0)


@pytest.mark.xdist_group("via_po")
def test_a_run_from_python_goes_on(tmp_path):
    folder, plant = shutil.copytree(STORED / "from_python", tmp_path / "copy"), plants.MiyamotoCartPole(length=0.5)
    options = {"folder": folder, "figures": False, "overrides": {"agent.learner.memory": 500}}
    before = summary(folder)["steps"]
    assert viatorch.train(plant, "via_point_fast", trials=61, resume=True, **options).summary["steps"] > before


def grid():
    return viatorch.BoxGrid([3, 4], [-1, -1], [1, 1], **F64)


def next_sample(planner, x):
    planner.advance(action := torch.zeros(2, **F64))
    return action


def next_choice(chain, x):
    chain.choose(x[0], x.new_ones(1))
    return chain.choice


def next_state(plant, x):
    plant.step(x.new_ones(1), None)
    return plant.state


SQUARE = [-1, -1], [1, 1]
BUILD = {
    "AGSBF": lambda: viatorch.AGSBF(2, radius=0.1, **F64),
    "TDCritic": lambda: viatorch.TDCritic(2, radius=0.3, **F64),
    "ViaPointActor": lambda: viatorch.ViaPointActor(2, radius=0.3, **F64),
    "PerturbedActor": lambda: viatorch.PerturbedActor(2, radius=0.3, low=-1, high=1, noise=0.5, **F64),
    "BoxGrid": grid,
    "BoxCritic": lambda: viatorch.BoxCritic(grid()),
    "LocalLinearGaussian": lambda: viatorch.LocalLinearGaussian(grid()),
    "Planner": lambda: viatorch.Planner(2, 0.01),
    "LocalFeatures": lambda: learners.LocalFeatures(*SQUARE, goal=[0.1, 0]),
    "BoxFeatures": lambda: learners.BoxFeatures(3, *SQUARE, goal=[0.1, 0]),
    "LocalModels": lambda: learners.LocalModels(2, 3, radius=0.3, **F64),
    "LocalActorCritic": lambda: learners.LocalActorCritic(learners.LocalFeatures(*SQUARE), memory=50),
    "BoxActorCritic": lambda: learners.BoxActorCritic(learners.BoxFeatures(3, *SQUARE), memory=50),
    "QuadraticModel": lambda: learners.QuadraticModel(2, 1),
    "ViaPointChain": lambda: learners.ViaPointChain(2, 1, via_points=3, interval=0.1),
    "MiyamotoCartPole": plants.MiyamotoCartPole,
    "KimuraCartPole": plants.KimuraCartPole,
}
USE = {
    "Planner": next_sample,
    "QuadraticModel": lambda model, x: model.predict(x[0], x[:, :1]),
    "ViaPointChain": next_choice,
    "MiyamotoCartPole": next_state,
    "KimuraCartPole": next_state,
}


@pytest.mark.parametrize("name", MODULES["modules"])
def test_a_state_dict_loads_inside_a_users_model_and_gives_what_it_gave(name):
    module, stored = BUILD[name](), MODULES["modules"][name]
    torch.nn.Sequential(module).load_state_dict({f"0.{key}": value for key, value in stored["state"].items()})
    output = USE[name](module, MODULES["inputs"]) if name in USE else module(MODULES["inputs"])
    torch.testing.assert_close(output, stored["output"])
