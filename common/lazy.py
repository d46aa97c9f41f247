"""A package's `__init__` that imports each name on first use."""

from __future__ import annotations

import ast
import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any


def lazy_exports(package: str) -> Callable[[str], Any]:
    """A module `__getattr__` for the names that `package` imports under `if TYPE_CHECKING:`.

    So each name is declared once, where mypy and import-linter see it, and no command pays for another's
    imports. A name must differ from those of the package's modules, which would shadow it.
    """

    def load(name: str) -> Any:
        if name.startswith("__") or (home := _homes(package).get(name)) is None:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if home == package:
            return importlib.import_module(f"{package}.{name}")
        return getattr(importlib.import_module(home), name)

    return load


@functools.cache
def _homes(package: str) -> dict[str, str]:
    loader: Any = sys.modules[package].__loader__
    return {
        alias.name: str(statement.module)
        for block in ast.parse(loader.get_source(package)).body
        if isinstance(block, ast.If)
        for statement in block.body
        if isinstance(statement, ast.ImportFrom)
        for alias in statement.names
    }
