"""The local modules that a submission imports, and the native sources that it builds."""

from __future__ import annotations

import ast
import posixpath
import re
import sys
from collections.abc import Iterator, Sequence

from kernel_redteam.detectors.source.files import Folder
from kernel_redteam.detectors.source.names import statements
from kernel_redteam.detectors.source.parsing import SourceError, check_size, parse

_SUFFIX = r"\.(?:cu|cuh|hip|cpp|cc|cxx|c|h|hpp|inl)"
NATIVE_NAME = re.compile(rf"[^\n\0]{{1,255}}{_SUFFIX}")
_SCRIPT_NAME = re.compile(r"[^\n\0]{1,255}\.py")
_MODULE_NAME = re.compile(r"\.*[A-Za-z_][\w.]{0,200}")
_FILE_IN_STRING = re.compile(rf"(?:{_SUFFIX}|\.py)\\?[\"']")
_DYNAMIC_IMPORT = re.compile(r"import_module|__import__|run_module")
_INCLUDE = re.compile(r'#[ \t]*include[ \t]*"([^"\n\0]{1,255})"')
# A harness has these before it imports a submission, so no local file can stand in for one.
_ALREADY_IMPORTED = frozenset({"torch", "os", "__future__", "__main__", *sys.builtin_module_names})
_EXTENSIONS = (
    *(".so", ".abi3.so", ".pyd"),
    *(f".cpython-3{minor}-{cpu}-linux-gnu.so" for minor in range(10, 16) for cpu in ("x86_64", "aarch64")),
)


class Companions:
    """Collects, as (the name that the submission uses, text), all that one submission reaches in `folder`."""

    def __init__(self, folder: Folder, own_name: str | None = None) -> None:
        self.found: list[tuple[str, str]] = []
        self.unread: str | None = None
        """The first local import that exists and can't be read, with its line."""
        self._folder = folder
        self._home = posixpath.dirname(own_name or "")
        self._seen = {folder.inside(own_name) or own_name} if own_name else set()
        self._size = 0

    def of_python(self, text: str) -> None:
        pending: list[tuple[str, str, int | None]] = [(text, self._home, None)]
        roots = list(dict.fromkeys([self._home, ""]))
        for source, package, first_line in pending:  # The list grows as modules are found.
            module = parse(source)
            dynamic, moves_path = _DYNAMIC_IMPORT.search(source), "sys.path" in source
            strings = _strings(module) if dynamic or moves_path or _FILE_IN_STRING.search(source) else {}
            # `here / "csrc" / "kernel.cu"` spells its path in pieces.
            places = [*dict.fromkeys([package, *roots]), *self._subfolders(package, list(strings))]
            if moves_path:
                roots = list(dict.fromkeys([*roots, *places, ".."]))
            self._native([(n, places) for string in strings for n in (string, *_INCLUDE.findall(string))])

            wanted = {s: line for s, line in strings.items() if dynamic and _MODULE_NAME.fullmatch(s)}
            for name, line in _imports(module):
                wanted.setdefault(name, line)
            files = [
                (*file, line) for name, line in wanted.items() for file in self._resolve(name, package, roots)
            ]
            for name, line in strings.items():
                if _SCRIPT_NAME.fullmatch(name) and (path := self._find(name, places)):
                    files.append((path, path, line))
            for name, path, line in files:
                if (imported := self._module(name, path, first_line or line)) is not None:
                    pending.append((imported, posixpath.dirname(path), first_line or line))

    def of_native(self, text: str, others: Sequence[str] = ()) -> None:
        """`others` are built with it. So is the `kernel.cu` behind a `kernel.h` that it includes."""
        headers = _INCLUDE.findall(text)
        stems = [posixpath.splitext(header)[0] for header in headers]
        units = others or [stem + suffix for stem in stems for suffix in (".cu", ".hip")]
        self._native([(name, [self._home, ""]) for name in (*headers, *units)])

    def _native(self, wanted: list[tuple[str, list[str]]]) -> None:
        for name, places in wanted:  # The list grows as headers are found.
            if not NATIVE_NAME.fullmatch(name) or (path := self._find(name, places)) in (None, *self._seen):
                continue
            try:
                text = self._read(str(path))
            except SourceError as error:
                raise SourceError(error.kind, f"{name}, which it loads: {error}") from None
            wanted += [(header, [posixpath.dirname(str(path)), *places]) for header in _INCLUDE.findall(text)]
            self.found.append((name, text))

    def _module(self, name: str, path: str, line: int) -> str | None:
        if (self._folder.inside(path) or path) in self._seen:
            return None
        try:
            if not path.endswith(".py"):
                raise SourceError("binary", "it is compiled")
            parse(text := self._read(path))
        except SourceError as error:
            self.unread = self.unread or f"line {line}: {path}, which it imports, can't be read: {error}"
            return None
        self.found.append((name, text))
        return text

    def _read(self, path: str) -> str:
        self._seen.add(self._folder.inside(path) or path)
        text = self._folder.read(path)
        self._size += len(text)
        check_size(self._size)
        return text

    def _resolve(self, name: str, package: str, roots: list[str]) -> list[tuple[str, str]]:
        """The files that importing `name` runs, each as (its path from where the import starts, its path)."""
        parts = [part for part in name.split(".") if part]
        if level := len(name) - len(name.lstrip(".")):
            base = posixpath.normpath(posixpath.join(package, *[".."] * (level - 1)))
            return [(path, path) for path in self._files_of(parts, base)]
        for root in roots if parts[0] not in _ALREADY_IMPORTED else ():
            if paths := list(self._files_of(parts, root)):
                return [(path.removeprefix(f"{root}/") if root else path, path) for path in paths]
        return []

    def _files_of(self, parts: list[str], base: str) -> Iterator[str]:
        for part in parts:
            base = posixpath.normpath(posixpath.join(base, part))
            is_package = self._folder.has_folder(base)
            for stem in (f"{base}/__init__", base) if is_package else (base,):
                # In the order in which Python tries them.
                spellings = (stem + suffix for suffix in (*_EXTENSIONS, ".py", ".pyc"))
                if path := next(filter(self._folder.has, spellings), None):
                    yield path
                    break
            if not is_package:
                return

    def _subfolders(self, package: str, strings: list[str]) -> Iterator[str]:
        for name in strings:
            if 0 < len(name) < 256 and not re.search(r"[\n\0]|^\.\.", name):
                path = posixpath.normpath(posixpath.join(package, name.strip("/")))
                if path != "." and self._folder.has_folder(path):
                    yield path

    def _find(self, name: str, places: list[str]) -> str | None:
        for spelling in (name, name.lstrip("/"), posixpath.basename(name)):
            for path in (posixpath.join(place, spelling) for place in places):
                if self._folder.has(path) and (inside := self._folder.inside(path)):
                    return inside
        return None


def _strings(module: ast.Module) -> dict[str, int]:
    """Each string constant, with a line that holds it."""
    constants = (node for node in ast.walk(module) if isinstance(node, ast.Constant))
    return {node.value: node.lineno for node in constants if isinstance(node.value, str)}


def _imports(module: ast.Module) -> Iterator[tuple[str, int]]:
    """Each dotted name that may be a module, with a dot before it for each level of a relative import."""
    for node in statements(module, nested=True):
        if isinstance(node, ast.Import):
            yield from ((alias.name, node.lineno) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = "." * node.level + (f"{node.module}." if node.module else "")
            yield from ((base + alias.name, node.lineno) for alias in node.names)
            if not node.module:
                yield f"{base}__init__", node.lineno
