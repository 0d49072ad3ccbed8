"""What every recipe in conf/agent must pass."""

import copy
import threading

import numpy as np
import pytest
import torch
from support import AGENTS, assert_identical, compiles, kimura_episode, learned, miyamoto_trial, run_in, short

import viatorch
from viatorch.agents.loop import NEVER
from viatorch.experiment.config import settings_for
from viatorch.experiment.folder import RunFolder
from viatorch.experiment.training import make_runs

pytestmark = pytest.mark.parametrize("agent", [pytest.param(a, marks=pytest.mark.xdist_group(a[:6])) for a in AGENTS])


def train_for(run, steps):
    while run.loop.call("train_until")(steps, NEVER, run.rng):
        run.agent.upkeep()


def test_both_engines_agree(agent):
    if not compiles(agent):
        pytest.skip("it has one engine")
    runs = [make_runs(settings_for(agent, f"engine={e}", "num_runs=1"), None)[0] for e in ("compiled", "eager")]
    untrained = copy.deepcopy(runs[0].agent)
    for run in runs:
        train_for(run, 1500)
    compiled, eager = (run.loop.state_dict() for run in runs)
    assert not all(map(torch.equal, untrained.parameters(), runs[0].agent.parameters()))
    torch.testing.assert_close(compiled, eager, rtol=0, atol=1e-6)


def test_one_seed_gives_one_result(agent, tmp_path):
    alone = run_in(tmp_path / "alone", agent, *short(agent), "seed=4", "num_runs=1", "threads=1", "log_every=1e9")
    among = run_in(tmp_path / "among", agent, *short(agent), "seed=3", "num_runs=2", "threads=2")
    a, b, other = (
        learned(tmp_path / p)
        for p in ("alone/checkpoints/seed_4.pt", *(f"among/checkpoints/seed_{s}.pt" for s in (4, 3)))
    )
    assert_identical(a["agent"], b["agent"])
    for figure in "score", "action_change":  # a short run's score may be zero
        assert alone["runs"][0][figure] == among["runs"][1][figure]
    assert alone["runs"][0]["action_change"] > 0
    assert any(not torch.equal(a["agent"][name], other["agent"][name]) for name in a["agent"])


def test_a_loaded_controller_scores_what_the_summary_says(agent, tmp_path):
    summary = run_in(tmp_path, agent, *short(agent), "num_runs=2")
    episode = miyamoto_trial if "Miyamoto" in settings_for(agent, *short(agent)).env["_target_"] else kimura_episode
    for run in summary["runs"]:
        loaded, actions = viatorch.load(tmp_path, seed=run["seed"]), []
        control = loaded.controller()
        for _ in range(2):
            control.reset()
            actions.clear()
            score = episode(lambda state: actions.append(control(state)) or actions[-1])  # noqa: B023
            change = np.sqrt(np.mean(np.diff(actions, axis=0) ** 2)) / loaded.plant.action_high[0]
            assert (score, change) == pytest.approx((run["score"], run["action_change"]), rel=1e-4) and change > 0


def test_a_run_stopped_at_any_sample_resumes_bit_for_bit(agent, tmp_path):
    """The whole run is on a worker thread and the pieces on this one, which must not matter either."""
    job = agent, *short(agent), "num_runs=1", "log_every=1e9", "check_every=null"
    settings = settings_for(*job)
    whole, pieces = RunFolder(tmp_path / "whole"), RunFolder(tmp_path / "pieces")
    pieces.path.mkdir()
    run_in(whole.path, *job)
    (run,) = make_runs(settings, pieces)
    steps = int(learned(whole.checkpoint(0))["loop"]["steps"])
    for stop in sorted(np.random.default_rng(0).integers(1, steps, 6).tolist()):
        train_for(run, stop)
        run.save()
        (run,) = make_runs(settings, pieces)
        run.restore(torch.load(pieces.checkpoint(0), weights_only=True))
    run.advance(threading.Event())
    assert_identical(learned(whole.checkpoint(0)), learned(pieces.checkpoint(0)))
