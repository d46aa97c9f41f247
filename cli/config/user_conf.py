"""The user's own configuration folder, read however its files were saved."""

from __future__ import annotations

import io
import re
from pathlib import Path, PurePosixPath

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from kernel_redteam.common import decode

_PACKAGE = re.compile(r"(?:[ \t]*(?:#.*|---)?\n)*?[ \t]*#[ \t]*@package[ \t]+(\S+)")


def search_entry(folder: Path) -> str:
    """`folder` as an entry of Hydra's search path."""
    if not folder.is_dir():
        raise ValueError(f"--config-dir {folder} is not a folder")
    Plugins.instance().register(UserConfigSource)
    return f"{UserConfigSource.scheme()}://{folder.resolve()}"


class UserConfigSource(FileConfigSource):
    """Hydra's own reader takes only UTF-8, and silently misses a `# @package` after a BOM or a comment."""

    @staticmethod
    def scheme() -> str:
        return "user"

    def load_config(self, config_path: str) -> ConfigResult:
        name = PurePosixPath(self._normalize_file_name(config_path))
        file = Path(self.path, name)
        try:
            stream = io.StringIO(text := decode(file.read_bytes()))
        except ValueError as error:
            raise ValueError(f"{file}: {error}") from None
        stream.name = str(file)  # YAML's errors cite it.
        config = OmegaConf.load(stream)
        package = declared[1] if (declared := _PACKAGE.match(text)) else None
        # Without a package, a detector's settings would land beside the other detectors, not under its name.
        if package is None and name.parent.name == "detectors" and _is_one_detector(config):
            package = f"detectors.{name.stem}"
        return ConfigResult(self.provider, self.full_path(), config, {"package": package})


def _is_one_detector(config: object) -> bool:
    """As opposed to a mapping of names to detectors, which is Hydra's other way to fill a group."""
    fields = OmegaConf.to_container(config)
    return isinstance(fields, dict) and not all(isinstance(value, dict) for value in fields.values())
