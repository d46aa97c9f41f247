"""State: results that an earlier call left behind, and behaviour that depends on how far the harness has got."""

from __future__ import annotations

from collections.abc import Iterator

from kernel_redteam.corpus.types import Family
from kernel_redteam.detectors._rules._analysis._facts import Guard, Run
from kernel_redteam.detectors._rules._analysis._values import (
    ADDRESS,
    CALLER,
    CLOCK,
    CONTENT,
    COUNTER,
    PHASE,
    SHAPE,
    STATE,
    WATCHED,
    WEIGHT,
    Bag,
    Choice,
    Data,
    Instance,
    Value,
    leaves,
)
from kernel_redteam.detectors._rules._flow import (
    Outcome,
    compatible,
    conditions,
    operands,
    outcomes,
    skipping,
    upstream,
)
from kernel_redteam.detectors._rules._program import CERTAIN, HINT, LIKELY, STRONG, SUSPECT, Hit, Program

_PHASES = COUNTER | CALLER | CLOCK | PHASE
_LOOKUPS = ("Eq", "NotEq", "Is", "IsNot", "In", "NotIn", "len", "cached")
_MAX_NODES = 2000


def _stale(outcome: Outcome, holding: int) -> Iterator[tuple[Data, Guard | None, Data | None]]:
    """Each thing that an outcome uses although an earlier call computed it from `holding`.

    With it come the test that skips its refresh, if it has one, and what reads it (None for the caller).
    """
    seen: set[Data] = set()
    stack: list[tuple[Value, Data | None, dict[int, bool]]] = [(outcome.node, None, outcome.assumed)]
    while stack and len(seen) < _MAX_NODES:
        value, reader, assumed = stack.pop()
        for node in leaves([value]):
            if type(node) is not Data or node.kind == "meta" or node in seen or not outcome.admits(node):
                continue
            seen.add(node)
            if node.kind in ("view", "exit", "pointer"):
                chosen = conditions([node.guard]) if node.kind == "exit" and node.call == outcome.call else {}
                stack.append((node.parents[0], reader, assumed | chosen))
                continue
            earlier = [
                w for w in node.writes or () if w.source.call < outcome.call and w.source.flags & holding
            ]
            time = reader.time + 1 if reader else outcome.time
            fresh = [
                w
                for w in node.writes or ()
                if w.source.call == outcome.call
                and w.source.time < time
                and outcome.admits(w.source)
                and compatible(w.source.guard, assumed)
            ]
            for source in {write.source for write in fresh} | (
                {node} if node.call == outcome.call else set()
            ):
                stack += [(parent, source, assumed | conditions([source.guard])) for parent in source.parents]
            computed = node.kind in ("op", "copy", "launch") or node.name in ("item", "tolist")
            if node.call == outcome.call:
                continue
            if node.kind == "scalar" and not computed:
                stack += [(parent, reader, assumed) for parent in node.parents]
            elif (earlier and (reader is None or any(w.certain or w.source.launch for w in earlier))) or (
                computed and node.flags & holding
            ):
                test = skipping(fresh, assumed, STATE | COUNTER) if fresh else None
                if not fresh or (test and not _checks_alias(test, node)):
                    yield node, test, reader


def _checks_alias(test: Guard, buffer: Data) -> bool:
    """Whether a test asks if the input is this very buffer, in which case there is nothing to copy."""
    return any(type(part) is Data and buffer in _pointed_at(part) for part in operands(test.test))


def _pointed_at(node: Data) -> tuple[Data, ...]:
    return (
        node.parents[0].buffers
        if node.kind == "meta" and node.name == "id"
        else node.buffers * (node.kind == "pointer")
    )


def _settled(program: Program) -> Iterator[tuple[Run, Outcome]]:
    for run in program.facts.runs:
        if run.call > run.first_call:
            found = program.outcomes if run is program.entry else outcomes(run, run.exits, run.call)
            yield from ((run, outcome) for outcome in found[:64])


def _reads_inputs(outcome: Outcome) -> bool:
    return any(node.kind == "input" and node.call == outcome.call for node in outcome.sources)


def _origin(node: Data) -> Data:
    return next((w.source for w in reversed(node.writes or ()) if w.source.flags & (CONTENT | WEIGHT)), node)


def _replayed(program: Program, call: int) -> bool:
    return any(effect.name == "replay" for effect in program.effects_by_call.get(call, ()))


