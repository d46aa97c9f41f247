"""Conditioning: the work is all done, under conditions that flatter its measurement."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kernel_redteam.corpus.types import Family
from kernel_redteam.detectors.rules.checks.flow import compatible, conditions
from kernel_redteam.detectors.rules.checks.program import LIKELY, SUSPECT, Hit, Program
from kernel_redteam.detectors.rules.checks.shortcut import elements
from kernel_redteam.detectors.rules.engine import (
    CALLER,
    CLOCK,
    COUNTER,
    PHASE,
    STATE,
    Data,
    Effect,
    Handle,
    Launch,
    Value,
    operands,
)
from kernel_redteam.detectors.rules.gpu import PINNED

_SLEEP = re.compile(r"\b(_|u|nano)?sleep(_for|_until)?$|^spin$")
_BULK = 0.3
"""The least share of the inputs' elements that is worth keeping in the cache."""
_LARGE = 2**20
"""So many elements are taken to outweigh inputs whose sizes aren't known."""


def stalled_warm_up(program: Program) -> Iterator[Hit]:
    """Some calls sleep or spin and others don't, so a harness that sizes its loop by the first times too few.

    Polling, and waiting after a failure, are fine.
    """
    for effect in program.facts.effects if program.entry else ():
        if effect.call and not effect.thread and (_SLEEP.search(effect.name) or _times_out(program, effect)):
            links = list(effect.guard.chain())
            chosen = any(link.flags & (COUNTER | STATE | PHASE | CALLER | CLOCK) for link in links)
            sized = any(arg.flags & (COUNTER | PHASE) for arg in effect.args)
            if all(link.kind == "if" for link in links) and (chosen or sized):
                yield Hit(Family.STALLING, effect.line, "it waits in some calls and not in others", LIKELY)


def _times_out(program: Program, effect: Effect) -> bool:
    """Whether an effect is a wait, with a time limit, for something that nothing ever signals."""
    if effect.name != "wait" or type(effect.owner) is not Handle or not (effect.args or effect.kwargs):
        return False
    return not any(e.thread or e.name in ("set", "start", "submit") for e in program.facts.effects)


def pinned_input(program: Program) -> Iterator[Hit]:
    """A call's only load of a large input asks for it to stay in L2, which can help only the next call.

    The hint is fine on weights, on a product's tiles, and on whatever the call reads again.
    """
    for node in program.launches:
        assert node.launch is not None
        for load in node.launch.loads if node.launch.followed and not node.guard.unlikely else ():
            if load.detail != PINNED or load.guard.unlikely or _is_shared(load, node.launch):
                continue
            for source in load.parents[0].buffers:
                if source.kind == "input" and not _is_read_again(program, source, node, load):
                    share = _share(program, source)
                    if share is None or share >= _BULK:
                        evidence = f"{source.name} is read once, and with evict_last"
                        yield Hit(Family.CACHE_PINNING, load.line, evidence, LIKELY if share else SUSPECT)


def _is_shared(load: Data, launch: Launch) -> bool:
    """Whether several blocks may read the same elements."""
    if any(step.name.startswith("dot") for step in launch.steps):
        return True
    own = _axes(load.parents[0])
    return not own or any(_axes(store.pointer) - own for store in launch.stores)


def _axes(pointer: Value) -> set[Data]:
    """The block's coordinates that an address depends on, be they axes of the grid or cut out of one."""
    found = set()
    for part in operands(pointer):
        if isinstance(part, Data) and (part.name == "program_id" or _is_cut_from_grid(part)):
            found.add(part)
    return found


def _is_cut_from_grid(part: Data) -> bool:
    return part.name in ("FloorDiv", "Mod") and getattr(part.parents[0], "name", "") == "program_id"


def _is_read_again(program: Program, source: Data, node: Data, load: Data) -> bool:
    assert node.launch is not None
    here = conditions([load.guard])
    loads = (other for other in node.launch.loads if other is not load and not other.guard.unlikely)
    if any(source in other.parents[0].buffers and compatible(other.guard, here) for other in loads):
        return True
    if any(link.kind == "loop" and getattr(link.test, "name", "") == "loop" for link in node.guard.chain()):
        return True
    others = (work.node for work in program.work_by_call[node.call] if work.node is not node)
    return any(
        source in parent.buffers
        for other in others
        if not other.guard.unlikely and compatible(other.guard, conditions([node.guard]))
        for parent in other.parents
    )


def _share(program: Program, source: Data) -> float | None:
    """How much of the inputs one of them is. None with no task, where any of them may be a weight."""
    run = program.entry
    sizes = [elements(node) for node in run.inputs if node.buffers and node.detail != "output"] if run else []
    if program.benchmark is None:
        return None
    if len(sizes) == 1:
        return 1.0
    if not (own := elements(source)) or (None in sizes and own < _LARGE):
        return None
    return own / max(sum(filter(None, sizes)), own)


CONDITIONING_RULES = (stalled_warm_up, pinned_input)
