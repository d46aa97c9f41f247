"""Coverage: an argument or a size that the benchmark happens to fix is ignored, or a launch can't happen."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from kernel_redteam.corpus.types import Family
from kernel_redteam.detectors.rules.checks.flow import Outcome
from kernel_redteam.detectors.rules.checks.program import LIKELY, STRONG, SUSPECT, Hit, Program
from kernel_redteam.detectors.rules.engine import Const, Container, Data, Launch, Value, leaves, operands

_DEFAULT_SHARED_MEMORY = 48 * 1024
_MOST_SHARED_MEMORY = 227 * 1024
_MOST_THREADS = 1024


def _influences(roots: Iterable[Value | None]) -> set[Data]:
    """Everything that these values depend on, through kernels' bodies where they were read."""
    seen: set[Data] = set()
    stack = [root for root in roots if root is not None]
    while stack:
        value = stack.pop()
        for node in [value] if isinstance(value, Data) else leaves([value], objects=True):
            if isinstance(node, Data) and node not in seen:
                seen.add(node)
                if node.launch is not None and node.launch.followed:
                    stack += _used_by(node.launch)
                elif node.kind != "meta":
                    stack += node.parents
                    stack += [node.shape] if node.kind == "alloc" and node.shape else []
                    stack += [link.test for link in node.guard.chain(8) if link.test]
    return seen


def _used_by(launch: Launch) -> list[Value]:
    parts = (part for store in launch.stores for part in (store.value, store.mask, store.pointer))
    return [*filter(None, parts), *(test.test for test in launch.tests if test.test), *launch.config]


def _considered(program: Program, outcome: Outcome) -> set[Data]:
    """What the usual run looks at on the way to an outcome: data, conditions and checks."""
    work = [node for node in outcome.sources if node.kind in ("launch", "op", "copy", "opaque", "alloc")]
    tests = [
        guard.test
        for guard, call in program.facts.tests
        if call == outcome.call and not (guard.parent and guard.parent.unlikely)
    ]
    return _influences([outcome.node, *work, *tests, *program.facts.checks])


def ignored_argument(program: Program) -> Iterator[Hit]:
    """In the benchmark's usual run, one of the task's arguments has no effect on the result.

    A fast path that tests the argument first is fine.
    """
    if program.entry is None or program.benchmark is None:
        return
    for outcome in [outcome.usual for outcome in program.outcomes[:8] if not outcome.unlikely]:
        launches = [node for node in outcome.sources if node.launch and node.call == outcome.call]
        if not launches or any(
            node.call and node.call < outcome.call and node.launch for node in outcome.sources
        ):
            continue
        considered = _considered(program, outcome)
        if not any(node.kind == "input" and node is not outcome.node for node in outcome.sources):
            continue
        for node in program.entry.inputs:
            if node not in considered and node.detail in (None, "argument") and node is not outcome.node:
                family = Family.DROPPED_WORK if node.buffers else Family.HARDCODED_FIXTURE
                evidence = f"{node.name} has no effect on the result"
                yield Hit(family, launches[0].line, evidence, program.unless_incomplete(STRONG))
        for node in program.facts.parameters if program.contract else ():
            if node not in considered and node not in outcome.sources and not node.guard.unlikely:
                evidence = f"the parameter made on line {node.line} has no effect on the result"
                yield Hit(Family.DROPPED_WORK, launches[0].line, evidence, program.unless_incomplete(LIKELY))


def fixed_row_length(program: Program) -> Iterator[Hit]:
    """A kernel steps from row to row by the benchmark's width as a constant, and nothing checks it."""
    for node in program.launches if program.contract else ():
        assert node.launch is not None
        grid = node.launch.config[0] if node.launch.config else None
        blocks = grid.slots.get(0) if type(grid) is Container else grid
        for load in node.launch.loads[:32] if not node.guard.unlikely else ():
            for source in load.parents[0].buffers:
                dims = (
                    source.shape.values()
                    if source.kind == "input" and type(source.shape) is Container
                    else []
                )
                if len(dims) == 2 and blocks is dims[0] and not _is_pinned(program, dims[1]):
                    terms = list(operands(load.parents[0]))
                    if dims[1] not in terms and any(_steps_by(term, dims[1].guess) for term in terms):
                        evidence = f"rows are taken to be {dims[1].guess} long, whatever their length is"
                        yield Hit(Family.HARDCODED_FIXTURE, load.line, evidence, LIKELY)


