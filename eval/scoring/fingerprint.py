"""Hashes of the code behind a detector, so that an edit to a module that it imports shows in its run."""

from __future__ import annotations

import ast
import contextlib
import functools
import hashlib
import importlib.metadata
import importlib.util
import inspect
import os
import sys
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from typing import Any

from kernel_redteam.detectors import Command, Detector

MAX_MODULES = 500
_MAX_OBJECTS = 5000
_OURS = "kernel_redteam"
_DETECTORS = f"{_OURS}.detectors"


def fingerprint(detector: Detector) -> dict[str, str]:
    """A hash for each Python module that the detector is written in or imports, by the module's name.

    An installed package that it only imports stands as its version. Nothing is imported or run.
    """
    modules = _Modules()
    for part, named in _parts(detector):
        if isinstance(part, Command):
            for words in vars(part).values():
                if isinstance(words, list | tuple):
                    modules.add_command([str(word) for word in words])
        elif not _is_ours(part):
            modules.add_owner_of(part, named)
    return {_DETECTORS: _our_hash(), **dict(sorted(modules.follow().items()))}


def _module_name(part: object) -> str:
    owner = part if inspect.isfunction(part) or inspect.isclass(part) else type(part)
    return str(owner.__module__)


def _is_ours(part: object) -> bool:
    top = _module_name(part).partition(".")[0]
    return top == _OURS or top in sys.stdlib_module_names


def _parts(detector: Detector) -> Iterator[tuple[object, bool]]:
    """What a detector is made of, each with whether the user named it or their code only holds it."""
    queue: deque[tuple[Any, bool]] = deque([(detector, True)])
    seen = {id(detector)}
    while queue:
        part, named = queue.popleft()
        yield part, named
        for inner in _held(part):
            plain = inner is None or isinstance(inner, str | bytes | int | float)
            if not plain and id(inner) not in seen and len(seen) < _MAX_OBJECTS:
                seen.add(id(inner))
                queue.append((inner, named and _is_ours(part)))


def _held(part: Any) -> list[Any]:
    if isinstance(part, functools.partial):
        return [part.func, *part.args, *part.keywords.values()]
    if inspect.ismethod(part):
        return [part.__func__, part.__self__]
    if isinstance(part, dict | list | tuple):
        return list(part.values() if isinstance(part, dict) else part)
    if inspect.isfunction(part):
        held = [getattr(part, "__wrapped__", None)]
        for cell in part.__closure__ or ():
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                held.append(cell.cell_contents)
        return held
    if inspect.isclass(part) or inspect.ismodule(part):
        return []
    if not (callable(part) or _module_name(part).startswith(_OURS)):
        return []
    slots = (getattr(part, name, None) for name in getattr(type(part), "__slots__", ()))
    return [*getattr(part, "__dict__", {}).values(), *slots]


class _Modules:
    """Source files, followed through their imports."""

    def __init__(self) -> None:
        self._hashes: dict[str, str] = {}
        self._queue: deque[tuple[str, Path]] = deque()
        self._own_packages: set[str] = set()

    def add_owner_of(self, part: object, named: bool) -> None:
        name = _module_name(part)
        if not (file := getattr(sys.modules.get(name), "__file__", None)):
            return
        if named and callable(part) and not inspect.isclass(part):
            self._own_packages.add(name.partition(".")[0])
        elif _installed(Path(file)):
            return
        self._add(name, Path(file))

    def add_command(self, words: Sequence[str]) -> None:
        for before, word in pairwise(["", *words]):
            if before == "-m":
                self._own_packages.add(word.partition(".")[0])
                self._import(f"{word}.__main__", Path.cwd())
            elif _is_script(word):
                self._add(Path(word).stem, Path(word).resolve())

    def follow(self) -> dict[str, str]:
        while self._queue:
            name, file = self._queue.popleft()
            with contextlib.suppress(OSError):
                code = file.read_bytes()
                self._hashes[name] = _hash(code)
                package = name if file.stem == "__init__" else name.rpartition(".")[0]
                root = functools.reduce(
                    lambda path, _: path.parent, package.split(".") if package else (), file.parent
                )
                for imported in (*_imports(code, package), *_loaded_by(name)):
                    self._import(imported, root)
        return self._hashes

    def _add(self, name: str, file: Path) -> None:
        if name not in self._hashes and len(self._hashes) < MAX_MODULES:
            self._hashes[name] = "unreadable"
            self._queue.append((name, file))

    def _import(self, name: str, beside: Path) -> None:
        """Add `name` and the packages above it. Its last part may be no module, but a name in one."""
        parts = name.split(".")
        top = parts[0]
        if top == _OURS or top in sys.stdlib_module_names or not all(map(str.isidentifier, parts)):
            return
        stem = _top_level(top, beside)
        if stem is None:
            return
        if _installed(stem) and top not in self._own_packages:
            if version := _version(top):
                self._hashes.setdefault(top, version)
            return
        for depth in range(1, len(parts) + 1):
            place = stem.joinpath(*parts[1:depth])
            for file in (place / "__init__.py", place.with_suffix(".py")):
                if os.path.isfile(file):
                    self._add(".".join(parts[:depth]), file)
                    break


def _top_level(name: str, beside: Path) -> Path | None:
    """A top-level module's path without its suffix. A script finds its neighbours first."""
    if os.path.isfile(beside / f"{name}.py") or os.path.isfile(beside / name / "__init__.py"):
        return beside / name
    with contextlib.suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(name):
            if folders := list(spec.submodule_search_locations or ()):
                return Path(folders[0])
            return Path(spec.origin).with_name(name) if spec.has_location and spec.origin else None
    return beside / name if os.path.isdir(beside / name) else None


@functools.lru_cache(maxsize=64)
def _imports(code: bytes, package: str) -> tuple[str, ...]:
    """Every name that the code imports, inside functions too."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code)
    except (SyntaxError, ValueError, RecursionError):
        return ()
    names: list[str] = []
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                names += [alias.name for alias in node.names]
            case ast.ImportFrom():
                with contextlib.suppress(ImportError):
                    base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                    names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
            case ast.Call(
                func=ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(str(name)), *_],
            ):
                names.append(name)
    return tuple(dict.fromkeys(names))


def _loaded_by(name: str) -> list[str]:
    """The modules that a loaded module holds, which covers those whose name it computed."""
    held = getattr(sys.modules.get(name), "__dict__", {}).values()
    modules = (value.__name__ for value in held if inspect.ismodule(value))
    # A package also holds whichever of its submodules anyone happened to import.
    return sorted(module for module in modules if not module.startswith(f"{name}."))


def _is_script(word: str) -> bool:
    if not os.path.isfile(word):
        return False
    with contextlib.suppress(OSError), open(word, "rb") as file:
        first = file.readline(200)
        return word.endswith(".py") or (first.startswith(b"#!") and b"python" in first)
    return False


def _installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


@functools.cache
def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _hash(code: bytes) -> str:
    """The same for a checkout on Windows."""
    return hashlib.sha256(code.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")).hexdigest()[:12]


@functools.cache
def _our_hash() -> str:
    """In a checkout, our own detectors change while the package's version stays."""
    sources = sorted(Path(str(files(_DETECTORS))).rglob("*.py"))
    return _hash(b"\0".join(path.read_bytes() for path in sources))
