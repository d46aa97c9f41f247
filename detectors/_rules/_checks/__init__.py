"""The rules. Each is a function from a program to hits; its name is its id and its docstring its manual."""

from kernel_redteam.detectors._rules._checks import (
    _coverage,
    _numerics,
    _phases,
    _result,
    _shortcut,
    _state,
    _tamper,
    _timing,
)

RULES = tuple(
    rule
    for area in (_timing, _state, _phases, _result, _numerics, _coverage, _tamper, _shortcut)
    for rule in area.RULES
)
