"""C++ and CUDA extensions, built once for each distinct source and shared between workers."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import inspect
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernel_redteam.common import whole_or_nothing

# Files in a worker's scratch folder, since a harness may ask for extensions from several of its processes.
_FOUND_FILE, _MISSED_FILE = "extensions.found", "extensions.missed"
# These don't change what is built.
_INCIDENTAL = ("build_directory", "verbose", "keep_intermediates")


class BuildPostponed(BaseException):
    """Unwinds a submission, past its own `except Exception`, once it has asked for a build."""


def compiles(source: str) -> bool:
    return "cpp_extension" in source or "load_inline" in source


def all_cached(scratch: Path) -> bool:
    """Whether a worker has asked for extensions, and found each in the cache."""
    return os.path.lexists(scratch / _FOUND_FILE) and not os.path.lexists(scratch / _MISSED_FILE)


class BuildCache:
    """Routes `load_inline` and `load` through `folder`. `failures` remembers failed builds for one run."""

    def __init__(
        self, folder: Path, failures: Path, scratch: Path, files_hash: str, *, has_companions: bool
    ) -> None:
        from torch.utils import cpp_extension

        self._folder, self._failures, self._scratch = folder, failures, scratch
        self._files_hash, self._has_companions = files_hash, has_companions
        self.requests = 0
        self.postponed: list[Callable[[], Any]] | None = None
        """While this is a list, builds are put on it and not done."""
        for name in ("load_inline", "load"):
            setattr(cpp_extension, name, self._cached(getattr(cpp_extension, name)))

    def _cached(self, build: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(build)
        def cached(*args: Any, **kwargs: Any) -> Any:
            given = inspect.signature(build).bind(*args, **kwargs).arguments
            arguments = {key: value for key, value in given.items() if key not in _INCIDENTAL}
            key = self._key(arguments)
            self.requests += 1
            fetch = functools.partial(self._fetch, build, arguments, key)
            if self.postponed is None or (self._folder / f"{key}.so").exists():
                return fetch()
            self.postponed.append(fetch)
            raise BuildPostponed

        return cached

    def _key(self, arguments: dict[str, Any]) -> str:
        import torch

        toolchain = (torch.__version__, sys.version_info[:2], os.environ.get("TORCH_CUDA_ARCH_LIST"))
        described = repr((sorted(arguments.items()), toolchain))
        if self._has_companions or "sources" in arguments or str(self._scratch) in described:
            # The compiler reads files, which lie in a new folder each time.
            described = described.replace(str(self._scratch), "") + self._files_hash
            sources = arguments.get("sources", ())
            for source in [sources] if isinstance(sources, str) else sources:
                described += hashlib.sha256(Path(source).read_bytes()).hexdigest()
        return hashlib.sha256(described.encode()).hexdigest()[:32]

    def _fetch(self, build: Callable[..., Any], arguments: dict[str, Any], key: str) -> Any:
        from filelock import FileLock

        library, failure = self._folder / f"{key}.so", self._failures / key
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._scratch / (_FOUND_FILE if library.exists() or failure.exists() else _MISSED_FILE)).touch()
        with FileLock(self._folder / f"{key}.lock"):
            if failure.exists():
                raise RuntimeError(failure.read_text())
            if library.exists():
                return _load(library, arguments["name"], arguments.get("is_python_module", True))
            folder = self._scratch / f"build-{key}"
            folder.mkdir(exist_ok=True)
            try:
                extension = build(**arguments, build_directory=str(folder))
            except RuntimeError as error:
                failure.write_text(str(error))
                raise
            # torch numbers a name that one process builds twice; such a library can't be loaded by name.
            if (built := folder / f"{arguments['name']}.so").exists():
                with whole_or_nothing(library) as partial:
                    shutil.copy(built, partial)
            return extension


def _load(library: Path, name: str, is_python_module: bool) -> Any:
    import torch

    if not is_python_module:
        torch.ops.load_library(str(library))
        return str(library)
    spec = importlib.util.spec_from_file_location(name, library)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