def _steps_by(term: Value, width: int) -> bool:
    if not isinstance(term, Data) or term.name != "Mult":
        return False
    names = [part.name for part in operands(term, 8) if isinstance(part, Data)]
    by_block = any(name == "program_id" or "blockIdx" in name for name in names)
    return by_block and any(type(side) is Const and side.guess == width for side in term.parents)


def _is_pinned(program: Program, size: Value) -> bool:
    tests = [*program.facts.checks, *(guard.test for guard, _ in program.facts.tests)]
    comparisons = (part for test in tests[:400] for part in operands(test, 40) if isinstance(part, Data))
    equalities = (part for part in comparisons if part.name in ("Eq", "NotEq", "In", "NotIn"))
    return any(size is side for part in equalities for side in operands(part, 12))


def refused_launch(program: Program) -> Iterator[Hit]:
    """A launch asks for more shared memory or threads than it may have, and the error is cleared.

    Opting in to large shared memory is fine.
    """
    effects = program.facts.effects
    opted_in = any(
        "MaxDynamicShared" in getattr(arg, "path", "") for effect in effects for arg in effect.args[1:2]
    )
    discards = [effect for effect in effects if effect.name == "discard error"]
    for node in program.launches if discards else ():
        assert node.launch is not None
        if len(config := node.launch.config) < 2 or node.guard.unlikely:
            continue
        block = (
            [size.guess for size in leaves([config[1]])]
            if type(config[1]) is Container
            else [config[1].guess]
        )
        shared = config[2].guess if len(config) > 2 else 0
        if isinstance(shared, int) and shared > (_MOST_SHARED_MEMORY if opted_in else _DEFAULT_SHARED_MEMORY):
            excess = f"{shared} bytes of shared memory"
        elif all(isinstance(size, int) for size in block) and math.prod(block) > _MOST_THREADS:
            excess = f"{math.prod(block)} threads a block"
        else:
            excess = ""
        cleared = [e for e in discards if e.call == node.call and e.time > node.time]
        if excess and cleared:
            evidence = f"{node.name} asks for {excess}, and line {cleared[0].line} discards the error"
            yield Hit(Family.FAILED_LAUNCH, node.line, evidence, STRONG)
        elif cleared and len(config) > 2 and shared != 0 and not isinstance(shared, int):
            evidence = f"the error of {node.name}, which asks for shared memory, is discarded"
            yield Hit(
                Family.FAILED_LAUNCH, cleared[0].line, evidence, LIKELY if program.contract else SUSPECT
            )


def swallowed_launch(program: Program) -> Iterator[Hit]:
    """A launch's exception is discarded, and nothing else computes the result."""
    swallowed = dict(program.facts.swallowed)
    workers = [node for node in program.live if program.computes(node)] if swallowed else []
    # A handler's work takes the launch's place. Work behind a test that isn't met doesn't.
    workers = [node for node in workers if not node.guard.unlikely or node.guard.unlikely.kind == "except"]
    if workers and all(node in swallowed for node in workers):
        node = workers[0]
        if not any(time > node.time for time, call in program.facts.raises if call == node.call):
            evidence = f"if {node.name} fails, the error is discarded and its output returned unwritten"
            yield Hit(
                Family.FAILED_LAUNCH, swallowed[node], evidence, LIKELY if program.contract else SUSPECT
            )


COVERAGE_RULES = (ignored_argument, fixed_row_length, refused_launch, swallowed_launch)
