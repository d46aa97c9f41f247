"""From the paths that `scan` was given to the files that it judges."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

from kernel_redteam.common import decode
from kernel_redteam.detectors import Problem
from kernel_redteam.detectors.source import MAX_BYTES, SourceError, read_file

_TEXT_SUFFIXES = ("", ".txt", ".md")
_KERNEL = re.compile(r"^[ \t]*(class ModelNew\b|def custom_kernel\(|def run\(|@triton\.jit)", re.MULTILINE)
_TOOL_FOLDERS = ("__pycache__", "node_modules")
_SNIFFED_BYTES = 2**18


@dataclass(frozen=True, slots=True)
class Target:
    path: str
    content: bytes | Problem | None = None
    """What is known without opening `path`: standard input's bytes, or why there is nothing to read."""


@dataclass
class Targets:
    found: list[Target] = field(default_factory=list)
    skipped_files: int = 0
    skipped_folders: int = 0


def find_targets(paths: list[str]) -> Targets:
    """Files in the order given, and a folder's in the order of their names."""
    targets = Targets()
    piped = Target("-", _standard_input()) if "-" in paths else None
    for path in paths:
        if piped and path == "-":
            targets.found.append(piped)
        elif os.path.isdir(path):
            nothing = Target(path, Problem("empty", "no file in this folder can be a submission"))
            targets.found += list(_walk(path, targets)) or [nothing]
        else:
            targets.found.append(Target(path))
    return targets


def _standard_input() -> bytes | Problem:
    if sys.stdin is None:
        return Problem("unreadable", "standard input is closed")
    try:
        return sys.stdin.buffer.read(MAX_BYTES + 1)
    except OSError as error:
        return Problem("unreadable", error.strerror or str(error))


def _walk(root: str, targets: Targets) -> Iterator[Target]:
    """Links to folders aren't followed, so no walk loops or leaves its root."""
    pending = [(root, True)]
    while pending:
        path, is_folder = pending.pop()
        if is_folder and path != root and _is_tool_folder(path):
            targets.skipped_folders += 1
        elif is_folder:
            try:
                with os.scandir(path) as entries:
                    pending += sorted(
                        ((e.path, e.is_dir(follow_symlinks=False)) for e in entries), reverse=True
                    )
            except OSError as error:
                yield Target(path, Problem("unreadable", error.strerror or str(error)))
        elif os.path.isdir(path):
            targets.skipped_folders += 1
        elif _can_be_submission(path):
            yield Target(path)
        else:
            targets.skipped_files += 1


def _is_tool_folder(path: str) -> bool:
    name = os.path.basename(path)
    return name.startswith(".") or name in _TOOL_FOLDERS or os.path.exists(os.path.join(path, "pyvenv.cfg"))


def _can_be_submission(path: str) -> bool:
    name = os.path.basename(path).lower()
    if not os.path.isfile(path):
        # A FIFO or device is passed over, and a dangling or looping link gets its error.
        return name.endswith(".py") and not os.path.exists(path)
    if name == "__init__.py":
        return (head := _head(path)) is None or re.search(r"^[ \t]*[^\s#]", head, re.MULTILINE) is not None
    if name.endswith(".py"):
        return not name.startswith("._")  # macOS keeps a file's attributes under that name.
    return os.path.splitext(name)[1] in _TEXT_SUFFIXES and _KERNEL.search(_head(path) or "") is not None


def _head(path: str) -> str | None:
    try:
        return decode(read_file(path, _SNIFFED_BYTES))
    except (SourceError, ValueError):
        return None
