"""The papers' experiments, sweeps, and comparing their folders."""

import re
import signal

import numpy as np
import psutil
import pytest
from support import assert_identical, command, learned, run_in, start, wait_for_progress

from viatorch.experiment import commands, compare
from viatorch.experiment.errors import FolderError
from viatorch.experiment.folder import RunFolder
from viatorch.experiment.papers.report import at_least, at_most, exceeds

SHORT = "agent=kimura", "steps=2000", "log_every=1000", "num_runs=2", "figures=false"


def test_verdicts_follow_from_the_numbers():
    verdicts = ["reproduced", "partly", "not", "not"]
    assert [at_least("", "", value, 0.8, 0.5).verdict for value in (0.8, 0.5, 0.49, np.nan)] == verdicts
    assert [at_most("", "", value, 0.0, 0.2).verdict for value in (0.0, 0.2, 0.21, np.nan)] == verdicts
    noise = np.array([-1.0, 1.0] * 10)
    assert [exceeds("", "", noise + shift, noise).verdict for shift in (1, 0.1, 0)] == verdicts[:3]
    assert exceeds("", "", noise + np.nan, noise).verdict == "untested"
    assert exceeds("", "", noise - 0.5, noise, margin=2).verdict == "reproduced"


@pytest.mark.parametrize(
    ("paper", "length"),
    [
        pytest.param("miyamoto2004", ("trials=10", "log_every=5"), marks=pytest.mark.xdist_group("via_po")),
        pytest.param("kimura1999", ("steps=2000", "log_every=1000"), marks=pytest.mark.xdist_group("kimura")),
    ],
)
def test_an_experiment_writes_its_report_and_can_be_resumed(paper, length, tmp_path):
    assert (
        command(f"experiment={paper}", *length, "num_runs=2", "figures=false", "hydra.run.dir=all", cwd=tmp_path)[0]
        == 0
    )
    (tmp_path / "all/report.md").unlink()
    assert command("resume=all", "figures=true", cwd=tmp_path)[0] == 0
    report = (tmp_path / "all/report.md").read_text(encoding="utf-8")
    pictures = re.findall(r"!\[\]\((.*)\)", report)
    verdicts = re.findall(r"\| (reproduced|partly|not|untested) +\|\n", report)
    assert len(pictures) >= 5 and all((tmp_path / "all" / picture).exists() for picture in pictures)
    assert len(verdicts) >= 17 and verdicts[0] == "not"  # nothing is learned in so short a run


@pytest.mark.xdist_group("kimura")
def test_a_sweep_returns_scores_survives_a_bad_job_and_can_be_compared(tmp_path, capsys, monkeypatch):
    (tmp_path / "spy.py").write_text(
        "from hydra.experimental.callback import Callback\n"
        "class Spy(Callback):\n"
        "    def on_job_end(self, config, job_return): print('returned', job_return._return_value)\n"
    )
    sweep = "-m", "agent.critic.lr=0.1,-1,0.5", "hydra.sweep.dir=sweep", "+hydra.callbacks.spy._target_=spy.Spy"
    monkeypatch.syspath_prepend(tmp_path)
    status, output, errors = command(*sweep, *SHORT, cwd=tmp_path)
    assert status == 1 and "agent.critic.lr should be" in errors
    scores = [run["score"] for run in run_in(tmp_path / "alone", "kimura", *SHORT[1:])["runs"]]
    assert float(re.findall(r"returned (\S+)", output)[0]) == pytest.approx(np.mean(scores))
    capsys.readouterr()
    compare.main([str(tmp_path / "sweep"), "--plot", str(tmp_path / "plot.png")])
    assert re.findall(r"kimura agent.critic.lr=(\S+)", capsys.readouterr().out) == ["0.1", "0.5"]
    assert (tmp_path / "plot.png").exists()
    run_in(tmp_path / "other", "kimura", "env=pendulum", "steps=200", "num_runs=1", "checks=false")
    output = command("compare", "alone", "other", cwd=tmp_path)[1]
    assert re.findall(r"\| kimura (.*?) +\|", output) == ["KimuraCartPole", "Pendulum-v1"]
    with pytest.raises(FolderError, match="no finished run"):
        compare.main([str(tmp_path / "nothing")])


@pytest.mark.xdist_group("kimura")
def test_a_pre_empted_submitit_job_resumes(tmp_path):
    """Submitit's local mode requeues a job on the signal that Slurm sends before a pre-emption."""
    job = "steps=2e7", "num_runs=1", "checkpoint_seconds=0.02"
    launcher = ("hydra/launcher=submitit_local",)
    process = start("-m", "agent=kimura", *job, "figures=false", *launcher, "hydra.sweep.dir=sweep", cwd=tmp_path)
    wait_for_progress(process, checkpoint := tmp_path / "sweep/0/checkpoints/seed_0.pt")
    wait_for_progress(process, checkpoint)
    psutil.Process(process.pid).children(recursive=True)[-1].send_signal(signal.SIGUSR2)
    process.communicate(timeout=200)
    assert process.returncode == 0
    assert "Requeu" in next(tmp_path.glob("sweep/.submitit/*/*log.out")).read_text()
    run_in(tmp_path / "alone", "kimura", *job)
    assert_identical(learned(checkpoint), learned(tmp_path / "alone/checkpoints/seed_0.pt"))


@pytest.mark.xdist_group("kimura")
def test_an_experiment_finds_recipes_in_the_config_dir_and_resumes_when_its_job_is_run_again(tmp_path, monkeypatch):
    (tmp_path / "my conf/agent").mkdir(parents=True)
    (tmp_path / "my conf/agent/mine.yaml").write_text("# Mine\n# @package _global_\ndefaults: [q_learning, _self_]\n")
    job = "-m", "--config-dir", "my conf", "experiment=kimura1999", "experiment.studies.q_10x5=['agent=mine']"
    job += "hydra.sweep.dir=sweep", *SHORT[1:]
    first = tmp_path / "sweep/0/5x5_normalised/checkpoints/seed_0.pt"
    with monkeypatch.context() as patch:
        patch.setattr(commands, "runs_table", lambda *_: signal.raise_signal(signal.SIGTERM))  # after the first study
        assert command(*job, cwd=tmp_path)[0] == 128 + signal.SIGTERM
    before = first.read_bytes()
    assert command(*job, cwd=tmp_path)[0] == 0
    assert first.read_bytes() == before
    assert RunFolder(tmp_path / "sweep/0/q_10x5").read_summary()["agent"] == "mine"
    assert "already holds results" in command(*job, cwd=tmp_path)[2]
