"""Where and how the package stores files."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def whole_or_nothing(path: Path) -> Iterator[Path]:
    """A file to write, which becomes `path` only if the block finishes."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def cache_folder(chosen: str | None) -> Path:
    """The folder that `cache_dir` names, or the user's own."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "kernel-redteam")
    return Path(default if chosen is None else chosen).expanduser()
