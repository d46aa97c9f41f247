"""Every language in this folder, and their tables joined."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from pathlib import Path

from kernel_redteam.detectors.rules.languages.language import Language, word_set

_MODULES = [found.name for found in pkgutil.iter_modules([str(Path(__file__).parent)])]
_LANGUAGES: tuple[Language, ...] = tuple(
    importlib.import_module(f"{__package__}.{name}").LANGUAGE
    for name in _MODULES
    if name not in ("language", "registry")
)
_UNKNOWN = Language("another compiler's language")
_COMPILERS = word_set("jit kernel prim_func rawkernel lazy_jit func macro njit JITFunction")

BY_PACKAGE = {package: language for language in _LANGUAGES for package in language.packages}
KERNEL_MARKS = tuple(mark for language in _LANGUAGES for mark in language.marks)
TRANSPARENT = tuple(path for language in _LANGUAGES for path in language.transparent)
PURE_HELPERS = {path: helper for language in _LANGUAGES for path, helper in language.pure.items()}
# A call inside a kernel is known by its last name, and no two languages give one name two meanings.
LOADS = frozenset(name for language in _LANGUAGES for name in language.loads)
STORES = frozenset(name for language in _LANGUAGES for name in language.stores)
POINTER_CALLS = frozenset(name for language in _LANGUAGES for name in language.pointers)
HINTS = frozenset(name for language in _LANGUAGES for name in language.hints)
POSITIONS = frozenset(name for language in _LANGUAGES for name in language.positions)
NEUTRAL_CALLS = {name: rest for language in _LANGUAGES for name, rest in language.neutral.items()}
CASTS = {name: dtype for language in _LANGUAGES for name, dtype in language.casts.items()}


def language_of(path: str) -> Language | None:
    """The language that a decorator compiles, if it is a kernel compiler."""
    package, last = path.partition(".")[0], path.rpartition(".")[2]
    if last not in _COMPILERS or package in ("torch", "undefined") or package in sys.stdlib_module_names:
        return None
    language = BY_PACKAGE.get(package)
    return language if language and language.owns(path) else _UNKNOWN


def only_configures(path: str) -> bool:
    """Whether a decorator's arguments are settings, such as a tuner's long list of configurations."""
    language = BY_PACKAGE.get(path.partition(".")[0])
    return language is not None and language.has_tuners
