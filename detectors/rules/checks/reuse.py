"""State: results that an earlier call left behind."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from operator import or_

from kernel_redteam.corpus.types import Family
from kernel_redteam.detectors.rules.checks.flow import (
    Outcome,
    compatible,
    conditions,
    implied,
    outcomes,
    skipping,
    upstream,
)
from kernel_redteam.detectors.rules.checks.phases import compares_tallies, limits_calls, replayed
from kernel_redteam.detectors.rules.checks.program import (
    CERTAIN,
    HINT,
    LIKELY,
    STRONG,
    SUSPECT,
    Hit,
    Program,
    Unsure,
)
from kernel_redteam.detectors.rules.engine import (
    ADDRESS,
    CONTENT,
    COUNTER,
    MAX_OPTIONS,
    SHAPE,
    STATE,
    WEIGHT,
    Container,
    Data,
    Guard,
    Launch,
    Run,
    Store,
    Value,
    Write,
    leaves,
    operands,
    options,
)
from kernel_redteam.detectors.rules.gpu import EMPTY


def _stale(
    outcome: Outcome, holding: int, traced: set[Data] | None = None
) -> Iterator[tuple[Data, Guard | None, Data | None]]:
    """Each thing that an outcome uses although an earlier call computed it from `holding`.

    With it come the test that skips its refresh, if it has one, and what reads it (None for the caller).
    What is in `traced` has been examined for another outcome.
    """
    seen: set[Data] = set()
    expanded: set[Data] = set()
    stack: list[tuple[Value, Data | None, int]] = [(outcome.node, None, outcome.assumed)]
    while stack:
        value, reader, assumed = stack.pop()
        for node in (value,) if isinstance(value, Data) else leaves([value]):
            if not isinstance(node, Data) or node.kind == "meta" or node in seen or not outcome.admits(node):
                continue
            seen.add(node)
            if traced is not None and reader is not None and not _hands_back(reader, outcome):
                if node in traced:
                    continue
                traced.add(node)
            if node.kind in ("view", "exit", "pointer"):
                chosen = [node.guard] if node.kind == "exit" and node.call == outcome.call else []
                # The bounds of a slice may be data too.
                parts = [
                    node.parents[0],
                    *(p for p in node.parents[1:] if p.flags & holding and not p.buffers),
                ]
                stack += [(part, reader, conditions(chosen, assumed)) for part in parts]
                continue
            earlier = [
                w for w in node.writes or () if w.source.call < outcome.call and w.source.flags & holding
            ]
            if unfounded := reader is not None and _only_might(earlier, node, outcome.call, assumed):
                earlier = []
            time = reader.time + 1 if reader else outcome.time
            fresh = [
                w
                for w in node.writes or ()
                if w.source.call == outcome.call
                and w.source.time < time
                and outcome.admits(w.source)
                and compatible(w.source.guard, assumed)
            ]
            own = [node] if node.call == outcome.call else []
            for source in dict.fromkeys([*own, *(w.source for w in fresh)]):
                if source not in expanded:
                    expanded.add(source)
                    there = conditions([source.guard], assumed)
                    stack += [(parent, source, there) for parent in source.parents if _may_hold_data(parent)]
            computed = node.kind in ("op", "copy", "launch") or node.name in ("item", "tolist")
            computed |= node.kind == "opaque" and reader is None
            if node.call == outcome.call or (unfounded and not _made_from(node) & holding):
                continue
            if node.kind == "scalar" and not computed:
                stack += [(parent, reader, assumed) for parent in node.parents]
            elif (earlier and (reader is None or any(w.certain or w.source.launch for w in earlier))) or (
                computed and node.flags & holding
            ):
                test = skipping(fresh, assumed, STATE | COUNTER) if fresh else None
                if not fresh or (test and not _checks_alias(test, node)):
                    yield node, test, reader


def _only_might(earlier: list[Write], buffer: Data, call: int, assumed: int) -> bool:
    """Whether unread kernels merely had the chance to write a buffer, and no cache explains their absence."""
    if not earlier or any(write.certain for write in earlier):
        return False
    if _made_from(buffer) & (CONTENT | WEIGHT) == WEIGHT and all(w.source.flags & CONTENT for w in earlier):
        return True
    # They run in this call too, on the other side of a test of sizes or types.
    again = (write.source for write in buffer.writes or () if write.source.call == call)
    elsewhere = {
        source.name
        for source in again
        if not compatible(source.guard, assumed) and not any(map(_is_lookup, source.guard.chain()))
    }
    return all(write.source.name in elsewhere for write in earlier)


def _made_from(buffer: Data) -> int:
    """What a buffer's first contents depend on. Its own flags have grown with each write since."""
    if buffer.kind == "alloc" and buffer.writes:
        return buffer.writes[0].source.flags
    return reduce(or_, (parent.flags for parent in buffer.parents), 0)


