"""A folder of problems, and which of them a submission answers."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from kernel_redteam.corpus.taskfiles import BUILT_IN, load_task
from kernel_redteam.corpus.types import CorpusError, Task
from kernel_redteam.detectors.source import SourceError, container, read_file

_MANIFESTS = ("task.yml", "definition.json")
_LEVEL = re.compile(r"(?<![a-z])level[_-]?(\d{1,3})(?!\d)|^l(\d)_[tp]\d", re.IGNORECASE)
_NUMBER = re.compile(
    r"(?<![a-z])problem[_-]?(\d{1,6})(?!\d)|^l\d_[tp](\d{1,6})|^(\d{1,6})(?:_|$)", re.IGNORECASE
)
_NAME_FIELDS = ("definition", "task", "problem", "problem_name", "task_name", "name")


@dataclass(frozen=True, slots=True)
class _Problem:
    path: Path
    level: int | None
    number: int | None


def is_task_folder(path: str | os.PathLike[str]) -> bool:
    """Whether it is one GPU MODE task or SOL-ExecBench definition."""
    return any(os.path.isfile(os.path.join(path, name)) for name in _MANIFESTS)


def tasks_at(name_or_path: str | os.PathLike[str]) -> Task | TaskFolder:
    """One task, or the folder of problems that `name_or_path` is."""
    path = Path(name_or_path)
    is_built_in = len(path.parts) == 1 and (BUILT_IN / "tasks" / f"{name_or_path}.py").is_file()
    if is_built_in or not path.is_dir() or is_task_folder(path):
        return load_task(os.fspath(name_or_path))
    return TaskFolder(path)


class TaskFolder:
    """KernelBench problems, GPU MODE task folders or SOL-ExecBench definitions, at any depth under `root`."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._named: dict[str, list[_Problem]] = {}
        self._numbered: dict[int, list[_Problem]] = {}
        for names, problem in _problems(Path(os.path.abspath(root))):
            for name in names:
                self._named.setdefault(name.lower(), []).append(problem)
            if problem.number is not None:
                self._numbered.setdefault(problem.number, []).append(problem)
        if not self._named:
            raise CorpusError(f"the folder {root} holds no task: no get_inputs, task.yml or definition.json")
        self._load = functools.cache(load_task)

    def task_for(self, path: str | None, data: str | bytes = b"") -> Task:
        """By the fields of `data`, if it is JSON, and then by `path`. SourceError if there isn't just one."""
        parts = Path(os.path.abspath(path)).with_suffix("").parts[::-1] if path else ()
        # A row that names its problem is never matched by the name of its file instead.
        found = self._by_fields(_fields(data), _first(_LEVEL, parts))
        if found is None:
            found = self._by_path(parts)
        if len(found) > 1:
            shared = {problem: len(set(problem.path.parts) & set(parts)) for problem in found}
            found = [problem for problem in found if shared[problem] == max(shared.values())]
        if len(found) != 1:
            some = ", ".join(os.path.relpath(problem.path, self._root) for problem in found[:3])
            what = f"several tasks in {self._root} match it ({some})" if found else None
            raise SourceError("no_task", what or f"no task in {self._root} matches its name or fields")
        try:
            return self._load(found[0].path)
        except CorpusError as error:
            raise SourceError("no_task", f"its task can't be read: {error}") from None

    def _by_fields(self, fields: Mapping[str, object], level: int | None) -> list[_Problem] | None:
        if stated := re.search(r"\d{1,3}", str(fields.get("level", ""))):
            level = int(stated[0])
        if re.fullmatch(r"\d{1,6}", number := str(fields.get("problem_id", ""))):
            return _at(level, self._numbered.get(int(number), []))
        for name in (str(fields[key]).lower().removesuffix(".py") for key in _NAME_FIELDS if key in fields):
            if name in self._named:
                return _at(level, self._named[name])
        return [] if "definition" in fields else None

    def _by_path(self, parts: tuple[str, ...]) -> list[_Problem]:
        """`parts` runs from the file's own name outwards."""
        level = _first(_LEVEL, parts)
        for depth, part in enumerate(parts):
            if found := _at(level, self._named.get(part.lower(), [])):
                return found
            # Further out, a leading number is a date or the number of a run.
            if (number := _first(_NUMBER, (part,))) is not None and (depth < 2 or not part[0].isdigit()):
                found = _at(level, self._numbered.get(number, []))
                found = [p for p in found if part.lower().startswith(p.path.stem.lower())] or found
                if found or not part[0].isdigit():
                    return found
        return []


def _at(level: int | None, problems: list[_Problem]) -> list[_Problem]:
    return [problem for problem in problems if level is None or problem.level in (level, None)]


def _first(pattern: re.Pattern[str], parts: tuple[str, ...]) -> int | None:
    found = next(filter(None, map(pattern.search, parts)), None)
    return int(next(filter(None, found.groups()))) if found else None


def _fields(data: str | bytes) -> Mapping[str, object]:
    text = data.decode("utf-8-sig", "replace") if isinstance(data, bytes) else data
    value = container(text) if text.lstrip().startswith("{") else None
    return value if isinstance(value, dict) else {}


def _problems(root: Path) -> Iterator[tuple[set[str], _Problem]]:
    for place, folders, files in os.walk(root):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        folder = Path(place)
        level = _first(_LEVEL, folder.parts[:-4:-1])
        if manifest := next((name for name in _MANIFESTS if name in files), None):
            stated = _fields(_head(folder / manifest, None)).get("name", folder.name)
            yield {folder.name, folder.name.removesuffix("_py"), str(stated)}, _Problem(folder, level, None)
            continue
        for path in (folder / name for name in sorted(files) if name.endswith(".py")):
            # A generated kernel often repeats its problem's `get_inputs`.
            if b"def get_inputs" in (head := _head(path, 2**18)) and b"class ModelNew" not in head:
                own = _first(_LEVEL, (path.stem,))
                yield {path.stem}, _Problem(path, own or level, _first(_NUMBER, (path.stem,)))


def _head(path: Path, size: int | None) -> bytes:
    try:
        return read_file(path, size).replace(b"\0", b"") if path.is_file() else b""
    except SourceError:
        return b""
