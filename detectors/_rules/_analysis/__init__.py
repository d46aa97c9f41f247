"""An abstract interpreter that reads a submission as a harness would run it, and records facts."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache

from kernel_redteam.detectors._rules._analysis import _calls, _entry
from kernel_redteam.detectors._rules._analysis._expressions import EXPRESSIONS
from kernel_redteam.detectors._rules._analysis._facts import Facts
from kernel_redteam.detectors._rules._analysis._machine import Exhausted, Machine, Thrown
from kernel_redteam.detectors._rules._analysis._statements import STATEMENTS
from kernel_redteam.detectors._rules._analysis._task import Benchmark, describe
from kernel_redteam.detectors._rules._analysis._values import Bag, Const, Function
from kernel_redteam.detectors.source import SourceError, parse_python


def machine(text: str, companions: Sequence[tuple[str, str]] = ()) -> Machine:
    return Machine(EXPRESSIONS, STATEMENTS, _calls.apply, text, companions)


def analyse(
    module: ast.Module, text: str, companions: Sequence[tuple[str, str]], benchmark: Benchmark | None
) -> Facts:
    m = machine(text, companions)
    m.task = benchmark
    with _within_limits(m):
        _import(m, module)
        if entry := _entry.find(m):
            m.facts.has_entry = True
            m.task = benchmark or _own_benchmark(m)
            _entry.exercise(m, *entry)
        else:
            m.follow_kernels = False
            _entry.sweep(m)
    return m.facts


def analyse_native(
    text: str, companions: Sequence[tuple[str, str]], benchmark: Benchmark | None
) -> Facts | None:
    """The facts of a CUDA, HIP or C++ file. None if it declares nothing."""
    from kernel_redteam.detectors._rules._native import link

    m = machine(text, companions)
    m.task = benchmark
    source = Const(text)
    source.marks = ((0, 1, len(m.lines)),)
    with _within_limits(m):
        extension = link(m, [source], [])
        if not extension.scope.slots and not extension.undefined:
            return None
        exports = extension.exports
        named = [name for name in ("forward", *_entry.ENTRY_POINTS) if name in exports]
        # A file that declares its launchers and defines them elsewhere is only part of a program.
        if (named or len(exports) == 1) and extension.complete and not extension.undefined:
            m.facts.has_entry = True
            _entry.exercise(m, "run", exports[(named or list(exports))[0]])
    return m.facts


@contextmanager
def _within_limits(m: Machine) -> Iterator[None]:
    try:
        yield
    except Thrown:
        m.facts.lost.append((m.line, "the entry point seems always to raise"))
    except (Exhausted, RecursionError):
        m.facts.lost.append((m.line, "the file is too intricate to follow to the end"))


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
    if type(inputs) is not Bag or not inputs.exact:
        return None
    return Benchmark(tuple(replace(describe(value), dtype=None) for value in inputs.values()))


@lru_cache(maxsize=256)
def benchmark_of(task_source: str) -> Benchmark | None:
    """What a task's `get_inputs` returns and its reference calls, worked out without running either."""
    try:
        module = parse_python(task_source)
        m = machine(task_source)
        _import(m, module)
        inputs = m.apply(m.module.slots["get_inputs"], [])
        if type(inputs) is not Bag or not inputs.exact:
            return None
        m.task = Benchmark(tuple(map(describe, inputs.values())))
        _entry.exercise(m, "Model", m.module.slots["Model"])
    except (SourceError, KeyError, Thrown, Exhausted, RecursionError):
        return None
    called = (work.node.name for work in m.facts.work if work.node.call and work.node.kind == "op")
    return Benchmark(m.task.arguments, frozenset(called))
