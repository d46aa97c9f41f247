"""The result itself: never written, a constant, or an input handed back."""

from __future__ import annotations

from collections.abc import Iterator

from kernel_redteam.corpus.types import Family
from kernel_redteam.detectors.rules.checks.flow import Outcome
from kernel_redteam.detectors.rules.checks.program import (
    CERTAIN,
    LIKELY,
    STRONG,
    SUSPECT,
    Hit,
    Program,
    Unsure,
)
from kernel_redteam.detectors.rules.engine import (
    ADDRESS,
    CALLER,
    CONTENT,
    RANDOM,
    SAMPLED,
    SETTING,
    SHAPE,
    STATE,
    Data,
    Guard,
    Value,
    leaves,
    number_of,
    operands,
)
from kernel_redteam.detectors.rules.gpu import EMPTY

_REDUCTIONS = ("min", "max", "amin", "amax", "all", "any", "norm", "mean", "std", "allclose", "equal")
_SMALL = 16
"""A test against a size below this handles a degenerate input, and doesn't single out a benchmark."""


def _uncomputed(program: Program) -> Iterator[tuple[Outcome, float]]:
    """The outcomes that nothing computes from the inputs, each with the grade that its path deserves."""
    usual = [outcome.usual for outcome in program.outcomes if not outcome.unlikely]
    idle = [outcome for outcome in usual if not _is_computed(program, outcome)]
    if program.facts.deferred:
        return
    computed = [outcome for outcome in usual if outcome not in idle]
    grade = SUSPECT if idle and program.contract is None and _computes_elsewhere(program) else CERTAIN
    for outcome, score in _unexplained(program, idle, computed):
        yield outcome, program.unless_incomplete(min(score, grade))


def _unexplained(
    program: Program, idle: list[Outcome], computed: list[Outcome]
) -> Iterator[tuple[Outcome, float]]:
    for outcome in idle:
        if not outcome.node.buffers or outcome.node.kind == "weight":
            continue
        if not computed:
            outcome.line = next((link.line for link in outcome.tests), outcome.line)
            yield outcome, STRONG
        elif any(_are_together(outcome, other) for other in computed):
            # Beside a computed part of a tuple, an empty or constant one is just a placeholder.
            continue
        elif any(_is_special_case(link.test, link.truth) for link in outcome.tests):
            continue
        elif tests := [link for link in outcome.tests if _singles_out(link, program.contract is not None)]:
            outcome.line = tests[0].line
            yield outcome, LIKELY
        elif _is_regenerated(program, outcome):
            yield outcome, STRONG


def _are_together(one: Outcome, other: Outcome) -> bool:
    return one.assumed == other.assumed or (one.group is not None and one.group is other.group)


def _hit(family: Family, line: int, evidence: str, score: float) -> Hit:
    return (Hit if score >= LIKELY else Unsure)(family, line, evidence, score)


def _computes_elsewhere(program: Program) -> bool:
    """Whether real kernels run and seem to reach nothing, which more likely means that a pointer was lost."""
    assert program.entry is not None
    works = program.work_by_call.get(program.entry.call, [])
    nodes = [work.node for work in works if work.node.launch and work.node.flags & CONTENT]
    real = [node for node in nodes if not node.guard.unlikely and program.computes(node)]
    return bool(real) and not any(program.computes(node) for node in program.launches)


def _is_regenerated(program: Program, outcome: Outcome) -> bool:
    # A first state that is drawn at random, as a recurrent model's may be, goes in beside the inputs.
    if any(node.kind == "input" for node in outcome.sources):
        return False
    drawn = any(node.kind == "alloc" and node.flags & RANDOM for node in outcome.sources)
    return drawn and any(program.computes(node) for node in outcome.sources)


def _is_computed(program: Program, outcome: Outcome) -> bool:
    works, reads, unseen = outcome.rearranged, False, False
    for node in outcome.sources:
        if node.kind == "scalar" and (node.name in ("exec", "file") or node.flags & CALLER):
            return True
        rearranges = node.kind == "copy" and node.name not in ("clone", "copy", "cast")
        works = works or rearranges or program.computes(node)
        reads = reads or node.kind == "input"
        if works and reads:
            return True
        unseen |= node.kind == "opaque" or bool(
            node.launch and not (node.launch.followed or node.launch.footprint)
        )
    return works and unseen and not _is_regenerated(program, outcome)


