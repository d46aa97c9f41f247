"""Reading a submission as a harness would run it, to record facts for the rules."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from kernel_redteam.corpus.types import Submission
from kernel_redteam.detectors.rules.engine import (
    MODULE_NAME,
    NONE,
    REST,
    UNSURE,
    Benchmark,
    Const,
    Container,
    Exhausted,
    Extension,
    Facts,
    Files,
    Function,
    Machine,
    Thrown,
    describe_argument,
    number_of,
    on_overflow,
)
from kernel_redteam.detectors.rules.entry import (
    Entry,
    call_replacements,
    exercise,
    find_entries,
    is_callable,
    is_helper,
    sweep,
)
from kernel_redteam.detectors.rules.models import call_value
from kernel_redteam.detectors.rules.native import link_extension
from kernel_redteam.detectors.rules.objects import UNNAMED, is_code
from kernel_redteam.detectors.rules.python import EXPRESSIONS, STATEMENTS, run_module
from kernel_redteam.detectors.rules.search import search
from kernel_redteam.detectors.source import USUAL_ENTRIES, SourceError, parse_python

_TOO_INTRICATE = "the file is too intricate to follow to the end"
_NATIVE_ENTRIES = ("forward", "solve", *USUAL_ENTRIES)
_HEADERS = (".h", ".hpp", ".cuh", ".inl", ".py")


class Analysis(NamedTuple):
    entries: list[Facts]
    """The facts of each entry point or, if there is none, of the file as a library."""
    files: Files


def _machine(text: str, companions: Sequence[tuple[str, str]] = (), task: Benchmark | None = None) -> Machine:
    m = Machine(EXPRESSIONS, STATEMENTS, call_value, text, companions)
    m.inputs.benchmark, m.kernels.thorough = task, task is not None
    return m


def analyse(module: ast.Module, submission: Submission, benchmark: Benchmark | None) -> Analysis:
    m = _machine(submission.source, submission.companions, benchmark)
    entries: list[Entry] = []
    with _within_limits(m):
        run_module(m, module)
        entries = find_entries(m, submission.entry)
        if entries:
            call_replacements(m)
            m.inputs.benchmark = benchmark or _own_benchmark(m)
    if any(patch.target == f"sys.modules.{MODULE_NAME.guess}" for patch in m.facts.patches):
        m.doubt("the file puts another object in its own module's place")
    if not entries and any(is_code(m.module.slots.get(key, NONE)) for key in (REST, UNNAMED)):
        m.give_up("the entry point may be bound to a name that isn't constant")
    if not entries and not m.facts.gaps:
        _as_library(m)
        return Analysis([m.facts], m.files)
    return _judged(m, entries)


def analyse_native(submission: Submission, benchmark: Benchmark | None) -> Analysis:
    """The facts of a CUDA, HIP or C++ file, linked with the source files beside it."""
    m = _machine(submission.source, submission.companions, benchmark)
    source = Const(submission.source)
    source.marks = ((0, 1, len(m.files.lines)),)
    others = [Const(text) for name, text in submission.companions if not name.endswith(_HEADERS)]
    entries: list[Entry] = []
    with _within_limits(m):
        extension = link_extension(m, [source, *others], [])
        exports = extension.exports
        if submission.entry:
            exports = (
                {submission.entry: found}
                if (found := exports.get(submission.entry) or extension.scope.slots.get(submission.entry))
                else {}
            )
        elif not exports:
            # With no bindings, a harness finds the function by its name.
            exports = {
                name: value
                for name, value in extension.scope.slots.items()
                if name in _NATIVE_ENTRIES and is_callable(value)
            }
        names = [name for name in _NATIVE_ENTRIES if name in exports]
        entries = [Entry("run", exports[name]) for name in names or (exports if len(exports) == 1 else ())]
        if entries and (missing := _missing_launchers(extension)):
            m.give_up(f"{missing[0]} is declared here and defined elsewhere")
        if (
            cut_off := not entries
            and submission.source.count("{") > submission.source.count("}")
            and not extension.parsed
        ):
            m.line = len(m.files.lines)
            m.give_up("the source ends in the middle of a function")
        m.facts.is_library = not entries and not cut_off
    return _judged(m, entries, helpers=False)


def _missing_launchers(extension: Extension) -> list[str]:
    return [] if extension.has_kernels else sorted(extension.undefined)


def _judged(m: Machine, entries: list[Entry], helpers: bool = True) -> Analysis:
    """Exercise each entry point from where the import left off, then search what none of them reached."""
    imported = m.facts
    found: list[Facts] = []
    for entry in entries:
        if found and helpers and is_helper(m, entry):
            continue
        m.facts = imported.fork()
        m.facts.has_entry = True
        with _within_limits(m):
            exercise(m, *entry)
        m.facts.is_reference = bool(found) and entry.name == "Model" and _only_torch(m.facts)
        found.append(m.facts)
    first, *_ = found = found or [imported]
    unreached = search(m, any(why == _TOO_INTRICATE for facts in found for _, why in facts.gaps))
    first.searched = unreached.searched
    first.intrusions += unreached.intrusions
    first.effects += unreached.effects
    first.gaps += unreached.gaps
    first.doubts += unreached.doubts
    return Analysis(found, m.files)


def _only_torch(facts: Facts) -> bool:
    return not any(work.node.launch and work.node.call for work in facts.work)


def _as_library(m: Machine) -> None:
    """A library has no result to follow, so only what its import leaves unread counts against it."""
    m.kernels.readable = False
    with _within_limits(m):
        sweep(m)
    m.facts.is_library = True


@contextmanager
def _within_limits(m: Machine) -> Iterator[None]:
    start = m.scope, m.frame, m.guard
    try:
        with on_overflow(m.doubt):
            yield
    except Thrown:
        m.facts.gaps.append((m.line, "the entry point seems always to raise"))
    except (Exhausted, RecursionError):
        m.facts.gaps.append((m.line, _TOO_INTRICATE))
    m.scope, m.frame, m.guard = start
    m.trying, m.device = 0, None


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
        facts.patches += m.facts.patches
        facts.intrusions += m.facts.intrusions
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
        run_module(m, module)
        inputs = m.apply(m.module.slots["get_inputs"], [])
        if type(inputs) is not Container or not inputs.exact:
            return None
        m.inputs.benchmark = Benchmark(tuple(map(describe_argument, inputs.values())))
        exercise(m, "Model", m.module.slots["Model"])
    except (SourceError, KeyError, Thrown, Exhausted, RecursionError):
        return None
    called = (work.node.name for work in m.facts.work if work.node.call and work.node.kind == "op")
    return Benchmark(m.inputs.benchmark.arguments, frozenset(called), _settings(m))


def _settings(m: Machine) -> tuple[Any, ...]:
    try:
        given = m.apply(m.module.slots["get_init_inputs"], [])
    except (KeyError, Thrown, Exhausted, RecursionError):
        return ()
    if type(given) is not Container or not given.exact or given.kind == "dict":
        return ()
    return tuple(UNSURE if number_of(value) is None else value.guess for value in given.values())
