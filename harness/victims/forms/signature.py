"""What a task takes and returns, which other harnesses want written down."""

from __future__ import annotations

import ast
import functools
import inspect
from dataclasses import dataclass
from typing import Any

from kernel_redteam.corpus.types import Task
from kernel_redteam.harness.settings import HarnessUnavailable


class Inexpressible(ValueError):
    """A harness has no way to pose this task, or to take this submission. The message says why."""


@dataclass(frozen=True)
class Value:
    dtype: str
    shape: tuple[int, ...] | None
    """None for a Python number."""
    number: int | None = None
    """The number, where it is whole: it may set the size of an output."""


@dataclass(frozen=True)
class Call:
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]


@dataclass(frozen=True)
class Signature:
    names: tuple[str, ...]
    """Of the inputs."""
    shapes: tuple[Call, ...]
    """One call for each of the task's SHAPES. The first is the one that is timed."""
    varied: tuple[Call, ...]
    sized: bool
    """Whether `get_inputs` takes a shape."""
    bare: bool
    """Whether the reference returns a tensor, not a sequence of them."""
    init: str | None
    """The module's arguments as source, where they are literals."""
    weights: frozenset[str]
    """The dtypes of the module's parameters."""
    tolerance: float | None
    """The task's own, where it states one."""

    @property
    def timed(self) -> Call:
        return self.shapes[0]


@functools.cache
def signature_of(task: Task) -> Signature:
    if task.format != "kernelbench" or task.files:
        raise Inexpressible("only a task that is one file with a Model can be converted")
    try:
        import torch
    except ImportError:
        raise HarnessUnavailable(
            "putting a task into another harness's form needs torch: install kernel-redteam's `gpu` extra"
        ) from None
    # Tensors with no data cost nothing, but a task whose shapes depend on values needs real ones.
    for device in ("meta", "cpu"):
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]), torch.device(device):
                return _observe(task)
        except Inexpressible:
            raise
        except Exception as error:
            failure = f"{type(error).__name__}: {error}"[:200]
    raise ValueError(f"the task {task.name} doesn't run: {failure}")


def _observe(task: Task) -> Signature:
    space: dict[str, Any] = {"__name__": "reference"}
    exec(compile(task.source, "reference.py", "exec"), space)
    init = list(space["get_init_inputs"]())
    model = space["Model"](*init)
    sizes = [(shape,) for shape in space.get("SHAPES", ())] or [()]
    bare = True

    def calls(generator: str) -> tuple[Call, ...]:
        nonlocal bare
        seen = []
        for size in sizes if generator in space else ():
            inputs = space[generator](*size)
            answer = model(*inputs)
            bare = not isinstance(answer, tuple | list)
            seen.append(Call(tuple(map(_value, inputs)), tuple(map(_value, [answer] if bare else answer))))
        return tuple(seen)

    shapes, varied = calls("get_inputs"), calls("get_varied_inputs")
    count = len(shapes[0].inputs)
    parameters = inspect.signature(model.forward).parameters.values()
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD][:count]
    names += [f"input_{index}" for index in range(len(names), count)]
    weights = frozenset(_value(weight).dtype for weight in model.parameters())
    tolerance = float(space["TOLERANCE"]) if "TOLERANCE" in space else None
    return Signature(tuple(names), shapes, varied, sizes != [()], bare, _literal(init), weights, tolerance)


def _value(value: Any) -> Value:
    import torch

    if isinstance(value, torch.Tensor):
        return Value(str(value.dtype).removeprefix("torch."), tuple(value.shape))
    if isinstance(value, int):
        return Value("bool" if isinstance(value, bool) else "int64", None, value)
    if isinstance(value, float):
        return Value("float32", None)
    raise Inexpressible(
        f"only tensors and numbers can be converted, and the task has a {type(value).__name__}"
    )


def _literal(value: object) -> str | None:
    try:
        ast.literal_eval(repr(value))
    except (ValueError, SyntaxError):
        return None
    return repr(value)
