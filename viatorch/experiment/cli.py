"""The command: `python train.py`, or `viatorch` once installed."""

import os
import re
import signal
import sys
from pathlib import Path
from typing import NoReturn

import hydra
import yaml
from hydra._internal.core_plugins import file_config_source
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from viatorch.experiment import resolvers
from viatorch.experiment.commands import run
from viatorch.experiment.config import describe, explain, probe
from viatorch.experiment.errors import ExperimentError
from viatorch.experiment.stopping import Terminated
from viatorch.experiment.tables import printable

TRACEBACK = os.environ.get("HYDRA_FULL_ERROR") == "1"


class FileConfigSource(file_config_source.FileConfigSource):  # a launcher's process insists on this name
    """Hydra misses a `# @package` line behind a comment, a `---` or a byte-order mark, and misplaces the whole file."""

    def load_config(self, config_path: str) -> ConfigResult:
        result = super().load_config(config_path)
        text = Path(self.path, self._normalize_file_name(config_path)).read_text("utf-8-sig")
        if line := re.search(r"^\s*#\s*@package\s+(\S+)", text, re.MULTILINE):
            result.header["package"] = line[1]
        return result


def read_recipes_as_saved() -> None:
    """For the command alone, whose process is its own."""
    Plugins.instance()  # which registers Hydra's own sources
    SourcesRegistry.instance().types["file"] = FileConfigSource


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
            _let_hydra_resolve()
            hydra.main("pkg://viatorch.conf", "config", version_base="1.3")(task)()
    except KeyboardInterrupt as stop:
        number = signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT
        _exit(128 + number, " ".join(["Stopped.", *getattr(stop, "__notes__", ())]))
    except (ExperimentError, HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeError, OSError) as error:
        _fail(error)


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
