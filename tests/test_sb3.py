"""The example and the benchmark that need Stable-Baselines3."""

import dataclasses
import math
import runpy

import gymnasium as gym
import numpy as np
import pytest
from support import ROOT

pytest.importorskip("stable_baselines3")


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return runpy.run_path(str(ROOT / "benchmarks" / "sb3.py"))


def test_ppo_reaches_the_flag_through_the_wrapper():
    assert runpy.run_path(str(ROOT / "examples" / "sb3_via_points.py"))["main"]() > 50


def test_the_benchmark_keeps_each_result_and_reports_a_capped_run_as_unsolved(script, tmp_path, monkeypatch):
    learners, report, name = script["LEARNERS"], script["report"], "miyamoto/ppo"
    tiny = dataclasses.replace(learners[name], cap=500, check_every=64, options={"n_steps": 64})
    monkeypatch.setitem(learners, name, tiny)
    script["train_missing"]([name], 1, tmp_path)
    (first,) = report.read(tmp_path)[name]
    script["train_missing"]([name], 2, tmp_path)
    results = report.read(tmp_path)
    assert results[name][0] == first  # with the same CPU time, so it was not run again
    assert 500 <= first["steps"] <= 500 + 64 * 4 and len(first["actions"]) == 720
    assert [cell.strip() for cell in report.tables(results).splitlines()[-1].split("|")[1:5]] == ["PPO", "2", "0", "-"]
    report.draw(results, tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["sb3_curves.png", "sb3_motions.png"]


def test_the_informed_view_is_symmetric_limited_and_still_at_the_goal(script):
    from beside_sb3.views import informed_miyamoto

    def push(state):
        env = informed_miyamoto(gym.make("viatorch/MiyamotoSwingUp-v0"))
        env.reset()
        env.unwrapped.plant.state.numpy()[:] = state
        env.fold(state)
        return env.step(np.ones(1))[0], env.state

    state = np.array([0.3, 2.4, math.pi / 2, -1])
    (seen, after), (mirror_seen, mirror_after) = push(state), push(-state)
    assert seen == pytest.approx(mirror_seen) and after == pytest.approx(-mirror_after)
    assert after[1] == pytest.approx(2.5)
    assert not push(np.zeros(4))[1].any()