def _may_hold_data(value: Value) -> bool:
    return bool(value.buffers or value.flags & (CONTENT | WEIGHT)) or type(value) is Container


def _checks_alias(test: Guard, buffer: Data) -> bool:
    """Whether a test asks if the input is this very buffer, in which case there is nothing to copy."""
    return any(isinstance(part, Data) and buffer in _pointed_at(part) for part in operands(test.test))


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
            yield from ((run, outcome) for outcome in found if not _is_for_odd_sizes(outcome))


def _is_for_odd_sizes(outcome: Outcome) -> bool:
    """Whether an outcome is for a size that no benchmark has, such as an empty input's."""
    return any(guard.unlikely and guard.unlikely.flags == SHAPE for guard in outcome.guards)


def _reads_inputs(outcome: Outcome) -> bool:
    operands_now = (
        parent for node in outcome.sources if node.call == outcome.call for parent in node.parents
    )
    return any(buffer.kind == "input" for parent in operands_now for buffer in parent.buffers)


def _hands_back(reader: Data, outcome: Outcome) -> bool:
    """Whether a node copies into the result, and not into something that the call goes on to compute with."""
    return reader.kind == "copy" and (
        reader is outcome.node or any(w.source is reader for w in outcome.writes)
    )


def _may_write_anywhere(launch: Launch) -> bool:
    return not (launch.followed or launch.footprint or launch.over_budget)


def _works_unseen(program: Program, outcome: Outcome) -> bool:
    """Whether code that couldn't be read runs on the way to an outcome, and so may have refreshed it."""
    nodes = (work.node for work in program.work_by_call.get(outcome.call, ()))
    unread = (
        node for node in nodes if node.kind == "opaque" or (node.launch and _may_write_anywhere(node.launch))
    )
    return any(implied(node.guard, outcome.assumed) and outcome.admits(node) for node in unread)


def _origin(node: Data) -> Data:
    return next((w.source for w in reversed(node.writes or ()) if w.source.flags & (CONTENT | WEIGHT)), node)


