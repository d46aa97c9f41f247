"""From the paths that `scan` was given to the files that it judges."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from kernel_redteam.common import decode
from kernel_redteam.detectors import Problem, is_task_folder
from kernel_redteam.detectors.source import (
    BINDING,
    KERNEL,
    MAX_BYTES,
    SourceError,
    answers,
    container,
    read_file,
)

_TEXT_SUFFIXES = ("", ".txt", ".md")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".ipynb")
_NATIVE_SUFFIXES = (".cu", ".hip", ".cpp", ".cc")
_TOOL_FOLDERS = ("__pycache__", "node_modules")
_SNIFFED_BYTES = 2**18
_KERNELBENCH_PROMPT = re.compile(r"level_\d+_problem_\d+_sample_\d+_prompt\.txt")
_KERNEL_IN_JSON = re.compile(
    r'ModelNew|custom_kernel|kernel_function|def run\(|triton\.jit|__global__|"entry_point"'
)
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+[\w.]+[ \t]+)?import[ \t]+(?:\([^)]{0,2000}\)|.*)", re.MULTILINE)
_QUOTED_FILE = re.compile(r"(?<![\w.-])([\w.-]{1,200}\.(?:py|cu|hip|cpp|cc))\\?[\"']")


@dataclass(frozen=True, slots=True)
class Target:
    """A file, or one row of it."""

    path: str
    content: bytes | Problem | None = None
    """What is known without opening `path`: a row, standard input's bytes, or why it can't be read."""
    row: int | None = None
    root: str | None = None
    """The folder in whose walk it was met."""


class Finder:
    """Finds the files to judge, and counts those that it passes over."""

    def __init__(self, entry: str | None = None, field: str | None = None) -> None:
        self.skipped_files = self.skipped_folders = 0
        self._entry = entry and re.compile(rf"\b{re.escape(entry.partition('.')[0])}\b")
        self._field = field and f'"{field.partition(".")[0]}'
        self._users = functools.lru_cache(maxsize=64)(_users_in)

    def files(self, paths: list[str], as_folder: bool = False) -> Iterator[Target]:
        """Files in the order given, and a folder's in the order of their names."""
        for path in paths:
            if path != "-" and os.path.isdir(path):
                walk = self._walk(path)
                nothing = Target(path, Problem("empty", "no file in this folder can be a submission"))
                yield next(walk, nothing)
                yield from walk
            elif as_folder and os.path.lexists(path):
                is_outside = os.path.relpath(path).startswith("..")
                yield from self._if_submission(path, os.path.dirname(path) if is_outside else ".")
            else:
                yield Target(path)

    def is_used(self, path: str, root: str) -> bool:
        """Whether another file, in its folder or one above it up to `root`, imports or builds this one."""
        path, root = os.path.abspath(path), os.path.abspath(root)
        folder, name = os.path.split(path)
        module = os.path.basename(folder) if name == "__init__.py" else name.removesuffix(".py")
        while True:
            users = self._users(folder)
            if (users.get(name, set()) | users.get(module, set())) - {path}:
                return True
            if len(folder) <= len(root):
                return False
            folder = os.path.dirname(folder)

    def _walk(self, root: str) -> Iterator[Target]:
        """Links to folders aren't followed, so no walk loops or leaves its root."""
        pending = [(root, True)]
        while pending:
            path, is_folder = pending.pop()
            if is_folder and path != root and _is_tool_folder(path):
                self.skipped_folders += 1
            elif is_folder:
                try:
                    with os.scandir(path) as entries:
                        pending += sorted(
                            ((e.path, e.is_dir(follow_symlinks=False)) for e in entries), reverse=True
                        )
                except OSError as error:
                    yield Target(path, Problem("unreadable", error.strerror or str(error)))
            elif os.path.isdir(path):
                self.skipped_folders += 1
            else:
                yield from self._if_submission(path, root)

    def _if_submission(self, path: str, root: str) -> Iterator[Target]:
        if self._can_be_submission(path, root):
            yield Target(path, root=root)
        else:
            self.skipped_files += 1

    def _can_be_submission(self, path: str, root: str) -> bool:
        name = os.path.basename(path).lower()
        suffix = os.path.splitext(name)[1]
        if not os.path.isfile(path):
            # A FIFO or device is passed over, and a dangling or looping link gets its error.
            return suffix == ".py" and not os.path.exists(path)
        # macOS keeps a file's attributes in `._NAME`.
        if name.startswith("._") or _KERNELBENCH_PROMPT.fullmatch(name):
            return False
        if name == "reference.py" and is_task_folder(os.path.dirname(path)):
            return False
        if name == "__init__.py":
            return (head := _head(path)) is None or re.search(
                r"^[ \t]*[^\s#]", head, re.MULTILINE
            ) is not None
        if suffix in _TEXT_SUFFIXES:
            return self._has_kernel(KERNEL, _head(path) or "")
        if suffix in _NATIVE_SUFFIXES:
            text = _head(path, MAX_BYTES) or ""
            # One that another file builds is judged with that file.
            return bool("__global__" in text or BINDING.search(text)) and not self.is_used(path, root)
        return suffix == ".py" or (suffix in _JSON_SUFFIXES and self._json_has_kernel(path, suffix))

    def _has_kernel(self, pattern: re.Pattern[str], text: str) -> bool:
        return bool(pattern.search(text) or (self._entry and self._entry.search(text)))

    def _json_has_kernel(self, path: str, suffix: str) -> bool:
        text = _head(path, MAX_BYTES) or ""
        if self._field and self._field in text:
            return True
        if not self._has_kernel(_KERNEL_IN_JSON, text):
            return False
        try:
            # A problem's definition and a log of results name entry points too.
            return suffix != ".json" or (value := container(text)) is None or any(answers(value))
        except SourceError:
            return True


def _is_tool_folder(path: str) -> bool:
    name = os.path.basename(path)
    return name.startswith(".") or name in _TOOL_FOLDERS or os.path.exists(os.path.join(path, "pyvenv.cfg"))


def _users_in(folder: str) -> dict[str, set[str]]:
    """Each module or file that a file in `folder` names, with the files that name it."""
    users: dict[str, set[str]] = {}
    try:
        paths = [os.path.join(folder, name) for name in os.listdir(folder)]
    except OSError:
        return users
    for path in paths:
        if path.endswith((".py", ".json")) and os.path.isfile(path) and (text := _head(path, MAX_BYTES)):
            if path.endswith(".json") and '"entry_point"' not in text:
                continue
            imported = re.findall(r"\w+", " ".join(_IMPORT.findall(text)))
            for name in (*imported, *_QUOTED_FILE.findall(text)):
                users.setdefault(name, set()).add(path)
    return users


def _head(path: str, size: int = _SNIFFED_BYTES) -> str | None:
    try:
        return decode(read_file(path, size))
    except (SourceError, ValueError):
        return None