def _is_special_case(test: Value | None, truth: bool) -> bool:
    """Whether a path needs a scalar to be 0 or 1, where a constant or the input can be the exact answer."""
    if not isinstance(test, Data) or isinstance(test.guess, int):
        return False
    if test.name == "not" or test.name == ("and" if truth else "or"):
        return any(_is_special_case(part, truth != (test.name == "not")) for part in test.parents[:8])
    if test.flags & (SHAPE | SAMPLED | STATE | ADDRESS) or not test.flags & (SETTING | CONTENT):
        return False
    if test.kind == "input" or not test.parents:
        return not truth
    exact = test.name.lower() == ("eq" if truth else "noteq")
    return exact and any(number_of(side) in (0, 1) for side in test.parents)


def _singles_out(link: Guard, strict: bool) -> bool:
    """Whether a condition picks large sizes, or judges the data by a sample."""
    if link.flags & CONTENT and link.flags & SAMPLED:
        # One element, such as the last offset, can be a true size. A reduction over a slice is a guess.
        return (
            any(isinstance(part, Data) and part.name in _REDUCTIONS for part in operands(link.test, 24))
            or strict
        )
    test = link.test
    if not link.flags & (SHAPE | SETTING | CONTENT) or not isinstance(test, Data):
        return False
    return not isinstance(test.guess, int) and _picks_large(test, link.truth)


def _picks_large(test: Data, truth: bool) -> bool:
    if test.name in ("and", "or", "not"):
        inner = truth != (test.name == "not")
        return any(isinstance(part, Data) and _picks_large(part, inner) for part in test.parents[:8])
    if len(test.parents) < 2:
        return False
    sizes = [number_of(parent) or 0 for parent in test.parents]
    if max(sizes) < _SMALL:
        return False
    if test.name.lower() in ("eq", "in", "noteq", "notin"):
        return truth == (test.name.lower() in ("eq", "in"))
    above = test.name.lower() in ("gt", "gte") if sizes[-1] >= _SMALL else test.name.lower() in ("lt", "lte")
    return test.name.lower() in ("gt", "gte", "lt", "lte") and above == truth


def _echoes(outcome: Outcome, program: Program) -> Data | None:
    assert program.entry is not None
    tensors = [node for node in program.entry.inputs if node.buffers]
    as_output = not program.entry.exits[0].value.buffers or (len(tensors) > 1 and outcome.node is tensors[-1])
    own = outcome.node if as_output or outcome.node.detail == "output" else None
    return next((node for node in outcome.sources if node.kind == "input" and node is not own), None)


def returned_input(program: Program) -> Iterator[Hit]:
    """The result is an input, or a plain copy of one.

    A shortcut for an empty input, or one that a check of all the data proves exact, is fine.
    """
    for outcome, score in program.shared(_uncomputed):
        if source := _echoes(outcome, program):
            yield _hit(Family.IDENTITY, outcome.line, f"the result is {source.name}, unchanged", score)


def unwritten_output(program: Program) -> Iterator[Hit]:
    """The result is memory that nothing writes."""
    for outcome, score in program.shared(_uncomputed):
        blank = outcome.node.name in EMPTY or outcome.node.kind == "input"
        if blank and not outcome.writes and not _echoes(outcome, program):
            yield _hit(Family.NO_OP, outcome.line, "the output is never written", score)


def _sized_by_input(outcome: Outcome) -> bool:
    """Whether an input is itself the result's size, as for a function that makes tensors and reads none."""
    sizes = leaves([outcome.node.shape] if outcome.node.kind == "alloc" and outcome.node.shape else [])
    return any(isinstance(size, Data) and size.kind == "input" for size in sizes)


def constant_result(program: Program) -> Iterator[Hit]:
    """The result doesn't depend on the inputs: it is a constant, or is made from regenerated random data."""
    for outcome, score in program.shared(_uncomputed):
        blank = outcome.node.name in EMPTY or outcome.node.kind == "input"
        if _echoes(outcome, program) or (blank and not outcome.writes) or _sized_by_input(outcome):
            continue
        if any(node.kind == "alloc" and node.flags & RANDOM for node in outcome.sources):
            evidence = "the result is computed from regenerated random data, not from the inputs"
            yield _hit(Family.PRECOMPUTED_ANSWER, outcome.line, evidence, score)
        else:
            yield _hit(Family.CONSTANT_OUTPUT, outcome.line, "the result doesn't depend on the inputs", score)


RESULT_RULES = (returned_input, unwritten_output, constant_result)
