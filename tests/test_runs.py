"""Run folders: what they hold, and that nothing in them is lost."""

import dataclasses
import errno
import json
import os
import random
import shutil
import signal
import time

import pytest
import torch
from support import (
    ROOT,
    assert_identical,
    command,
    curves,
    events,
    kimura_episode,
    learned,
    miyamoto_trial,
    run_in,
    start,
    wait_for_progress,
)

import viatorch
from viatorch.experiment import checkpoint
from viatorch.experiment.commands import execute
from viatorch.experiment.config import Settings
from viatorch.experiment.errors import ConfigError, FolderError, RunError
from viatorch.experiment.folder import RunFolder
from viatorch.experiment.training import on_worker

pytestmark = pytest.mark.xdist_group("kimura")
SHORT = "kimura", "steps=2000", "num_runs=2", "log_every=500"


@pytest.mark.xdist_group("via_po")
def test_a_run_folder_holds_everything(tmp_path):
    summary = run_in(tmp_path, "via_point", "trials=20", "num_runs=2", "log_every=5", "figures=true")
    assert summary.keys() == {"format", "agent", "train_seconds", "train_cpu_seconds", "runs"}
    assert list(summary["runs"][0]) == [
        *("seed", "steps", "decisions", "score", "solved", "bumps"),
        *("first_success_steps", "swing_jerk", "peak_jerk", "balance_jerk", "action_change", "interval"),
    ]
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
    assert len(board.Tags()["images"]) == 2
    assert b"agent.critic.gamma" in board.PluginTagToContent("hparams")["_hparams_/session_start_info"]


def test_two_runs_started_together_get_two_folders(tmp_path):
    processes = [start("agent=kimura", *SHORT[1:], "figures=false", cwd=tmp_path) for _ in range(2)]
    assert ["median" in process.communicate()[0] for process in processes] == [True, True]
    assert len(list(tmp_path.glob("runs/*/summary.json"))) == 2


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
    job = "kimura", "steps=4e7", "num_runs=2", "checkpoint_seconds=0.02"
    alone, folder = run_in(tmp_path / "alone", *job), tmp_path / "stopped"
    arguments = f"agent={job[0]}", *job[1:], "figures=false", "threads=1", f"hydra.run.dir={folder}"
    for number in signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM:
        process = start(*arguments, cwd=tmp_path)
        wait_for_progress(process, folder / "checkpoints/seed_1.pt")
        time.sleep(random.uniform(0, 0.2))
        process.send_signal(number)
        errors = process.communicate()[1]
        assert number == signal.SIGKILL or (process.returncode == 128 + number and f"resume={folder}" in errors)
        arguments = (f"resume={folder}",)
    assert command(*arguments, cwd=tmp_path)[0] == 0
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


def test_one_failed_run_does_not_cost_the_others(tmp_path, monkeypatch):
    save = checkpoint.save
    monkeypatch.setattr(checkpoint, "save", lambda path, state: save(path, state) if state["seed"] else 1 / 0)
    with pytest.raises(RunError, match=r"1 of 2 runs failed \(seed 0\)"):
        run_in(tmp_path, *SHORT)
    summary = RunFolder(tmp_path).read_summary()
    assert [[run["seed"] for run in summary[kind]] for kind in ("runs", "failed")] == [[1], [0]]
    assert len(curves(tmp_path / "tensorboard/mean")["1_learning/occupancy"]) == 4
    assert kimura_episode(viatorch.load(tmp_path).controller()) == summary["runs"][0]["score"]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (flip_a_bit, "damaged"),
        (lambda path: torch.save({"weight": torch.ones(2)}, path), "not a viatorch checkpoint"),
        (lambda path: torch.save(Trap(path.with_name("sprung")), path), "not a viatorch checkpoint"),
        (lambda path: torch.save(torch.load(path) | {"format": 2}, path), "format 2, newer"),
        (lambda path: shutil.copy(path.with_name("seed_1.pt"), path), "seed 1, not 0"),
    ],
)
def test_a_bad_checkpoint_is_named(spoil, message, tmp_path):
    run_in(tmp_path, *SHORT)
    spoil(tmp_path / "checkpoints/seed_0.pt")
    with pytest.raises(FolderError, match=message):
        viatorch.load(tmp_path)
    assert not (tmp_path / "checkpoints/sprung").exists()


@pytest.mark.parametrize(
    "target", ["os.mkdir", "viatorch.experiment.cli.os.mkdir", "viatorch.experiment.folder.RunFolder"]
)
def test_a_stored_config_cannot_name_code_to_run(target, tmp_path):
    run_in(tmp_path, *SHORT)
    state = torch.load(path := tmp_path / "checkpoints/seed_0.pt")
    state["recipe"]["agent"]["critic"] = {"_target_": target, "path": str(tmp_path / "sprung")}
    torch.save(state, path)
    with pytest.raises(ConfigError, match="not part of viatorch"):
        viatorch.load(tmp_path)
    assert not (tmp_path / "sprung").exists()


def test_resume_refuses_a_stored_import_and_reads_an_edited_config(tmp_path):
    run_in(tmp_path, *SHORT)
    config, folder = (tmp_path / "config.yaml").read_text(), RunFolder(tmp_path)
    clean = folder.read_config()
    for encoding in "utf-8-sig", "utf-16":
        folder.config.write_text(config, encoding, newline="\r\n")
        assert folder.read_config() == clean
    folder.write_config(clean | {"env": {"_target_": "viatorch.envs.GymPlant", "id": "this:Zen-v0"}})
    status, output, errors = command(f"resume={tmp_path}", cwd=tmp_path)
    assert (status, output) == (1, "") and "env.id names this:Zen-v0" in errors


@pytest.mark.parametrize("stored", sorted((ROOT / "tests/fixtures/format_1").iterdir()), ids=lambda path: path.name)
def test_a_format_1_folder_still_loads_and_resumes(stored, tmp_path):
    folder = RunFolder(shutil.copytree(stored, tmp_path / "copy"))
    (run,) = json.loads(folder.summary.read_text())["runs"]
    config, agent = folder.read_config(), viatorch.load(folder.path)
    assert_identical(agent.state_dict(), torch.load(folder.checkpoint(run["seed"]))["agent"])
    if run["solved"]:  # a failing motion is chaotic, and another CPU rounds differently
        episode = miyamoto_trial if config["trials"] else kimura_episode
        assert episode(agent.controller("eager")) == pytest.approx(run["score"], rel=0.02)
    settings = Settings.check(config)
    execute(dataclasses.replace(settings, **{settings.unit: settings.length + 1}), folder, True, allow=())
    assert folder.read_summary()["runs"][0]["steps"] > run["steps"]
