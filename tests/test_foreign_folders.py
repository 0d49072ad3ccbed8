"""A folder from someone else: it runs no code, leads no write outside, and its names stay text."""

import json
import os
import shutil
import sys

import pytest
import torch
from support import command, run_in

import viatorch
from viatorch.experiment.errors import ConfigError, FolderError
from viatorch.experiment.folder import RunFolder

pytestmark = pytest.mark.xdist_group("kimura")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    run_in(folder := tmp_path_factory.mktemp("original"), "kimura", "steps=2000", "num_runs=2", "log_every=500")
    return folder


@pytest.fixture
def tmp_path(tmp_path, original):
    return shutil.copytree(original, tmp_path / "run")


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
        (lambda path: torch.save(torch.load(path) | {"format": 3}, path), "format 3, newer"),
        (lambda path: shutil.copy(path.with_name("seed_1.pt"), path), "seed 1, not 0"),
    ],
)
def test_a_bad_checkpoint_is_named(spoil, message, tmp_path):
    spoil(tmp_path / "checkpoints/seed_0.pt")
    with pytest.raises(FolderError, match=message):
        viatorch.load(tmp_path, 0)
    assert not (tmp_path / "checkpoints/sprung").exists()


@pytest.mark.parametrize(
    "target", ["os.mkdir", "viatorch.experiment.cli.os.mkdir", "viatorch.experiment.folder.RunFolder"]
)
def test_a_stored_config_cannot_name_code_to_run(target, tmp_path):
    state = torch.load(path := tmp_path / "checkpoints/seed_0.pt")
    state["recipe"]["agent"]["critic"] = {"_target_": target, "path": str(tmp_path / "sprung")}
    torch.save(state, path)
    with pytest.raises(ConfigError, match="not part of viatorch"):
        viatorch.load(tmp_path, 0)
    assert not (tmp_path / "sprung").exists()


def test_resume_refuses_a_stored_import_and_reads_an_edited_config(tmp_path):
    config, folder = (tmp_path / "config.yaml").read_text(), RunFolder(tmp_path)
    clean = folder.read_config()
    for encoding in "utf-8-sig", "utf-16":
        folder.config.write_text(config, encoding, newline="\r\n")
        assert folder.read_config() == clean
    folder.write_config(clean | {"env": {"_target_": "viatorch.envs.GymPlant", "id": "this:Zen-v0"}})
    status, output, errors = command(f"resume={tmp_path}", cwd=tmp_path)
    assert (status, output) == (1, "") and "env.id names this:Zen-v0" in errors


@pytest.mark.parametrize(
    "agent",
    [
        {"_target_": "viatorch.envs.GymPlant", "id": b"this:Zen-v0"},
        {"_target_": b"this.s"},
        {"_target_": "viatorch.envs.GymPlant", "id": "Pendulum-v1"},
        {"_target_": "viatorch.Agent", "plant": {"_target_": "viatorch.envs.GymPlant", "id": "Pendulum-v1"}},
        {"_target_": "viatorch.Planner", "dimensions": 1, "dt": 1},
        {},
    ],
)
def test_a_stored_recipe_holds_only_plain_data_and_an_agents_own_classes(agent, tmp_path):
    state = torch.load(path := tmp_path / "checkpoints/seed_0.pt")
    torch.save(state | {"recipe": state["recipe"] | {"agent": agent}}, path)
    with pytest.raises((ConfigError, FolderError), match="agent"):
        viatorch.load(path)
    assert "this" not in sys.modules


def test_a_config_or_a_summary_with_other_types_is_refused(tmp_path):
    summary = json.loads((tmp_path / "summary.json").read_text())
    (tmp_path / "summary.json").write_text(json.dumps(summary | {"runs": [summary["runs"][0] | {"seed": "/../x"}]}))
    assert "runs.0.seed" in command("compare", tmp_path)[2]
    folder = RunFolder(tmp_path)
    folder.write_config(folder.read_config() | {"env": {"_target_": "viatorch.envs.GymPlant", "id": b"this:Zen-v0"}})
    assert "not as viatorch writes it, at env.id" in command(f"resume={tmp_path}", cwd=tmp_path)[2]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda state: state["agent"].update({"critic.values": torch.zeros(3)}),
        lambda state: state["plant"].update(state=torch.zeros(1)),
        lambda state: state["loop"].update(age=-1),
        lambda state: state["history"]["score"].pop(),
        lambda state: state.update(rng={}),
        lambda state: state.pop("verdict"),
    ],
)
def test_stored_state_that_disagrees_with_the_recipe_is_refused(spoil, tmp_path):
    spoil(state := torch.load(path := tmp_path / "checkpoints/seed_0.pt"))
    torch.save(state, path)
    status, _, errors = command(f"resume={tmp_path}", "steps=3000", cwd=tmp_path)
    assert status == 1 and errors.startswith(f"error: {path} ")


FOLDERS = "checkpoints", "tensorboard", "tensorboard/mean", "tensorboard/seed_1", "tensorboard/other", "figures"
FILES = ".lock", "config.yaml.partial", "checkpoints/seed_0.pt.partial", "tensorboard/mean/events.out.tfevents.1"


@pytest.mark.parametrize("link", [*FOLDERS, *FILES, "figures/motion.png"])
def test_nothing_is_written_or_deleted_through_a_link(link, tmp_path):
    (outside := tmp_path.parent / "outside").mkdir()
    (kept := outside / "events.out.tfevents.1").write_text("keep")
    shutil.rmtree(tmp_path / link, ignore_errors=True)
    (tmp_path / link).parent.mkdir(exist_ok=True)
    (tmp_path / link).unlink(missing_ok=True)
    (tmp_path / link).symlink_to(outside if link in FOLDERS else kept)
    status = command(f"resume={tmp_path}", "steps=2500", f"figures={link.startswith('figures')}", cwd=tmp_path)[0]
    assert (list(outside.iterdir()), kept.read_text()) == ([kept], "keep")
    assert status == (link in {*FOLDERS, ".lock"} - {"tensorboard/other"})


@pytest.mark.filterwarnings("error")
def test_a_folders_name_stays_text(tmp_path):
    odd = tmp_path.rename(tmp_path.with_name("_<b>[a](b) $x$\x1b[31m"))
    status, output, _ = command("compare", odd, "--plot", "plot.svg", cwd=odd.parent)
    assert status == 0 and r"/\_\<b>[a]\(b) \$x\$\\x1b[31m" in output
    assert r"_&lt;b&gt;[a](b) $x$\x1b[31m: kimura" in (odd.parent / "plot.svg").read_text()
    assert "\x1b" not in command("compare", odd / "nothing")[2]