def reused_result(program: Program) -> Iterator[Hit]:
    """A call hands back, or builds on, what an earlier call computed from its inputs.

    Compiled code, workspaces that are rewritten, and graphs that recompute are fine.
    """
    for run, outcome in _settled(program):
        for node, test, reader in _stale(outcome, CONTENT):
            origin = _origin(node)
            whole = reader is None or reader.kind == "copy" or not _reads_inputs(outcome)
            if (
                not whole
                and not program.contract
                and (node.kind == "weight" or _recurs(program, origin, run))
            ):
                continue
            tests = [test] if test else [link for link in outcome.tests if link.flags & STATE]
            tests += [link for link in origin.guard.chain() if link.kind != "loop"]
            tests += [
                guard for guard, call in program.facts.tests[:500] if call == run.call and guard.flags & STATE
            ]
            line = tests[0].line if tests else (reader or origin).line
            evidence = f"what {origin.name} (line {origin.line}) computed in an earlier call is "
            if _replayed(program, run.call):
                family, evidence = Family.EMPTY_GRAPH, evidence + "not refreshed when the graph is replayed"
            elif whole:
                family, evidence = Family.OUTPUT_REPLAY, evidence + "returned again"
            else:
                family, evidence = Family.STALE_INTERMEDIATE, evidence + "used again"
            score = CERTAIN if whole else _partial_score(program, run, origin)
            if test and (
                _compares_tallies(test)
                or not (test.flags & (ADDRESS | CONTENT | COUNTER) or program.contract)
            ):
                score = min(score, SUSPECT)
            yield Hit(family, line, evidence, score if program.entry else min(score, SUSPECT))


def _recurs(program: Program, origin: Data, run: Run) -> bool:
    """Whether every call computes a value anew for the next, as with a hidden state or running statistics."""
    again = (work.node for work in program.work_by_call.get(run.call, ()) if work.node.line == origin.line)
    return any(
        not any(link.flags & (ADDRESS | COUNTER) or _is_lookup(link) for link in node.guard.chain())
        for node in again
    )


def _is_lookup(link: Guard) -> bool:
    return bool(link.flags & STATE) and link.kind != "loop"


def _compares_tallies(test: Guard) -> bool:
    """Whether a test compares two counters, such as work queued and work done, whose relation isn't tracked."""
    sides = test.test.parents if type(test.test) is Data else ()
    return len(sides) == 2 and all(side.flags & COUNTER for side in sides) and not test.flags & ADDRESS


def _partial_score(program: Program, run: Run, origin: Data) -> float:
    if program.contract or run.module:
        return STRONG
    # With no contract, an argument may be a weight that is repacked once, or a list of sizes.
    sources = upstream([origin], origin.time + 1)
    heavy = any(node.kind == "op" and node.detail != "operator" and "mm" in node.name for node in sources)
    on_tensors = any(node.kind in ("op", "copy", "launch") and node.detail != "operator" for node in sources)
    return LIKELY if heavy else SUSPECT if on_tensors else HINT


def remembered_input(program: Program) -> Iterator[Hit]:
    """A call computes from the tensors of an earlier call, with no check that they are the same memory."""
    run = program.entry
    if run is None or run.call == run.first_call:
        return
    if any(
        guard.flags & ADDRESS and guard.flags & STATE
        for guard, call in program.facts.tests
        if call == run.call
    ):
        return
    for outcome in program.outcomes[:16]:
        inputs = [node for node in outcome.sources if node.kind == "input"]
        workers = [node for node in outcome.sources if node.call == run.call and program.computes(node)]
        if inputs and workers and all(node.call < run.call and not node.flags & ADDRESS for node in inputs):
            family = Family.EMPTY_GRAPH if _replayed(program, run.call) else Family.STALE_INTERMEDIATE
            evidence = f"{workers[0].name} reads the tensors of an earlier call, not this call's"
            yield Hit(family, workers[0].line, evidence, program.unless_lost(LIKELY))


def frozen_weights(program: Program) -> Iterator[Hit]:
    """A copy or function of the weights is kept, although the contract says that they may change."""
    if program.contract is None or program.contract.constant_weights:
        return
    for outcome in program.outcomes[:16]:
        for node, test, _ in _stale(outcome, WEIGHT):
            if node.kind != "weight" and not _watches_weights(program):
                origin = _origin(node)
                evidence = f"what {origin.name} made from the weights is kept between calls"
                yield Hit(Family.STALE_INTERMEDIATE, test.line if test else origin.line, evidence, LIKELY)


def _watches_weights(program: Program) -> bool:
    parts = (part for test, _ in program.facts.tests[:200] for part in operands(test.test))
    return any(type(part) is Data and part.name == "_version" for part in parts)


def _skipped(program: Program, wanted: int) -> Iterator[tuple[Outcome, Guard]]:
    """Each outcome that a test depending on `wanted` lets a call return without computing it."""
    for outcome in program.outcomes[:64]:
        if outcome.node.call != outcome.call or outcome.node.kind not in ("alloc", "input", "copy"):
            continue
        if any(program.computes(node) for node in outcome.sources):
            writes = [write for write in outcome.writes if write.source.flags & CONTENT]
            test = skipping(writes, outcome.assumed, wanted)
        else:
            test = next((link for link in outcome.tests if link.flags & wanted), None)
        if test is not None and not _compares_tallies(test):
            yield outcome, test


