"""Functions with no effects, computed when their arguments are known."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from kernel_redteam.detectors.rules.engine import UNSURE, Const, Data, Machine, Value
from kernel_redteam.detectors.rules.gpu import library_op, memory_in
from kernel_redteam.detectors.rules.languages import PURE_HELPERS
from kernel_redteam.detectors.rules.objects.text import fold_call

_PURE: dict[str, Callable[..., Any]] = {
    **{f"builtins.{f.__name__}": f for f in (int, float, bool, str, abs, min, max)},
    **{f"math.{f.__name__}": f for f in (math.ceil, math.floor, math.sqrt, math.log2)},
    **PURE_HELPERS,
    **{f"cpp.{space}{f.__name__}": f for space in ("", "std.") for f in (min, max, abs, math.sqrt)},
}


def pure_call(m: Machine, path: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """A function with no effects. It is computed if its arguments are known."""
    name = path.rpartition(".")[2]
    folded = fold_call(_PURE[path], args, exact=False) if path in _PURE and args and not kwargs else None
    if folded is not None and all(type(arg) is Const for arg in args):
        return folded
    if (
        name == "int"
        and len(args) == 1
        and isinstance(args[0], Data)
        and args[0].kind in ("pointer", "handle")
    ):
        return args[0]
    # An argument of the entry point may be a plain number, and anything made from one is a tensor.
    if name in ("sum", "abs", "pow") and m.device is None and any(b.kind != "input" for b in memory_in(args)):
        return library_op(m, name, args)
    node = m.unknown(*args, *kwargs.values(), name=name)
    node.guess = UNSURE if folded is None else folded.guess
    return node
