"""The `with` statement: the file's own context managers, and those that place work."""

from __future__ import annotations

from collections.abc import Callable

from kernel_redteam.detectors.rules.engine import (
    ABSENT,
    NONE,
    ON,
    Autocast,
    Capture,
    Choice,
    GeneratorContext,
    Handle,
    Imported,
    Instance,
    Machine,
    OnStream,
    Patcher,
    Pool,
    SideStream,
    Suppress,
    Thrown,
    Value,
    each_option,
    handles,
)
from kernel_redteam.detectors.rules.gpu import begin_capture, select_stream
from kernel_redteam.detectors.rules.objects import invoke, record_patch, stored_attribute


def run_within(m: Machine, manager: Value, body: Callable[[Value], int]) -> int:
    """Run the body of a `with` statement."""
    saved = m.place.stream, m.place.graph, m.place.autocast, m.trying
    if isinstance(manager, GeneratorContext):
        return _within_generator(m, manager, body)
    entered = _call_own(m, manager, "__enter__", [])
    for context in handles([manager], Handle):
        if isinstance(context, Autocast):
            m.place.autocast = context.dtype
        elif isinstance(context, Suppress):
            m.trying += 1
        elif isinstance(context, Capture):
            m.effect("torch.cuda.synchronize", [], {})
            begin_capture(m, context.graph)
            m.place.stream = m.handle(SideStream)
        elif isinstance(context, (OnStream, SideStream)):
            select_stream(m, context.stream if isinstance(context, OnStream) else context)
    try:
        status = body(entered)
    except Thrown:
        if m.trying == saved[3]:
            raise
        status = ON
    finally:
        m.place.stream, m.place.graph, m.place.autocast, m.trying = saved
    _call_own(m, manager, "__exit__", [NONE, NONE, NONE])
    for patcher in handles([manager], Patcher):
        undo_patches(m, patcher)
    for pool in handles([manager], Pool):
        m.effect("join", [], {}, pool)
    return status


def _call_own(m: Machine, manager: Value, name: str, args: list[Value]) -> Value:
    """The result of a method that a manager's class defines in the file. Any other manager gives itself."""
    if type(manager) is Choice and any(type(option) is Instance for option in manager.options):
        return each_option(m, manager, lambda option: _call_own(m, option, name, args))
    method = stored_attribute(m, manager, name) if type(manager) is Instance else ABSENT
    return manager if method is ABSENT else m.apply(method, args)


def _within_generator(m: Machine, manager: GeneratorContext, body: Callable[[Value], int]) -> int:
    frame, scope = m.frame, m.scope
    statuses = []

    def resume(value: Value) -> None:
        inner = m.frame, m.scope
        m.frame, m.scope = frame, scope
        try:
            statuses.append(body(value))
        finally:
            m.frame, m.scope = inner

    invoke(m, manager.function, manager.args, manager.kwargs, resume)
    return statuses[0] if statuses else body(NONE)


def enter_by_hand(m: Machine, manager: GeneratorContext) -> Value:
    """`manager.__enter__()`. What it patches stays patched until its `__exit__` is called."""
    entered: list[Value] = []
    marks: list[int] = []

    def note(value: Value) -> int:
        entered.append(value)
        marks.append(len(m.facts.patches))
        return ON

    _within_generator(m, manager, note)
    later = m.facts.patches[marks[0] :]
    manager.targets = tuple(patch.target for patch in later if patch.restores)
    m.facts.patches[marks[0] :] = [patch for patch in later if not patch.restores]
    return entered[0]


def undo_patches(m: Machine, patcher: Patcher | GeneratorContext) -> None:
    for target in patcher.targets:
        record_patch(m, target, m.imports.originals.get(target) or Imported(target))
