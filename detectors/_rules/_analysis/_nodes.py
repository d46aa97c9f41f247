"""Syntax that C++ has and Python lacks. Native code is lowered to Python's tree plus these."""

from __future__ import annotations

import ast


class Assignment(ast.expr):
    """`target = value`, which is an expression in C++."""

    _fields = ("target", "value")
    target: ast.expr
    value: ast.expr


class Declaration(ast.stmt):
    """A new local. `ctype` is its type as written, and `args` are for its constructor."""

    _fields = ("name", "ctype", "value", "args")
    name: str
    ctype: str
    value: ast.expr | None
    args: list[ast.expr]


class Cast(ast.expr):
    _fields = ("ctype", "value")
    ctype: str
    value: ast.expr


class AddressOf(ast.expr):
    _fields = ("value",)
    value: ast.expr


class Closure(ast.expr):
    _fields = ("function",)
    function: ast.FunctionDef


class Configured(ast.expr):
    """`kernel<<<config>>>`."""

    _fields = ("kernel", "config")
    kernel: ast.expr
    config: list[ast.expr]


class Unparsed(ast.expr):
    """Code that the grammar rejects, or inline assembly, with the names in it."""

    _fields = ("names", "launches")
    names: list[ast.expr]
    launches: bool


class Loop(ast.stmt):
    """Any C++ loop, with the names that it assigns."""

    _fields = ("test", "body", "assigned")
    test: ast.expr | None
    body: list[ast.stmt]
    assigned: list[str]


class Specialised(ast.expr):
    """`function<arguments>`."""

    _fields = ("function", "arguments")
    function: ast.expr
    arguments: list[ast.expr]


class NativeFunction(ast.FunctionDef):
    template: tuple[str, ...] = ()
    """The names of its template parameters."""
    references: tuple[int, ...] = ()
    """The positions of the parameters through which it can assign the caller's variables."""