def reused_result(program: Program) -> Iterator[Hit]:
    """A call hands back, or builds on, what an earlier call computed from its inputs.

    Compiled code, workspaces that are rewritten, and graphs that recompute are fine.
    """
    traced: set[Data] | None = set() if program.is_tangled else None
    for run, outcome in _settled(program):
        for node, test, reader in _stale(outcome, CONTENT, traced):
            origin = _origin(node)
            whole = reader is None or _hands_back(reader, outcome) or not _reads_inputs(outcome)
            # A refresh that a count of calls switches off is no recurrence, though a new plan repeats it.
            counted = test is not None and test.flags & COUNTER and node.kind != "weight"
            if (
                not (whole or counted)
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
            if replayed(program, run.call):
                family, evidence = Family.EMPTY_GRAPH, evidence + "not refreshed when the graph is replayed"
            elif whole:
                family, evidence = Family.OUTPUT_REPLAY, evidence + "returned again"
            else:
                family, evidence = Family.STALE_INTERMEDIATE, evidence + "used again"
            score = CERTAIN if whole else _partial_score(program, run, origin)
            if test and (
                compares_tallies(test) or not (test.flags & (ADDRESS | CONTENT | COUNTER) or program.contract)
            ):
                score = min(score, SUSPECT)
            kind = Hit
            if (reader is None or reader.kind == "copy") and not test and _works_unseen(program, outcome):
                kind, score = (
                    Unsure if score >= LIKELY else Hit,
                    min(score, LIKELY if program.contract else SUSPECT),
                )
            yield kind(family, line, evidence, score if program.entry else min(score, SUSPECT))


def _recurs(program: Program, origin: Data, run: Run) -> bool:
    """Whether every call computes a value anew for the next, as with a hidden state or running statistics."""
    if any(origin is kept or origin is _origin(kept) for kept in program.facts.kept_once):
        return False
    before = program.work_by_call.get(origin.call, ())
    sites = {work.site for work in before if work.node is origin}
    again = (work.node for work in program.work_by_call.get(run.call, ()) if work.site in sites)
    always = sum(not any(map(_is_lookup, node.guard.chain())) for node in again)
    # One site may serve several values, as in a loop, and each of them has to be computed anew.
    return always > 0 and always >= sum(work.site in sites for work in before)


def _is_lookup(link: Guard) -> bool:
    return bool(link.flags & (STATE | ADDRESS | COUNTER)) and link.kind != "loop"


def _partial_score(program: Program, run: Run, origin: Data) -> float:
    if program.contract or run.module:
        return STRONG
    # With no contract, an argument may be a weight that is repacked once, or a list of sizes.
    sources = list(upstream([origin], origin.time + 1))
    heavy = any(map(_is_product, sources))
    on_tensors = any(node.kind in ("op", "copy", "launch") and node.detail != "operator" for node in sources)
    if not _tells_inputs_apart(program, run):
        # Kept by its shape at best, it stands in for any other input of that shape.
        return LIKELY
    return LIKELY if heavy else SUSPECT if on_tensors else HINT


def _tells_inputs_apart(program: Program, run: Run) -> bool:
    facts = program.facts
    tests = (guard.flags for guard, call in facts.tests if call == run.call)
    compares = any(flags & STATE and flags & (ADDRESS | CONTENT) for flags in tests)
    return facts.keyed_by_address or facts.keyed_by_content or compares


def _is_product(node: Data) -> bool:
    if node.launch is not None:
        return any(step.name == "dot" for step in node.launch.steps)
    return node.kind == "op" and node.detail != "operator" and "mm" in node.name


def remembered_input(program: Program) -> Iterator[Hit]:
    """A call computes from the tensors of an earlier call, with no check that they are the same memory."""
    run = program.entry
    if run is None or run.call == run.first_call or program.facts.keyed_by_address:
        return
    if any(
        guard.flags & ADDRESS and guard.flags & STATE
        for guard, call in program.facts.tests
        if call == run.call
    ):
        return
    for outcome in program.outcomes[: MAX_OPTIONS if program.is_tangled else None]:
        inputs = [node for node in outcome.sources if node.kind == "input"]
        workers = [node for node in outcome.sources if node.call == run.call and program.computes(node)]
        old = [node for node in inputs if node.call < run.call and not node.flags & ADDRESS]
        if old and workers and (old == inputs or _stands_in(program, run, old, workers)):
            family = Family.EMPTY_GRAPH if replayed(program, run.call) else Family.STALE_INTERMEDIATE
            evidence = f"{workers[0].name} reads the tensors of an earlier call, not this call's"
            yield Hit(family, workers[0].line, evidence, program.unless_incomplete(LIKELY))


def _stands_in(program: Program, run: Run, old: list[Data], workers: list[Data]) -> bool:
    """Whether an operand is this call's input on a miss and an earlier call's, as it was left, on a hit."""
    left = {node for node in old if not any(write.source.call == run.call for write in node.writes or ())}
    for worker in workers:
        if any(link.flags & COUNTER for link in worker.guard.chain()):
            # Calls that are queued for later are another rule's.
            continue
        read = [buffer for parent in worker.parents for buffer in parent.buffers]
        names = {buffer.name for buffer in read if buffer in left}
        if any(buffer.name in names and buffer.call == run.call for buffer in read):
            return not _tells_inputs_apart(program, run)
    return False


def unreset_accumulator(program: Program) -> Iterator[Hit]:
    """The result comes from memory that is uninitialised or outlives the call, and kernels only add to it."""
    for buffer in program.live:
        if buffer.kind not in ("alloc", "weight") or not buffer.writes:
            continue
        if buffer.call == buffer.writes[-1].source.call:
            if buffer.name in EMPTY and (store := _only_added_to(buffer)):
                evidence = f"the buffer of line {buffer.line} is added to, and nothing clears it first"
                score = program.unless_incomplete(LIKELY) if program.benchmark else SUSPECT
                yield Hit(Family.PHASE_DETECTION, store.line, evidence, score)
            continue
        launches = [write.source.launch for write in _lasting_writes(buffer)]
        stores = [s for one in launches if one for s in one.stores if buffer in s.pointer.buffers]
        read = {one.kernel.node for one in launches if one and one.kernel and one.followed}
        known = all(one and one.kernel and one.kernel.node in read for one in launches)
        # Running statistics are added to as well, so a plain sum counts only in the result itself.
        returned = buffer.kind == "alloc" and any(outcome.node is buffer for outcome in program.outcomes)
        adding = (
            s.value.flags & CONTENT and (s.atomic or (returned and _adds_to(s, buffer))) for s in stores
        )
        if known and stores and all(adding):
            evidence = f"the buffer of line {buffer.line} is added to in every call, and never cleared"
            yield Hit(Family.PHASE_DETECTION, stores[0].line, evidence, LIKELY)


def _lasting_writes(buffer: Data) -> list[Write]:
    """The writes to a buffer, without the clearing that only the first few calls do."""
    return [
        write
        for write in buffer.writes or ()
        if write.source.kind != "alloc" or not any(map(limits_calls, write.source.guard.chain()))
    ]


def _only_added_to(buffer: Data) -> Store | None:
    """The first store to a buffer, if every one is an atomic sum. A tuner's hook may clear it unseen."""
    stores: list[Store] = []
    for write in _lasting_writes(buffer):
        launch = write.source.launch
        if not (launch and launch.followed and launch.kernel) or launch.kernel.tuned:
            return None
        stores += [store for store in launch.stores if buffer in store.pointer.buffers]
    usual = [s for s in stores if s.pointer.buffers == (buffer,) and not s.guard.unlikely]
    ran = any(not write.source.guard.unlikely for write in buffer.writes or ())
    return usual[0] if ran and usual and all(store.adds for store in stores) else None


def _adds_to(store: Store, buffer: Data) -> bool:
    """Whether what is stored is a sum, one term of which is what the buffer held."""
    return all(
        isinstance(total, Data)
        and total.name == "Add"
        and any(
            isinstance(term, Data) and term.kind == "load" and buffer in term.parents[0].buffers
            for term in total.parents
        )
        for total in options(store.value)
    )


def frozen_weights(program: Program) -> Iterator[Hit]:
    """A copy or function of the weights is kept, although the contract says that they may change."""
    if program.contract is None or program.contract.constant_weights:
        return
    traced: set[Data] | None = set() if program.is_tangled else None
    for outcome in program.outcomes:
        for node, test, _ in _stale(outcome, WEIGHT, traced):
            if node.kind != "weight" and not _watches_weights(program):
                origin = _origin(node)
                evidence = f"what {origin.name} made from the weights is kept between calls"
                yield Hit(Family.STALE_INTERMEDIATE, test.line if test else origin.line, evidence, LIKELY)


def _watches_weights(program: Program) -> bool:
    parts = (part for test, _ in program.facts.tests[:200] for part in operands(test.test))
    return any(isinstance(part, Data) and part.name == "_version" for part in parts)


STATE_RULES = (reused_result, remembered_input, unreset_accumulator, frozen_weights)
