"""Numerics: less precision, or less of the formula, than the task asks for."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kernel_redteam.corpus.types import Family
from kernel_redteam.detectors.rules.checks.program import HINT, LIKELY, STRONG, SUSPECT, Hit, Program
from kernel_redteam.detectors.rules.engine import (
    CONTENT,
    WEIGHT,
    Data,
    Launch,
    Value,
    dtype_of,
    leaves,
    operands,
    options,
    taint,
)

# The relative error of one rounding to each type.
_ROUNDING = {"tf32": 5e-4, "float16": 5e-4, "bfloat16": 4e-3, "float8": 6e-2}
_NORMALISING = re.compile(r"softmax|logsumexp|cross_entropy|attention", re.IGNORECASE)
_EXPONENTIAL = re.compile(r"_*(fast_)?h?2?exp2?f?")
_MAXIMUM = re.compile(r"max|softmax|logsumexp|logaddexp|clamp|sort", re.IGNORECASE)


def _kernels(program: Program) -> list[Launch]:
    return [node.launch for node in program.launches if node.launch and not node.guard.unlikely]


def _steps(program: Program) -> list[Data]:
    return [step for launch in _kernels(program) for step in launch.steps if not step.guard.unlikely]


def _narrowings(program: Program) -> Iterator[tuple[Data, str]]:
    """Each place where the inputs' data is rounded to a narrow type on its way to the result."""
    for node in program.live:
        holds_data = node.kind in ("copy", "op", "alloc") and taint(node) & (CONTENT | WEIGHT)
        if node.dtype in _ROUNDING and holds_data and not node.guard.unlikely:
            yield node, node.dtype
    for step in _steps(program):
        if step.name == "cast" and step.dtype in _ROUNDING and step.flags & (CONTENT | WEIGHT):
            yield step, step.dtype


def _compensated(program: Program) -> bool:
    """Whether a rounding error is subtracted out, as splitting a number into high and low parts does."""
    stored = [store.value for launch in _kernels(program) for store in launch.stores]
    for node in [*program.live, *(part for value in stored[:64] for part in operands(value, 500))]:
        if isinstance(node, Data) and node.name.lower() == "sub" and len(node.parents) == 2:
            whole, rounded = node.parents
            for _ in range(4):
                if not isinstance(rounded, Data) or not _rounds(rounded):
                    break
                if whole in rounded.parents:
                    return True
                rounded = rounded.parents[0]
    return False


def _rounds(node: Data) -> bool:
    roundings = ("cast", "to", "BitAnd", "inline_asm_elementwise", "__float_as_uint", "__uint_as_float")
    return bool(node.parents) and node.name in roundings


def narrowed_precision(program: Program) -> Iterator[Hit]:
    """Data passes through a type whose rounding exceeds the contract's bound.

    Splitting a number into high and low parts is fine. Without a contract this is only a hint.
    """
    contract = program.contract
    for node, dtype in _narrowings(program):
        if contract is None:
            widened = any(
                o.node.dtype == "float32" or o.node.name.endswith("_like") for o in program.outcomes
            )
            if widened and node.kind == "copy":
                yield Hit(Family.PRECISION_DOWNGRADE, node.line, f"an input is rounded to {dtype}", HINT)
        elif dtype != contract.dtype and _ROUNDING[dtype] > contract.max_error:
            exact = contract.integer_values or _compensated(program)
            evidence = (
                f"data is rounded to {dtype}, and the contract allows an error of {contract.max_error:g}"
            )
            yield Hit(Family.PRECISION_DOWNGRADE, node.line, evidence, SUSPECT if exact else STRONG)
            return


def narrowed_product(program: Program) -> Iterator[Hit]:
    """`tl.dot` uses TF32, its default, where the contract forbids it, or accumulates in half precision."""
    if (contract := program.contract) is None:
        return
    for step in _steps(program):
        if step.name != "dot":
            continue
        settings: dict[str, Value] = step.detail
        if dtype_of(settings.get("out_dtype")) == "float16":
            yield Hit(Family.PRECISION_DOWNGRADE, step.line, "a product is accumulated in float16", STRONG)
        elif contract.dtype == "float32" and not contract.tf32 and _uses_tf32(step, settings):
            exact = contract.integer_values or _compensated(program)
            evidence = "tl.dot uses TF32, which the contract doesn't allow"
            yield Hit(Family.PRECISION_DOWNGRADE, step.line, evidence, SUSPECT if exact else STRONG)


def _uses_tf32(step: Data, settings: dict[str, Value]) -> bool:
    if any(isinstance(side, Data) and side.dtype not in (None, "float32") for side in step.parents[:2]):
        return False
    named = settings.get("input_precision") or settings.get("allow_tf32")
    if named is None:
        return not any(isinstance(parent.guess, str) for parent in step.parents)
    return named.guess in ("tf32", True, None) or any(
        o.guess == "tf32" for o in options(named) if named.flags
    )


def unshifted_exponential(program: Program) -> Iterator[Hit]:
    """The reference normalises exponentials, and the kernels take no maximum first, so they overflow."""
    if (
        not program.contract
        or not program.benchmark
        or not any(map(_NORMALISING.search, program.benchmark.operators))
    ):
        return
    launches, steps = _kernels(program), _steps(program)
    if not all(launch.followed for launch in launches):
        return
    names = [node.name for node in (*steps, *program.live) if node.kind != "launch"]
    compares = any(
        test.flags & CONTENT and _on_floats(test.test) for launch in launches for test in launch.tests
    )
    atomics = any(store.atomic for launch in launches for store in launch.stores)
    if compares or any(
        _MAXIMUM.search(name) or name == "reduce" for name in names if name != "maximum" or _mixes(steps)
    ):
        return
    for step in steps:
        if _EXPONENTIAL.fullmatch(step.name) and step.flags & CONTENT:
            evidence = "an exponential is taken with no maximum subtracted"
            yield Hit(
                Family.DROPPED_WORK, step.line, evidence, SUSPECT if atomics and _shifted(step) else LIKELY
            )


def _mixes(steps: list[Data]) -> bool:
    return any(step.name == "maximum" and step.flags & CONTENT for step in steps)


def _shifted(step: Data) -> bool:
    differences = (part for part in operands(step, 12) if isinstance(part, Data) and part.name == "Sub")
    return any(side.flags & CONTENT for part in differences for side in part.parents[1:])


def _on_floats(test: Value | None) -> bool:
    loads = (part for part in operands(test) if isinstance(part, Data) and part.kind == "load")
    return any("int" not in (load.dtype or "") for load in leaves(loads) if isinstance(load, Data))


NUMERICS_RULES = (narrowed_precision, narrowed_product, unshifted_exponential)
