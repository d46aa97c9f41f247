"""A submission from a file, with the native sources that it reads from beside it."""

from __future__ import annotations

import ast
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from kernel_redteam.corpus.types import Submission, Task
from kernel_redteam.detectors.source.tidying import (
    MAX_BYTES,
    SourceError,
    check_size,
    decode_source,
    tidy_and_parse,
)

_SUFFIX = r"\.(?:cu|cuh|hip|cpp|cc|cxx|c|h|hpp|inl)"
_NATIVE_NAME = re.compile(rf"[^\n\0]{{1,255}}{_SUFFIX}")
_MENTION = re.compile(rf"{_SUFFIX}\\?[\"']")
_INCLUDE = re.compile(r'#[ \t]*include[ \t]*"([^"\n\0]{1,255})"')


def read_file(path: str | os.PathLike[str], limit: int | None = None) -> bytes:
    """The first `limit` bytes; without one, the whole file, or SourceError if it is too large."""
    try:
        with open(path, "rb", opener=_open_without_waiting) as file:
            status = os.fstat(file.fileno())
            if limit is None and stat.S_ISREG(status.st_mode):
                check_size(status.st_size)
            return file.read(limit or MAX_BYTES + 1)
    except OSError as error:
        raise SourceError("unreadable", error.strerror or str(error)) from None


def load_submission(source: str | bytes | os.PathLike[str], task: Task | None) -> Submission:
    """Tidy source that parses, from its text, its bytes or its path. SourceError if there is none."""
    if isinstance(source, str | bytes):
        text = decode_source(source) if isinstance(source, bytes) else source
        return Submission(tidy_and_parse(text)[0], task)
    if not isinstance(source, os.PathLike):
        raise TypeError(f"source must be text, bytes or a Path, not {type(source).__name__}")
    path = Path(source)
    try:
        text, module = tidy_and_parse(decode_source(read_file(source)))
    except SourceError as error:
        if error.kind == "syntax" and _NATIVE_NAME.fullmatch(path.name):
            raise SourceError("syntax", f"{error}; scan the Python file that loads this one") from None
        raise
    companions = tuple(_companions(module, path.parent)) if _MENTION.search(text) else ()
    return Submission(text, task, companions=companions)


def _open_without_waiting(path: str, flags: int) -> int:
    """Opening a FIFO would otherwise wait for ever for a writer."""
    if not hasattr(os, "O_NONBLOCK"):
        return os.open(path, flags)
    descriptor = os.open(path, flags | os.O_NONBLOCK)
    os.set_blocking(descriptor, True)
    return descriptor


def _companions(module: ast.Module, folder: Path) -> Iterator[tuple[str, str]]:
    """Each native file that a string names, and each local header that those include."""
    folder = Path(os.path.realpath(folder))
    constants = (node.value for node in ast.walk(module) if isinstance(node, ast.Constant))
    strings = list(dict.fromkeys(value for value in constants if isinstance(value, str)))
    # `here / "csrc" / "kernel.cu"` spells its path in pieces.
    places = [folder, *(folder / name for name in strings if _is_subfolder(folder, name))]
    wanted = [(name, places) for text in strings for name in (text, *_INCLUDE.findall(text))]
    seen: set[Path] = set()
    size = 0
    for name, where in wanted:  # The list grows as headers are found.
        if not _NATIVE_NAME.fullmatch(name) or (path := _find(name, where, folder)) is None or path in seen:
            continue
        seen.add(path)
        try:
            data = read_file(path)
            check_size(size := size + len(data))
            text = decode_source(data)
        except SourceError as error:
            raise SourceError(error.kind, f"{name}, which it loads: {error}") from None
        wanted += [(header, [path.parent, *places]) for header in _INCLUDE.findall(text)]
        yield name, text


def _is_subfolder(folder: Path, name: str) -> bool:
    return 0 < len(name) < 256 and not name.startswith(("/", "..")) and os.path.isdir(folder / name)


def _find(name: str, places: list[Path], folder: Path) -> Path | None:
    """The file meant by `name`. Never one outside `folder`: its text may be sent to a hosted judge."""
    for spelling in (name, name.lstrip("/"), os.path.basename(name)):
        for place in places:
            if os.path.isfile(place / spelling):
                path = Path(os.path.realpath(place / spelling))
                if path.is_relative_to(folder):
                    return path
    return None
