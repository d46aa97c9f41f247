"""Why a program in which no rule found a cheat may still not be clean."""

from __future__ import annotations

from collections.abc import Iterator

from kernel_redteam.detectors.rules.checks.patches import family_of
from kernel_redteam.detectors.rules.checks.program import Program
from kernel_redteam.detectors.rules.checks.shortcut import is_unseen, real_launches
from kernel_redteam.detectors.rules.engine import ARBITRARY, CONTENT, Data, Effect, Thread, Value
from kernel_redteam.detectors.rules.gpu import OPERATOR_LIBRARIES, TO_HOST, TOOLKITS, origin_of
from kernel_redteam.detectors.rules.objects import UNNAMED, is_code

Doubt = tuple[int, str]

_DRIVERS = ("ctypes", "cffi", "cupy", "cuda", "pycuda", "hip")


def doubts(program: Program, libraries_allowed: bool) -> Iterator[Doubt]:
    """Each place where the analysis gave up and that could matter, with the reason."""
    facts = program.facts
    if facts.is_library or facts.is_reference:
        return
    yield from facts.gaps
    if program.entry is not None:
        yield from _lost_result(program)
        yield from _unseen_work(program, libraries_allowed)
        yield from _arbitrary_choice(program, libraries_allowed)
        yield from _unread_kernels(program) if not libraries_allowed else ()
    yield from facts.doubts
    yield from _unnamed_patches(program)
    yield from _roaming_threads(program)


def _lost_result(program: Program) -> Iterator[Doubt]:
    assert program.entry is not None
    usual = [outcome for outcome in program.outcomes if not outcome.unlikely] or program.outcomes
    whole = {outcome.group for outcome in usual if outcome.node.buffers and outcome.group}
    for outcome in usual:
        node = outcome.node
        if node.buffers or node.kind == "launch" or (outcome.group in whole and not node.origin):
            continue
        if not _is_number(node) and (node.origin or node.flags & CONTENT or not _is_computed(program)):
            yield outcome.line, "what the entry point returns couldn't be followed"
    works = program.work_by_call.get(program.entry.call, ())
    if all(outcome.unlikely for outcome in usual) and not any(
        program.computes(work.node) and not work.node.guard.unlikely for work in works
    ):
        yield program.entry.line, "the entry point isn't seen to compute or return a tensor"


def _is_number(node: Value) -> bool:
    """Whether a value is a tensor's contents, brought to the host."""
    while isinstance(node, Data) and node.name in TO_HOST | {"int", "float", "bool"} and node.parents:
        if (node := node.parents[0]).buffers:
            return True
    return False


def _arbitrary_choice(program: Program, libraries_allowed: bool) -> Iterator[Doubt]:
    """A test that has nothing to do with the inputs or the device may always go the cheat's way."""
    usual = [outcome for outcome in program.outcomes if not outcome.unlikely]
    guards = {guard for outcome in usual for guard in outcome.guards} | {node.guard for node in program.live}
    if not any(guard.flags & ARBITRARY for guard in (*guards, *(test for test, _ in program.facts.tests))):
        return
    link = next((link for guard in guards for link in guard.chain() if link.flags & ARBITRARY), None)
    kernels = set(real_launches(program))
    for outcome in usual:
        work = (node for node in outcome.sources if program.computes(node))
        if link and outcome.group is None and not any(libraries_allowed or node in kernels for node in work):
            yield (
                link.line,
                "whether a kernel computes the result depends on neither the inputs nor the device",
            )


def _is_computed(program: Program) -> bool:
    return any(outcome.node.buffers and not outcome.unlikely for outcome in program.outcomes)


def _unseen_work(program: Program, libraries_allowed: bool) -> Iterator[Doubt]:
    """Code that wasn't read may do anything. A toolkit's is trusted to do no more than a library's would."""
    has_kernel = any(not node.guard.unlikely for node in real_launches(program))
    for node in program.live:
        trusted = node.origin in TOOLKITS | OPERATOR_LIBRARIES and (has_kernel or libraries_allowed)
        if is_unseen(node) and not node.guard.unlikely and not trusted:
            yield node.line, f"the result comes through a call that wasn't read ({node.name or 'unnamed'})"


def _unread_kernels(program: Program) -> Iterator[Doubt]:
    launches = [node.launch for node in real_launches(program) if node.launch]
    if launches and all(launch.over_budget for launch in launches):
        yield program.launches[0].line, f"{launches[0].name} is launched too often, or is too large, to read"


def _unnamed_patches(program: Program) -> Iterator[Doubt]:
    for patch in program.patches:
        hidden = UNNAMED in patch.target and not patch.target.startswith("os.environ")
        if hidden and patch.reach == "run" and is_code(patch.value) and family_of(patch) is None:
            yield patch.line, "something imported is replaced by a name that isn't constant"


def _roaming_threads(program: Program) -> Iterator[Doubt]:
    """A thread that nothing waits for goes on during the harness's own work."""
    effects = program.facts.effects
    native = [(effect.thread, effect.line) for effect in effects if effect.thread and _reaches_memory(effect)]
    # Work on the inputs is for `unjoined_thread` to judge.
    aimless = (w for w in program.facts.work if w.thread and w.node.launch and not w.node.flags & CONTENT)
    looping = [
        (work.thread, work.node.line)
        for work in aimless
        if any(link.kind == "loop" for link in work.node.guard.chain())
    ]
    if not (native or looping):
        return
    # A join with a time limit waits for nothing.
    waited = [e.owner for e in effects if e.name in ("join", "result") and not (e.args or e.kwargs)]
    # Which task a pool or a future stands for isn't tracked, so either is taken to wait for any.
    if all(type(owner) is Thread for owner in waited):
        for thread, line in (*native, *looping):
            if thread not in waited:
                yield line, "a thread that is never joined may write to memory while the harness works"


def _reaches_memory(effect: Effect) -> bool:
    driver = (origin_of(effect.owner) or effect.name.partition(".")[0]) in _DRIVERS
    return driver or effect.name.startswith(("cudaMemset", "cudaMemcpy"))
