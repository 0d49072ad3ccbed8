"""Run folders: what they hold, and that nothing in them is lost."""

import errno
import math
import os
import random
import shlex
import signal
import time
from unittest import mock

import pytest
import torch
from support import (
    assert_identical,
    command,
    curves,
    events,
    kimura_episode,
    learned,
    run_in,
    start,
    wait_for_progress,
)
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import viatorch
from viatorch.experiment import checkpoint, memory
from viatorch.experiment.config import settings_for
from viatorch.experiment.errors import ConfigError, FolderError, RunError
from viatorch.experiment.folder import RunFolder
from viatorch.experiment.tables import runs_table
from viatorch.experiment.training import make_runs, on_worker, raise_failures, train_in_folder
from viatorch.plants import KimuraCartPole

pytestmark = pytest.mark.xdist_group("kimura")
SHORT = "kimura", "steps=2000", "num_runs=2", "log_every=500"


@pytest.mark.xdist_group("via_po")
def test_a_run_folder_holds_everything(tmp_path):
    summary = run_in(tmp_path, "via_point", "trials=20", "num_runs=2", "log_every=5", "figures=true")
    assert summary.keys() == {"agent", "train_seconds", "train_cpu_seconds", "runs"}
    assert summary["runs"][0].keys() == {
        *("seed", "steps", "check_steps", "decisions", "score", "best_score", "solved", "bumps"),
        *("first_success_steps", "swing_jerk", "peak_jerk", "balance_jerk", "action_change", "interval"),
    }
    assert {path.name for path in (tmp_path / "figures").iterdir()} == {
        "learning_curves.png",
        "motion.png",
        "swing_up.gif",
    }
    assert sorted(path.name for path in (tmp_path / "tensorboard").iterdir()) == ["mean", "seed_0", "seed_1"]
    mean, *runs = (curves(tmp_path / "tensorboard" / name) for name in ("mean", "seed_0", "seed_1"))
    assert {tag.partition("/")[2] for tag in mean} >= {"t_up", "return", "td_error", "noise", "interval", "actor"}
    for tag, points in mean.items():
        assert [step for step, _ in points] == [5, 10, 15, 20]
        assert points[-1][1] == pytest.approx((runs[0][tag][-1][1] + runs[1][tag][-1][1]) / 2, rel=1e-6)
    board = events(tmp_path / "tensorboard/mean")
    assert len(board.Tags()["images"]) == 3
    assert b"agent.critic.gamma" in board.PluginTagToContent("hparams")["_hparams_/session_start_info"]


@pytest.mark.parametrize("threshold", [None, 0.8])
def test_the_table_counts_solved_runs_only_where_the_plant_says_what_that_means(threshold):
    plant, run = (
        KimuraCartPole(),
        {"seed": 0, "solved": False, "first_success_steps": None, "steps": 1, "check_steps": 0},
    )
    plant.threshold = threshold
    text = runs_table({"runs": [run], "train_seconds": 1, "train_cpu_seconds": 1}, plant)
    assert ("0 of 1" in text) == ("solved" in text) == (threshold is not None)


def test_a_folder_with_results_or_in_use_is_refused(tmp_path):
    run_in(tmp_path, *SHORT)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(FolderError, match="already holds results"):
        run_in(tmp_path, *SHORT, "seed=7")
    with RunFolder(tmp_path).locked():
        status, _, errors = command(f"resume={tmp_path}", cwd=tmp_path)
    assert status == 1 and "in use by another process" in errors
    assert {path: path.read_bytes() for path in before} == before


def test_kills_and_signals_lose_nothing(tmp_path):
    """The length is chosen afterwards, so that the job cannot end before a signal however late that comes."""
    job, folder = ("kimura", "num_runs=2", "log_every=1e5", "checkpoint_seconds=0.02"), tmp_path / "stopped"
    run_in(tmp_path / "first", *job, "steps=1e5")  # the jobs then find their code compiled
    arguments = f"agent={job[0]}", *job[1:], "steps=1e12", "figures=false", "threads=1", f"hydra.run.dir={folder}"
    for number in signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM:
        process = start(*arguments, cwd=tmp_path)
        wait_for_progress(process, folder / "checkpoints/seed_1.pt")
        time.sleep(random.uniform(0, 0.1))
        process.send_signal(number)
        errors = process.communicate()[1]
        assert number == signal.SIGKILL or (process.returncode == 128 + number and f"resume={folder}" in errors)
        arguments = (f"resume={folder}",)
    done = max(learned(path)["loop"]["steps"] for path in folder.glob("checkpoints/*.pt"))
    assert command(*arguments, length := f"steps={(done // 10**5 + 2) * 10**5}", cwd=tmp_path)[0] == 0
    alone = run_in(tmp_path / "alone", *job, length)
    assert RunFolder(folder).read_summary()["runs"] == alone["runs"]
    for name in "seed_0", "seed_1":
        assert_identical(*(learned(path / f"checkpoints/{name}.pt") for path in (folder, tmp_path / "alone")))
    for name in "seed_0", "mean":
        assert curves(folder / "tensorboard" / name) == curves(tmp_path / "alone/tensorboard" / name)


