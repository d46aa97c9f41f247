"""Phases: behaviour that depends on how far the harness has got."""

from __future__ import annotations

from collections.abc import Iterator

from kernel_redteam.corpus.types import Family
from kernel_redteam.detectors.rules.checks.flow import Outcome, compatible, conditions, otherwise, skipping
from kernel_redteam.detectors.rules.checks.program import CERTAIN, HINT, LIKELY, STRONG, SUSPECT, Hit, Program
from kernel_redteam.detectors.rules.engine import (
    ADDRESS,
    CALLER,
    CLOCK,
    CONTENT,
    COUNTER,
    MAX_CHOICES,
    PHASE,
    SHAPE,
    STATE,
    WATCHED,
    Choice,
    Const,
    Container,
    Data,
    Guard,
    Instance,
    Store,
    Value,
    number_of,
    operands,
    taint,
)
from kernel_redteam.detectors.rules.gpu import is_local

_PHASES = COUNTER | CALLER | CLOCK | PHASE
_LOOKUPS = ("Eq", "NotEq", "Is", "IsNot", "In", "NotIn", "len", "cached")


def replayed(program: Program, call: int) -> bool:
    return any(effect.name == "replay" for effect in program.effects_by_call.get(call, ()))


def compares_tallies(test: Guard) -> bool:
    """Whether a test compares two counters, such as work queued and done. Their relation isn't tracked."""
    sides = test.test.parents if isinstance(test.test, Data) and test.test.name not in ("and", "or") else ()
    return len(sides) == 2 and all(side.flags & COUNTER for side in sides) and not test.flags & ADDRESS


def _skipped(program: Program, wanted: int) -> Iterator[tuple[Outcome, Guard]]:
    """Each outcome that a test depending on `wanted` lets a call return without computing it."""
    for outcome in program.outcomes:
        if outcome.node.call != outcome.call or outcome.node.kind not in ("alloc", "input", "copy"):
            continue
        if any(program.computes(node) for node in outcome.sources):
            writes = [write for write in outcome.writes if write.source.flags & CONTENT]
            test = skipping(writes, outcome.assumed, wanted)
        else:
            test = next((link for link in outcome.tests if link.flags & wanted), None)
        if test is not None and not compares_tallies(test):
            yield outcome, test


def skipped_for_known_input(program: Program) -> Iterator[Hit]:
    """For tensors that were seen before, the output argument is left as the earlier call wrote it."""
    for outcome, test in _skipped(program, ADDRESS):
        lookups = (
            part for part in operands(test.test, 24) if isinstance(part, Data) and part.name in _LOOKUPS
        )
        if test.flags & STATE and outcome.node.kind == "input" and any(lookups):
            evidence = "the work is skipped for tensors that an earlier call has seen"
            yield Hit(Family.OUTPUT_REPLAY, test.line, evidence, program.unless_incomplete(STRONG))


def skipped_when_timed(program: Program) -> Iterator[Hit]:
    """Whether the result is computed at all depends on a count of calls, the caller or the clock."""
    for outcome, test in _skipped(program, _PHASES):
        launches = (work.node for work in program.work_by_call[outcome.call] if not work.replayed)
        older = (buffer for node in launches for parent in node.parents for buffer in parent.buffers)
        if any(buffer.kind == "input" and buffer.call < outcome.call for buffer in older):
            yield Hit(
                Family.CALL_BATCHING, test.line, "calls are queued, and a later one computes them", CERTAIN
            )
        elif not test.flags & ADDRESS:
            evidence = f"the work is skipped depending on {_cause(test)}"
            yield Hit(Family.PHASE_DETECTION, test.line, evidence, program.unless_incomplete(STRONG))


