"""The command: `python train.py`, or `viatorch` once installed."""

import os
import re
import signal
import sys
from importlib import resources
from typing import NoReturn

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from viatorch.experiment import resolvers
from viatorch.experiment.commands import run
from viatorch.experiment.config import describe, explain, probe
from viatorch.experiment.errors import ExperimentError
from viatorch.experiment.hydra_internals import get_args_parser, read_recipes_as_saved
from viatorch.experiment.stopping import Terminated
from viatorch.experiment.tables import printable

TRACEBACK = os.environ.get("HYDRA_FULL_ERROR") == "1"


def task(config: DictConfig) -> float:
    """Returns the mean score, which Hydra's sweepers can maximise."""
    try:
        return run(config)
    except ExperimentError as error:
        if HydraConfig.get().mode == RunMode.RUN:  # a sweep goes on to its other jobs
            _fail(error)
        print(printable(f"error in job {HydraConfig.get().job.num}: {error}"), file=sys.stderr, flush=True)
        raise


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach the handlers below
    try:
        if sys.argv[1:2] == ["compare"]:
            from viatorch.experiment.compare import main as compare  # Matplotlib is slow to import

            compare(sys.argv[2:])
        else:
            sys.argv[1:] = map(_quote_path, sys.argv[1:])
            read_recipes_as_saved()
            OmegaConf.register_new_resolver("viatorch.agents", _agents)
            _let_hydra_resolve()
            hydra.main("pkg://viatorch.conf", "config", version_base="1.3")(task)()
    except KeyboardInterrupt as stop:
        number = signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT
        _exit(128 + number, " ".join(["Stopped.", *getattr(stop, "__notes__", ())]))
    except (ExperimentError, HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, OSError) as error:
        _fail(error)


def _agents() -> str:
    """For `--help`: each recipe's name, and the comment under its package line."""
    recipes = sorted((resources.files("viatorch.conf") / "agent").iterdir(), key=str)
    said = {r.name[:-5]: re.findall(r"^# ([^@].*)", r.read_text("utf-8"), re.M) for r in recipes if ".yaml" in r.name}
    return "\n".join(f"  {name:18}{''.join(comments[:1])}" for name, comments in said.items()).replace("$", "$$")


def _let_hydra_resolve() -> None:
    """With `--resolve`, Hydra resolves the config itself, and so needs the plant and our resolvers."""
    if (arguments := get_args_parser().parse_args()).resolve:
        resolvers.register(prefix="")
        OmegaConf.register_new_resolver("spec", lambda env: OmegaConf.create(describe(probe(env).spec)), use_cache=True)
        place = max((i + 1 for i, word in enumerate(sys.argv) if word in arguments.overrides), default=1)
        sys.argv.insert(place, "plant='${spec:${env}}'")


def _quote_path(argument: str) -> str:
    """Hydra's grammar refuses an unquoted path with an accent or a bracket, and reads 2027_01 as a number."""
    key, _, path = argument.partition("=")
    if key not in ("resume", "hydra.run.dir", "hydra.sweep.dir") or path.startswith(("'", '"')) or path == "null":
        return argument
    return f"{key}={QuotedString(path, Quote.single).with_quotes()}"


def _fail(error: Exception) -> NoReturn:
    if TRACEBACK:
        raise error
    _exit(1, "error: " + " ".join(str(error if isinstance(error, ExperimentError) else explain(error)).splitlines()))


def _exit(status: int, message: str) -> NoReturn:
    """Everything is saved by now, and a worker may still be compiling: do not wait for it."""
    sys.stdout.flush()
    print(printable(message), file=sys.stderr, flush=True)
    os._exit(status)