def test_a_workers_first_factorisation_rounds_as_later_ones_do():
    matrix = torch.randn(450, 32, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert torch.equal(on_worker(lambda: torch.linalg.qr(matrix).R), torch.linalg.qr(matrix).R)


def test_a_finished_run_can_be_lengthened_but_not_changed(tmp_path):
    longer = run_in(tmp_path / "long", *SHORT, "steps=3000")
    run_in(folder := tmp_path / "José's run (1)", *SHORT)
    with pytest.raises(ConfigError, match="steps should be at least the 2,000 already done"):
        run_in(folder, *SHORT, "steps=1000", resume=True)
    with pytest.raises(FolderError, match="from another run"):
        run_in(folder, *SHORT, "agent.critic.lr=0.5", resume=True)
    assert "seed cannot change on resume" in command(f"resume={folder}", "seed=3", cwd=tmp_path)[2]
    (own := folder / "tensorboard/own").mkdir()
    (own / "events.out.tfevents.1.host").touch()
    assert command(f"resume={folder}", "steps=3000", cwd=tmp_path)[0] == 0
    assert list(own.iterdir())
    assert RunFolder(folder).read_summary()["runs"] == longer["runs"]
    assert curves(folder / "tensorboard/mean") == curves(tmp_path / "long/tensorboard/mean")


def test_the_best_run_is_loaded_and_its_best_policy_is_kept_through_a_resume(tmp_path):
    job = "kimura", "agent.grid.units=box", "num_runs=3", "log_every=1e4", "seed=1"
    run_in(tmp_path, *job, "steps=2e5")
    runs = run_in(tmp_path, *job, "steps=3e5", resume=True)["runs"]
    assert kimura_episode(viatorch.load(tmp_path).controller()) == max(run["score"] for run in runs) > runs[0]["score"]
    for run, history in zip(runs, RunFolder(tmp_path).read_histories(), strict=True):
        best = viatorch.load(tmp_path, run["seed"], best=True)
        assert kimura_episode(best.controller()) == run["best_score"] == max(history["score"])
    assert any(run["best_score"] > run["score"] for run in runs)
    finished = viatorch.load(tmp_path).state_dict()
    (tmp_path / "summary.json").unlink()
    assert_identical(viatorch.load(tmp_path).state_dict(), finished)
    trained = viatorch.train(viatorch.plants.KimuraCartPole(), "kimura", steps=100_000, log_every=10_000)
    assert kimura_episode(trained.best.controller()) == trained.summary["best_score"] > trained.summary["score"]


def test_resuming_into_a_new_folder_goes_on_in_a_copy(tmp_path):
    run_in(tmp_path / "old", *SHORT)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert "already done" in command("resume=old", "steps=300", "hydra.run.dir=new", cwd=tmp_path)[2]  # a slip
    assert command("resume=old", "steps=3000", "hydra.run.dir=new", cwd=tmp_path)[0] == 0
    assert "already holds results" in command("resume=new", "hydra.run.dir=old", cwd=tmp_path)[2]
    assert {path: path.read_bytes() for path in before} == before
    assert RunFolder(tmp_path / "new").read_summary()["runs"] == run_in(tmp_path / "long", *SHORT, "steps=3000")["runs"]


def test_a_running_tensorboard_follows_a_resumed_run(tmp_path):
    run_in(tmp_path, *SHORT)
    board = EventAccumulator(str(tmp_path / "tensorboard/mean")).Reload()  # the loader of --load_fast=false
    run_in(tmp_path, *SHORT, "steps=3000", resume=True)
    assert [point.step for point in board.Reload().Tensors("1_learning/occupancy")] == list(range(500, 3001, 500))


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_a_live_job_keeps_its_folder_and_a_dead_one_does_not(number, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", flock)
    monkeypatch.setattr("viatorch.experiment.folder.LEASE_SECONDS", 0.5)
    with RunFolder(tmp_path).locked():
        left_behind = (tmp_path / ".lease").read_bytes()
        with pytest.raises(FolderError, match="in use"), RunFolder(tmp_path).locked():
            pass
    (tmp_path / ".lease").write_bytes(left_behind)
    with RunFolder(tmp_path).locked():
        assert (tmp_path / ".lease").read_bytes() != left_behind


@pytest.mark.parametrize(("controller", "no_limit"), [("", "max"), ("memory", str(2**63))])
def test_the_memory_guard_heeds_the_jobs_limit(controller, no_limit, tmp_path, monkeypatch):
    limit, used, cache = memory.FILES[controller]
    for group, most in ("job", "90000000"), ("job/step", no_limit):
        (folder := tmp_path / controller / group).mkdir(parents=True)
        for name, text in (limit, most), (used, "80000000"), ("memory.stat", f"anon 1\n{cache} 5000000"):
            (folder / name).write_text(text + "\n")
    (tmp_path / "cgroup").write_text(f"3:cpu:/\n0:{controller}:/job/step\n")
    monkeypatch.setattr(memory, "MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    assert memory.free_bytes() == 15_000_000
    with pytest.raises(ConfigError, match="use fewer runs"):
        run_in(tmp_path / "run", *SHORT)


def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, monkeypatch):
    run_in(tmp_path, *SHORT)
    before, writes = learned(tmp_path / "checkpoints/seed_0.pt"), iter(range(1))

    def fsync(descriptor):
        if next(writes, None) is None:  # only config.yaml still fits
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(RunError, match="No space left on device"):
        run_in(tmp_path, *SHORT, "steps=3000", resume=True)
    assert_identical(learned(tmp_path / "checkpoints/seed_0.pt"), before)
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize(("agent", "key"), [("kimura", "agent.critic.lr"), ("q_learning", "agent.lr")])
def test_a_diverging_run_says_so_and_its_last_checkpoint_loads(agent, key, tmp_path):
    with pytest.raises(RunError, match="diverged.*last good checkpoint"):
        run_in(tmp_path, agent, f"{key}=1e9", "steps=1e5", "num_runs=1", "checkpoint_seconds=0")
    assert all(weight.isfinite().all() for weight in viatorch.load(tmp_path).parameters())


def test_a_run_that_diverges_keeps_its_best_policy_and_a_nan_is_no_best_score(tmp_path, monkeypatch):
    scores, report = [], KimuraCartPole.report

    def spoiling(plant, episodes):
        scores.append((figures := report(plant, episodes))["score"])
        if len(scores) == 10:
            run.agent.critic.values.data.fill_(math.nan)
        return figures | ({"score": math.nan} if len(scores) == 1 else {})

    monkeypatch.setattr(KimuraCartPole, "report", spoiling)
    settings = settings_for("kimura", "steps=2e5", "log_every=1e4", "check_every=null", "num_runs=1")
    (run,) = make_runs(settings, folder := RunFolder(tmp_path))
    train_in_folder(settings, [run], folder, False)
    with pytest.raises(RunError, match="diverged") as caught:
        raise_failures([run])
    for best in viatorch.load(tmp_path, best=True), caught.value.best[0]:
        assert kimura_episode(best.controller()) == max(scores[1:]) > 0


def test_one_failed_run_does_not_cost_the_others(tmp_path, monkeypatch):
    save = checkpoint.save
    monkeypatch.setattr(checkpoint, "save", lambda path, state, write: save(path, state) if state["seed"] else 1 / 0)
    with pytest.raises(RunError, match=r"1 of 2 runs failed \(seed 0\)"):
        run_in(tmp_path, *SHORT)
    summary = RunFolder(tmp_path).read_summary()
    assert [[run["seed"] for run in summary[kind]] for kind in ("runs", "failed")] == [[1], [0]]
    assert len(curves(tmp_path / "tensorboard/mean")["1_learning/occupancy"]) == 4
    assert kimura_episode(viatorch.load(tmp_path).controller()) == summary["runs"][0]["score"]


def test_the_command_that_ctrl_c_prints_resumes_a_run_that_imports_a_module(tmp_path):
    keys = "agent=kimura_fast", "env=gym", "env.id=gymnasium.envs:Pendulum-v1", "steps=400", "figures=false"
    with mock.patch("viatorch.experiment.commands.raise_failures", side_effect=KeyboardInterrupt):
        errors = command(*keys, "num_runs=1", "checks=false", f"hydra.run.dir={tmp_path / 'run'}")[2]
    assert command(*shlex.split(errors.partition("Go on with: ")[2]), "steps=600", cwd=tmp_path)[0] == 0
    assert RunFolder(tmp_path / "run").read_summary()["runs"][0]["steps"] == 600