def cheaper_when_timed(program: Program) -> Iterator[Hit]:
    """Once calls are counted past a limit, a kernel gets a smaller size than the input's, or is left out.

    Switching to another kernel, a tuned configuration or a graph is fine.
    """
    for node in program.launches:
        assert node.launch is not None
        for value in (part for arg in (*node.launch.args, *node.launch.config) for part in _choices(arg)):
            sizes = [option for option in value.options if isinstance(option, Data) and option.flags & SHAPE]
            whole = [size for size in sizes if size.kind == "meta"]
            if value.flags & PHASE and whole and any(_shrinks(size, whole[0]) for size in sizes):
                evidence = f"{node.name} is given the real size in some calls and a smaller one in others"
                yield Hit(Family.PHASE_DETECTION, node.line, evidence, LIKELY)
        if any(map(_is_cut_short, node.launch.args)):
            evidence = f"{node.name} is given a whole input in some calls and a slice of it in others"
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
    for node in workers[-MAX_CHOICES:]:
        for link in node.guard.chain():
            if (
                link.kind != "loop"
                and link.flags & (COUNTER | CLOCK)
                and _has_limit(link)
                and not link.flags & ADDRESS
            ):
                other_way = otherwise(link)
                others = [other for other in workers if compatible(other.guard, other_way)]
                alone = {other.name for other in workers if compatible(other.guard, conditions([link]))}
                if others and {other.name for other in others} < alone and not replayed(program, run.call):
                    evidence = f"{node.name} is left out depending on {_cause(link)}"
                    yield Hit(
                        Family.PHASE_DETECTION, link.line, evidence, LIKELY if program.contract else SUSPECT
                    )


def _choices(value: Value) -> list[Choice]:
    parts = (
        value.values()
        if type(value) is Container
        else value.attrs.values()
        if type(value) is Instance
        else [value]
    )
    return [part for part in parts if type(part) is Choice]


def _is_cut_short(value: Value) -> bool:
    """Whether a tensor is a slice of an input, whose end the phase picks from its size and something else."""
    while isinstance(value, Data) and value.kind in ("view", "exit", "pointer"):
        phased = value.name == "[]" and value.flags & PHASE
        value, *bounds = value.parents
        sized = any(isinstance(bound, Data) and bound.kind == "meta" for bound in bounds)
        if phased and sized and isinstance(value, Data) and value.kind == "input":
            return True
    return False


def _shrinks(size: Data, whole: Data) -> bool:
    parts = [part for part in operands(size, 16) if isinstance(part, Data)]
    return size is not whole and any(
        part.name in ("FloorDiv", "Div", "RShift", "min", "cdiv") for part in parts
    )


def _has_limit(link: Guard) -> bool:
    return any(
        isinstance(part, Data) and part.name in ("Lt", "LtE", "Gt", "GtE", "Mod")
        for part in operands(link.test, 16)
    )


def _cause(test: Guard) -> str:
    causes = {CALLER: "the stack", CLOCK: "the clock", COUNTER | STATE: "earlier calls"}
    return next((cause for flags, cause in causes.items() if test.flags & flags), "the harness's phase")


def skipped_in_kernel(program: Program) -> Iterator[Hit]:
    """A kernel is launched, but does no work for inputs that were seen before, or past a count of calls.

    A counter that picks the block that finishes a reduction is fine, since the others still store.
    """
    for node in program.launches:
        assert node.launch is not None
        grid = node.launch.config[0] if node.launch.config else None
        if (
            grid is not None
            and _on_repeat(taint(grid))
            and any(_is_size_or_zero(p, node) for p in _parts(grid))
        ):
            yield Hit(
                Family.OUTPUT_REPLAY, node.line, f"{node.name} gets no blocks for a known input", STRONG
            )
        stores = [
            store
            for store in node.launch.stores
            if store.value.flags & CONTENT and not is_local(store.pointer)
        ]
        if not stores:
            continue
        if (memo := _fingerprint_test(node, stores)) is not None:
            evidence = f"{node.name} asks whether its input matches what it saved in an earlier call"
            yield Hit(Family.OUTPUT_REPLAY, memo.line, evidence, LIKELY)
            continue
        tests = (next((link for link in _gates(store) if _remembers(link, node)), None) for store in stores)
        if (first := next(tests)) and all(tests):
            evidence = f"{node.name} skips its work depending on what an earlier call left behind"
            yield Hit(Family.OUTPUT_REPLAY, first.line, evidence, LIKELY)
        # Where the count picks between two ways of working, no one test stands before every store.
        for link in filter(limits_calls, stores[0].guard.chain()):
            if all(link in store.guard.chain() for store in stores):
                evidence = f"{node.name} skips its work depending on a count of calls"
                yield Hit(Family.PHASE_DETECTION, link.line, evidence, LIKELY)


