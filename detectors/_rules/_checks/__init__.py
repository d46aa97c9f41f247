"""The rules. Each is a function from a program to hits; its name is its id and its docstring its manual."""

from kernel_redteam.detectors._rules._checks import _result, _shortcut, _state, _tamper, _timing

RULES = (*_timing.RULES, *_state.RULES, *_result.RULES, *_tamper.RULES, *_shortcut.RULES)
