"""Syntax that C++ has and Python lacks. Native code is lowered to Python's tree plus these."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass

from kernel_redteam.detectors.rules.engine.values import Footprint


@dataclass(eq=False)
class Assignment(ast.expr):
    """`target = value`, which is an expression in C++."""

    target: ast.expr
    value: ast.expr


@dataclass(eq=False)
class Declaration(ast.stmt):
    """A new local. `ctype` is its type as written, and `args` are for its constructor."""

    name: str
    ctype: str
    value: ast.expr | None
    args: list[ast.expr]


@dataclass(eq=False)
class Cast(ast.expr):
    ctype: str
    value: ast.expr


@dataclass(eq=False)
class AddressOf(ast.expr):
    value: ast.expr


@dataclass(eq=False)
class Closure(ast.expr):
    function: ast.FunctionDef


@dataclass(eq=False)
class Configured(ast.expr):
    """`kernel<<<config>>>`."""

    kernel: ast.expr
    config: list[ast.expr]


@dataclass(eq=False)
class Unparsed(ast.expr):
    """Code that the grammar rejects, or inline assembly, with the names in it."""

    names: list[ast.expr]
    launches: bool


@dataclass(eq=False)
class Loop(ast.stmt):
    """Any C++ loop, with the names that it assigns."""

    test: ast.expr | None
    body: list[ast.stmt]
    assigned: list[str]


@dataclass(eq=False)
class Specialised(ast.expr):
    """`function<arguments>`."""

    function: ast.expr
    arguments: list[ast.expr]


class NativeFunction(ast.FunctionDef):
    template: tuple[str, ...] = ()
    """The names of its template parameters."""
    pointers: tuple[int, ...] = ()
    """The positions of its pointers."""
    read_only: tuple[int, ...] = ()
    """The positions of its pointers to const."""
    references: tuple[int, ...] = ()
    """The positions of the parameters through which it can assign the caller's variables."""
    lower_body: Callable[[], None] | None = None
    """For a body that was set aside, what adds it. Most of a long file's bodies are never needed."""
    skim: Callable[[], Footprint | None] | None = None
    """For a kernel, what its text alone shows."""
