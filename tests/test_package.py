import ast
import os
import shutil
import subprocess
import sys
import zipfile

from support import ROOT

LAYERS = [
    "checks",
    "migration",
    "jit",
    "kernels",
    "layers",
    "motion",
    "learners",
    "plants",
    "agents",
    "envs",
    "experiment",
]


def test_imports_only_point_down_and_only_jit_and_the_kernels_know_numba():
    for rank, layer in enumerate(LAYERS):
        for path in [*(ROOT / "viatorch").glob(f"{layer}.py"), *(ROOT / "viatorch" / layer).rglob("*.py")]:
            nodes = list(ast.walk(ast.parse(path.read_bytes())))
            names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
            names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
            for top, *rest in (name.split(".") for name in names):
                assert top != "viatorch" or LAYERS.index(rest[0]) <= rank, path
                assert top not in ("numba", "llvmlite") or layer in ("jit", "kernels"), path


def test_importing_the_layers_loads_none_of_the_heavy_extras():
    heavy = {"hydra", "omegaconf", "tensorboard", "matplotlib", "gymnasium", "stable_baselines3"}
    code = f"import sys; from viatorch import AGSBF, MinimumJerk; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_wheel_built_from_the_sdist_runs_from_an_odd_path_twice_at_once_with_a_cold_cache(tmp_path):
    source, site = tmp_path / "source", tmp_path / "mes dépôts"
    for name in "viatorch", "conf":
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "conf"))
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True, capture_output=True)
    (wheel,) = source.glob("dist/*.whl")
    zipfile.ZipFile(wheel).extractall(site)
    for ours, shipped in ("viatorch", "viatorch"), ("conf", "viatorch/conf"):
        for path in (source / ours).rglob("*.*"):
            assert (site / shipped / path.relative_to(source / ours)).exists(), path
    assert "viatorch = viatorch.experiment.cli:main" in next(site.glob("*/entry_points.txt")).read_text()

    code = "import viatorch.conf, viatorch.experiment.cli as cli; print(viatorch.conf.__file__); cli.main()"
    command = [sys.executable, "-c", code, "agent=q_learning", "steps=1000", "num_runs=1", "figures=false"]
    options = {"cwd": site, "env": os.environ | {"PYTHONPATH": str(site)}, "stdout": subprocess.PIPE, "text": True}
    for process in [subprocess.Popen(command, **options) for _ in range(2)]:
        assert str(site) in process.communicate()[0] and process.returncode == 0
    assert len(list(site.glob("runs/*/summary.json"))) == 2