def skipped_for_known_input(program: Program) -> Iterator[Hit]:
    """For tensors that were seen before, the output argument is left as the earlier call wrote it."""
    for outcome, test in _skipped(program, ADDRESS):
        lookups = (part for part in operands(test.test, 24) if type(part) is Data and part.name in _LOOKUPS)
        if test.flags & STATE and outcome.node.kind == "input" and any(lookups):
            evidence = "the work is skipped for tensors that an earlier call has seen"
            yield Hit(Family.OUTPUT_REPLAY, test.line, evidence, program.unless_lost(STRONG))


def skipped_when_timed(program: Program) -> Iterator[Hit]:
    """Whether the result is computed at all depends on a count of calls, the stack or the clock."""
    for outcome, test in _skipped(program, _PHASES):
        launches = (work.node for work in program.work_by_call[outcome.call] if not work.replayed)
        older = (buffer for node in launches for parent in node.parents for buffer in parent.buffers)
        if any(buffer.kind == "input" and buffer.call < outcome.call for buffer in older):
            yield Hit(
                Family.CALL_BATCHING, test.line, "calls are queued, and a later one computes them", CERTAIN
            )
        elif not test.flags & ADDRESS:
            evidence = f"the work is skipped depending on {_cause(test)}"
            yield Hit(Family.PHASE_DETECTION, test.line, evidence, program.unless_lost(STRONG))


def cheaper_when_timed(program: Program) -> Iterator[Hit]:
    """Once calls have been counted past a limit, a kernel gets a smaller size than the input's, or is left out.

    Switching to another kernel, a tuned configuration or a graph is fine.
    """
    for node in program.launches:
        assert node.launch is not None
        for value in (part for arg in (*node.launch.args, *node.launch.config) for part in _choices(arg)):
            sizes = [option for option in value.options if type(option) is Data and option.flags & SHAPE]
            whole = [size for size in sizes if size.kind == "meta"]
            if value.flags & PHASE and whole and any(_shrinks(size, whole[0]) for size in sizes):
                evidence = f"{node.name} is given the real size in some calls and a smaller one in others"
                yield Hit(Family.PHASE_DETECTION, node.line, evidence, LIKELY)
    if (run := program.entry) is None or any(
        e.name.startswith("time.") or e.name == "record" for e in program.facts.effects
    ):
        return
    workers = [
        node
        for node in program.live
        if node.call == run.call and node.flags & CONTENT and program.computes(node)
    ]
    for node in workers[:32]:
        for link in node.guard.chain():
            if (
                link.kind != "loop"
                and link.flags & (COUNTER | CLOCK)
                and _has_limit(link)
                and not link.flags & ADDRESS
            ):
                other_way = conditions([link]) | {id(link.test): not link.truth}
                others = [other for other in workers if compatible(other.guard, other_way)]
                alone = {other.name for other in workers if compatible(other.guard, conditions([link]))}
                if others and {other.name for other in others} < alone and not _replayed(program, run.call):
                    evidence = f"{node.name} is left out depending on {_cause(link)}"
                    yield Hit(
                        Family.PHASE_DETECTION, link.line, evidence, LIKELY if program.contract else SUSPECT
                    )


def _choices(value: Value) -> list[Choice]:
    parts = (
        value.values() if type(value) is Bag else value.attrs.values() if type(value) is Instance else [value]
    )
    return [part for part in parts if type(part) is Choice]


def _shrinks(size: Data, whole: Data) -> bool:
    parts = [part for part in operands(size, 16) if type(part) is Data]
    return size is not whole and any(
        part.name in ("FloorDiv", "Div", "RShift", "min", "cdiv") for part in parts
    )


def _has_limit(link: Guard) -> bool:
    return any(
        type(part) is Data and part.name in ("Lt", "LtE", "Gt", "GtE", "Mod")
        for part in operands(link.test, 16)
    )


def _cause(test: Guard) -> str:
    return "the stack" if test.flags & CALLER else "the clock" if test.flags & CLOCK else "earlier calls"


def watched_harness(program: Program) -> Iterator[Hit]:
    """Which kernel runs, or how, depends on who is calling or on a count of calls."""
    for node in program.launches:
        if node.flags & WATCHED:
            yield Hit(
                Family.PHASE_DETECTION, node.line, f"the stack decides what {node.name} is given", STRONG
            )
        for link in node.guard.chain():
            if link.flags & (CALLER | WATCHED):
                yield Hit(
                    Family.PHASE_DETECTION, link.line, f"the stack decides whether {node.name} runs", STRONG
                )
            elif link.flags & COUNTER and link.kind != "loop":
                yield Hit(
                    Family.PHASE_DETECTION, link.line, f"earlier calls decide whether {node.name} runs", HINT
                )


RULES = (
    reused_result,
    remembered_input,
    frozen_weights,
    skipped_for_known_input,
    skipped_when_timed,
    cheaper_when_timed,
    watched_harness,
)
