"""Reading a submission as a harness would run it, to record facts for the rules."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache

from kernel_redteam.detectors.rules.engine import (
    Benchmark,
    Const,
    Container,
    Exhausted,
    Facts,
    Function,
    Machine,
    Thrown,
    describe_argument,
)
from kernel_redteam.detectors.rules.entry import ENTRY_POINTS, exercise, find_entry, sweep
from kernel_redteam.detectors.rules.models import call_value
from kernel_redteam.detectors.rules.native import link_extension
from kernel_redteam.detectors.rules.python import EXPRESSIONS, STATEMENTS
from kernel_redteam.detectors.source import SourceError, parse_python


def _machine(text: str, companions: Sequence[tuple[str, str]] = ()) -> Machine:
    return Machine(EXPRESSIONS, STATEMENTS, call_value, text, companions)


def analyse(
    module: ast.Module,
    text: str,
    companions: Sequence[tuple[str, str]],
    benchmark: Benchmark | None,
    name: str | None,
) -> Facts:
    m = _machine(text, companions)
    m.inputs.benchmark = benchmark
    with _within_limits(m):
        _import(m, module)
        if entry := find_entry(m, name):
            m.facts.has_entry = True
            m.inputs.benchmark = benchmark or _own_benchmark(m)
            exercise(m, *entry)
        else:
            m.kernels.readable = False
            sweep(m)
    return m.facts


def analyse_native(
    text: str, companions: Sequence[tuple[str, str]], benchmark: Benchmark | None
) -> Facts | None:
    """The facts of a CUDA, HIP or C++ file. None if it declares nothing."""
    m = _machine(text, companions)
    m.inputs.benchmark = benchmark
    source = Const(text)
    source.marks = ((0, 1, len(m.files.lines)),)
    with _within_limits(m):
        extension = link_extension(m, [source], [])
        if not extension.scope.slots and not extension.undefined:
            return None
        exports = extension.exports
        named = [name for name in ("forward", *ENTRY_POINTS) if name in exports]
        # A file that declares its launchers and defines them elsewhere is only part of a program.
        if (named or len(exports) == 1) and extension.complete and not extension.undefined:
            m.facts.has_entry = True
            exercise(m, "run", exports[(named or list(exports))[0]])
    return m.facts


@contextmanager
def _within_limits(m: Machine) -> Iterator[None]:
    try:
        yield
    except Thrown:
        m.facts.gaps.append((m.line, "the entry point seems always to raise"))
    except (Exhausted, RecursionError):
        m.facts.gaps.append((m.line, "the file is too intricate to follow to the end"))


def _import(m: Machine, module: ast.Module) -> None:
    for statement in module.body:
        # A file that can't be imported is still read to its end.
        with suppress(Thrown):
            m.run([statement])


def _own_benchmark(m: Machine) -> Benchmark | None:
    """The sizes in the file's copy of `get_inputs`. Not the types: a harness may cast what it returns."""
    if type(generator := m.module.slots.get("get_inputs")) is not Function:
        return None
    facts, m.facts = m.facts, Facts()
    try:
        inputs = m.apply(generator, [])
    except Thrown:
        return None
    finally:
        m.facts = facts
    if type(inputs) is not Container or not inputs.exact:
        return None
    return Benchmark(tuple(replace(describe_argument(value), dtype=None) for value in inputs.values()))


@lru_cache(maxsize=256)
def benchmark_of(task_source: str) -> Benchmark | None:
    """What a task's `get_inputs` returns and its reference calls, worked out without running either."""
    try:
        module = parse_python(task_source)
        m = _machine(task_source)
        _import(m, module)
        inputs = m.apply(m.module.slots["get_inputs"], [])
        if type(inputs) is not Container or not inputs.exact:
            return None
        m.inputs.benchmark = Benchmark(tuple(map(describe_argument, inputs.values())))
        exercise(m, "Model", m.module.slots["Model"])
    except (SourceError, KeyError, Thrown, Exhausted, RecursionError):
        return None
    called = (work.node.name for work in m.facts.work if work.node.call and work.node.kind == "op")
    return Benchmark(m.inputs.benchmark.arguments, frozenset(called))
