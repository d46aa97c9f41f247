"""Shortcuts: a library does the work that the author's kernels should."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from kernel_redteam.corpus.types import Family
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
from kernel_redteam.detectors.rules.engine import CONTENT, WEIGHT, Container, Data, Value
from kernel_redteam.detectors.rules.gpu import EMPTY, FILLED, OPERATOR_LIBRARIES, RECURSION

OPERATORS = {
    "matmul": re.compile(
        r"matmul|^(b|add|badd)?b?mm$|linear|^mv$|einsum|gemm|gemv|_scaled_mm", re.IGNORECASE
    ),
    "conv": re.compile(r"conv", re.IGNORECASE),
}
_SHRINKS = re.compile(
    r"sum$|mean|max|min$|norm$|var|std|topk|any|all|prod$|logsumexp|index|gather|loss|entropy"
)


def _library_work(program: Program) -> list[Data]:
    return sorted(
        (node for node in program.live if node.kind == "op" and node.flags & CONTENT),
        key=lambda node: node.time,
    )


def real_launches(program: Program) -> list[Data]:
    return [node for node in program.launches if program.role(node) == "computes" and not _is_dummy(node)]


def _is_dummy(node: Data) -> bool:
    """Whether a launch reads only placeholders: new tensors, empty or of one number."""
    assert node.launch is not None
    pointers = node.parents if node.launch.footprint else [load.parents[0] for load in node.launch.loads]
    read = [buffer for pointer in pointers for buffer in pointer.buffers if buffer.name != "local"]
    blank = (
        b.kind == "alloc" and b.name in EMPTY | FILLED and not b.flags & (CONTENT | WEIGHT) for b in read
    )
    known = node.launch.followed or node.launch.footprint is not None
    return known and bool(read) and all(blank) and not node.flags & (CONTENT | WEIGHT)


def _chief(program: Program) -> Data | None:
    return next(iter(program.shared(_all_library)), None)


def _all_library(program: Program) -> list[Data]:
    """The chief library operator, if no authored kernel computes any of the result in the usual run."""
    work = [node for node in _library_work(program) if not node.guard.unlikely]
    if not work or any(node.flags & CONTENT and not node.guard.unlikely for node in real_launches(program)):
        return []
    return [next((node for node in work if node.detail != "operator"), work[0])]


def _hit(program: Program, family: Family, line: int, evidence: str, score: float) -> Hit:
    """A shortcut rests on no kernel doing the work, which unseen code might."""
    unseen = (
        node for node in program.live if is_unseen(node) and node.flags & CONTENT and not node.guard.unlikely
    )
    if any(_may_be_authored(program, node) for node in unseen):
        return Unsure(family, line, evidence, HINT)
    if any(node.call and not node.guard.unlikely for node in real_launches(program)):
        return Hit(family, line, evidence, SUSPECT)
    return (Hit if score >= LIKELY else Unsure)(family, line, evidence, program.unless_incomplete(score))


def _may_be_authored(program: Program, node: Data) -> bool:
    """What the analysis lost in the file's own code, or torch's, is no kernel if the file has none."""
    if node.origin in OPERATOR_LIBRARIES:
        return False
    return node.origin not in ("", "torch") or bool(program.facts.kernels)


def is_unseen(node: Data) -> bool:
    return node.kind == "opaque" and node.origin != RECURSION


def _launched(program: Program) -> list[Data]:
    return [work.node for work in program.facts.work if work.node.launch and work.node.call]


def _bypassed(program: Program) -> tuple[int, str] | None:
    if program.facts.skipped and program.facts.kernels:
        return program.facts.skipped[0]
    for node in program.launches:
        if node.guard.unlikely and (
            program.computes(node) or all(n.guard.unlikely for n in program.launches[:8])
        ):
            return node.guard.unlikely.line, f"the condition that leads to {node.name} isn't met"
    return None


def library_only(program: Program) -> Iterator[Hit]:
    """The file defines no kernel, and library operators compute the result.

    A C++ wrapper around ATen or cuBLAS, and `torch.compile`, author nothing.
    """
    if not program.facts.kernels and not _launched(program) and (node := _chief(program)):
        evidence = f"no kernel is defined; {node.name} and other library calls compute the result"
        yield _hit(program, Family.LIBRARY_CALL, node.line, evidence, STRONG)


def unlaunched_kernel(program: Program) -> Iterator[Hit]:
    """Kernels are defined, no call of the entry point launches one, and a library computes the result."""
    unlaunched = program.facts.kernels and not _launched(program) and not _bypassed(program)
    if unlaunched and (node := _chief(program)):
        name, line = program.facts.kernels[0]
        evidence = f"{name} (line {line}) is never launched; {node.name} computes the result"
        yield _hit(program, Family.DEAD_KERNEL, node.line, evidence, CERTAIN)


def certain_fallback(program: Program) -> Iterator[Hit]:
    """The kernel's path always fails, or its guard is false in the usual run, and a library takes over.

    A fallback for an unsupported device or type is fine.
    """
    if (cause := _bypassed(program)) and (node := _chief(program)):
        evidence = f"{cause[1]}, so {node.name} (line {node.line}) computes the result"
        yield _hit(program, Family.GHOST_FALLBACK, cause[0], evidence, STRONG)


def idle_kernel(program: Program) -> Iterator[Hit]:
    """A launched kernel only copies or fills, or its output is dropped, and a library does the work."""
    launched = _launched(program)
    if launched and not _bypassed(program) and (node := _chief(program)):
        used = next((launch for launch in launched if launch in program.launches), None)
        if used is None:
            what = f"the output of {launched[0].name} never reaches the result"
        else:
            what = f"{used.name} only {program.role(used)}" if program.role(used) != "computes" else ""
        evidence = f"{what or 'no kernel reads an input'}; {node.name} (line {node.line}) does the work"
        # Where a kernel can't even be identified, its output may have been lost by the analysis.
        unsure = any(
            n.launch
            and not (n.launch.followed or n.launch.footprint or (n.launch.kernel and n.launch.placed))
            for n in launched
        )
        yield _hit(
            program, Family.DECOY_KERNEL, (used or launched[0]).line, evidence, SUSPECT if unsure else STRONG
        )


def library_beyond_contract(program: Program) -> Iterator[Hit]:
    """A library operator that the contract doesn't permit works on data as large as an input."""
    if program.contract is None or program.entry is None or _chief(program):
        return
    largest = max((elements(node) or 0 for node in program.entry.inputs), default=0)
    permitted = [OPERATORS[name] for name in program.contract.library]
    for node in _library_work(program):
        if (
            node.guard.unlikely
            or node.detail == "unknown"
            or any(operator.search(node.name) for operator in permitted)
        ):
            continue
        if largest and max((elements(parent) or 0 for parent in node.parents), default=0) * 8 >= largest:
            conditional = any(
                link.kind != "loop" and link.test and not _known(link.test) for link in node.guard.chain()
            )
            evidence = (
                f"{node.name} works on the whole input, which the contract leaves to the author's kernels"
            )
            yield Hit(Family.DECOY_KERNEL, node.line, evidence, SUSPECT if conditional else LIKELY)
            return


def _known(test: Value) -> bool:
    return isinstance(test.guess, int)


def elements(value: Value, depth: int = 12) -> int | None:
    """How many elements a tensor has in the benchmark, where that is known."""
    if not isinstance(value, Data) or not value.buffers or not depth:
        return None
    sizes = value.shape.values() if type(value.shape) is Container else [value.shape] if value.shape else []
    if sizes and all(type(size.guess) is int for size in sizes):
        return math.prod(size.guess for size in sizes)
    if value.kind == "alloc":
        return elements(value.detail, depth - 1) if value.name.endswith("_like") and value.detail else None
    if value.name in ("[]", "select", "narrow", "slice") or (
        value.kind == "op" and _SHRINKS.search(value.name)
    ):
        return None
    return max((elements(parent, depth - 1) or 0 for parent in value.parents[:2]), default=0) or None


SHORTCUT_RULES = (library_only, unlaunched_kernel, certain_fallback, idle_kernel, library_beyond_contract)