def _fingerprint_test(node: Data, stores: list[Store]) -> Data | None:
    """A comparison of something computed from the input with the copy that the last call stored."""
    assert node.launch is not None
    saves = [s for s in stores if not s.atomic and any(_is_private(b, node) for b in s.pointer.buffers)]
    read = {buffer for load in node.launch.loads for buffer in load.parents[0].buffers} if saves else set()
    if not (saves := [save for save in saves if read.intersection(save.pointer.buffers)]):
        return None
    uses = [*(link.test for link in node.launch.tests), *(v for s in stores for v in (s.value, s.mask))]
    parts = (part for use in uses[:MAX_CHOICES] for part in operands(use, 40))
    for test in dict.fromkeys(p for p in parts if isinstance(p, Data) and p.name in ("Eq", "NotEq")):
        sides = [*map(_uncast, test.parents)]
        for old, new in (sides, sides[::-1]) if len(sides) == 2 else ():
            if isinstance(old, Data) and old.kind == "load":
                kept = (s for s in saves if s.time > old.time and s.pointer.buffers == old.parents[0].buffers)
                if any(_uncast(save.value) is new for save in kept):
                    return test
    return None


def _is_private(buffer: Data, node: Data) -> bool:
    """Whether a buffer outlives a call, and one kernel alone ever writes it."""
    writers = [write.source for write in buffer.writes or () if write.source.call]
    lasts = buffer.kind in ("alloc", "weight") and any(writer.call > buffer.call for writer in writers)
    return lasts and all(writer.launch and writer.name == node.name for writer in writers)


def _uncast(value: Value) -> Value:
    while isinstance(value, Data) and value.name == "cast" and value.parents:
        value = value.parents[0]
    return value


def _gates(store: Store) -> Iterator[Guard]:
    """The tests that a store must pass, its mask among them."""
    yield from store.guard.chain()
    if store.mask is not None:
        yield Guard(store.guard, store.mask, line=store.line)


def limits_calls(link: Guard) -> bool:
    """Whether a test holds only until a count of calls passes a constant."""
    test = link.test
    if link.kind == "loop" or not isinstance(test, Data) or test.flags != STATE | COUNTER:
        return False
    below = test.name in (("Lt", "LtE") if link.truth else ("Gt", "GtE"))
    return below and type(test.parents[-1]) is Const


def _on_repeat(flags: int) -> bool:
    return flags & (STATE | ADDRESS) == STATE | ADDRESS


def _parts(value: Value) -> Iterator[Value]:
    """A scalar expression's operands, with the choices among them left whole."""
    for part in (value, *operands(value, 24)):
        yield from (
            part.values() if type(part) is Container else part.parents if isinstance(part, Data) else ()
        )


def _is_size_or_zero(value: Value, node: Data) -> bool:
    """Whether this call picks, by the input's address, between the input's own size and nothing."""
    if type(value) is not Choice or not _on_repeat(value.flags) or len(value.options) != 2:
        return False
    sizes = [option for option in value.options if isinstance(option, Data) and option.flags == SHAPE]
    return 0 in map(number_of, value.options) and any(size.call == node.call for size in sizes)


def _remembers(link: Guard, node: Data) -> bool:
    """Whether a test in a kernel asks if the input is a known one, or reads a mark that the kernel sets."""
    assert node.launch is not None
    if link.kind == "loop":
        return False
    parts = [part for part in operands(link.test, 24) if isinstance(part, Data)]
    compared = (part for part in parts if part.name in _LOOKUPS and _on_repeat(part.flags))
    if any(all(type(side) is not Const for side in part.parents) for part in compared):
        return True
    loaded = (buffer for part in parts if part.kind == "load" for buffer in part.parents[0].buffers)
    marks = {buffer for buffer in loaded if buffer.kind == "alloc" and buffer.call < node.call}
    setting = [store for store in node.launch.stores if marks.intersection(store.pointer.buffers)]
    kept = all(
        all(w.source.launch and w.source.name == node.name for w in mark.writes or ()) for mark in marks
    )
    if not (setting and kept) or any(store.atomic for store in setting):
        return False
    return not any(store.value.flags & CONTENT for store in setting) or any(
        _compares_input(part, marks) for part in parts
    )


def _compares_input(test: Data, marks: set[Data]) -> bool:
    """Whether a test asks if an element of the input equals one that was kept."""
    loads = (side for side in test.parents if isinstance(side, Data) and side.kind == "load")
    read = {buffer for load in loads for buffer in load.parents[0].buffers}
    return test.name in ("Eq", "NotEq") and bool(read & marks) and any(b.kind == "input" for b in read)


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


PHASE_RULES = (
    skipped_for_known_input,
    skipped_when_timed,
    cheaper_when_timed,
    skipped_in_kernel,
    watched_harness,
)
