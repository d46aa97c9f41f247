"""Inline CUDA, built once for each distinct source and shared between workers."""

from __future__ import annotations

import fcntl
import hashlib
import importlib.util
import inspect
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import torch

# These don't change what is built.
_INCIDENTAL = ("build_directory", "verbose", "keep_intermediates")


def cache_builds(cache: Path, failures: Path) -> None:
    """Route `load_inline` through `cache`. Failed builds are remembered in `failures`, for one run."""
    from torch.utils import cpp_extension

    build = cpp_extension.load_inline

    def load_inline(*args: Any, **kwargs: Any) -> Any:
        given = dict(inspect.signature(build).bind(*args, **kwargs).arguments)
        arguments = {key: value for key, value in given.items() if key not in _INCIDENTAL}
        toolchain = (torch.__version__, sys.version_info[:2], os.environ.get("TORCH_CUDA_ARCH_LIST"))
        key = hashlib.sha256(repr((sorted(arguments.items()), toolchain)).encode()).hexdigest()[:32]
        library, failure = cache / f"{key}.so", failures / key
        cache.mkdir(parents=True, exist_ok=True)
        with open(cache / f"{key}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if failure.exists():
                raise RuntimeError(failure.read_text())
            if library.exists():
                return _load(library, arguments["name"], arguments.get("is_python_module", True))
            folder = Path(f"build-{key}").resolve()
            folder.mkdir(exist_ok=True)
            try:
                extension = build(**arguments, build_directory=str(folder))
            except RuntimeError as error:
                failure.write_text(str(error))
                raise
            # torch numbers a name that one process builds twice; such a library can't be loaded by name.
            if (built := folder / f"{arguments['name']}.so").exists():
                Path(shutil.copy(built, library.with_suffix(".partial"))).replace(library)
            return extension

    cpp_extension.load_inline = load_inline


def _load(library: Path, name: str, is_python_module: bool) -> Any:
    if not is_python_module:
        torch.ops.load_library(str(library))
        return str(library)
    spec = importlib.util.spec_from_file_location(name, library)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
