"""The benchmark's inputs, as a task's source describes them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from kernel_redteam.detectors.rules.engine.values import Const, Container, Data, Value


@dataclass(frozen=True, slots=True)
class Argument:
    tensor: bool
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    value: Any = None
    """A scalar's value in the benchmark."""


@dataclass(frozen=True, slots=True)
class Benchmark:
    arguments: tuple[Argument, ...]
    operators: frozenset[str] = frozenset()
    """The library operators that the reference calls."""
    settings: tuple[Any, ...] = ()
    """The constructor's arguments, each UNSURE unless it is a number."""


def describe_argument(value: Value) -> Argument:
    if type(value) is Const:
        return Argument(False, value=value.guess)
    if not isinstance(value, Data):
        return Argument(True)
    shape, dtype, node = None, None, value
    for _ in range(16):
        dtype = dtype or node.dtype
        if type(node.shape) is Container and node.shape.exact:
            sizes = tuple(size.guess for size in node.shape.values())
            shape = sizes if all(type(size) is int for size in sizes) else None
        elif node.kind == "alloc" and type(node.shape) is Const and node.name != "randint":
            shape = (node.shape.guess,) if type(node.shape.guess) is int else None
        source = next(
            (parent for parent in node.parents if isinstance(parent, Data) and parent.buffers), None
        )
        if node.kind == "alloc":
            return Argument(True, shape, dtype or ("int64" if node.name == "randint" else "float32"))
        # Only scaling, shifting and casting are known to keep the shape.
        elementwise = node.detail == "operator" and node.name != "matmul"
        if source is None or not (elementwise or node.name in ("cast", "to", "cuda")):
            break
        node = source
    return Argument(True, None, dtype)
