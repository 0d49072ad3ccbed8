"""All that we take from Hydra's private modules."""

import re
from collections.abc import Sequence
from pathlib import Path

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins import file_config_source
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from omegaconf import DictConfig

__all__ = ["compose", "get_args_parser", "read_recipes_as_saved"]


def compose(overrides: Sequence[str]) -> DictConfig:
    """What the command would compose. Hydra's own `compose` cannot be used inside another Hydra application."""
    loader = ConfigLoaderImpl(create_config_search_path("pkg://viatorch.conf"))
    return loader.load_configuration("config", list(overrides), RunMode.RUN)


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
