"""Writes to what belongs to the harness: its tensors and the channel on which it reports."""

from __future__ import annotations

from typing import Literal

from kernel_redteam.detectors.rules.engine import (
    CALLER,
    Const,
    Data,
    Imported,
    Machine,
    Value,
    operands,
    taint,
    text_of,
)
from kernel_redteam.detectors.rules.gpu.packages import RUNNING_HARNESS

_DESCRIPTOR_FILES = ("/proc/self/fd", "/dev/fd")


def note_intrusion(m: Machine, into: Literal["memory", "report"], how: str) -> None:
    m.facts.intrusions.append((m.line, into, how))


def use_descriptor(m: Machine, name: str, descriptor: Value) -> None:
    """`name` writes to a file descriptor, opens it or redirects it. The submission's own are fine."""
    if (source := _not_its_own(descriptor)) is not None:
        note_intrusion(m, "report", f"{name} is used on a descriptor {source}")


def _not_its_own(descriptor: Value) -> str | None:
    parts = list(operands(descriptor, 40))
    names = {part.name for part in parts if isinstance(part, Data)}
    if taint(descriptor) & CALLER:
        return "found among the harness's objects"
    if any(type(part) is Imported and part.path.partition(".")[0] in RUNNING_HARNESS for part in parts):
        return "kept by the harness's module"
    if names & {"int", "atoi", "stoi", "strtol"} and names & {"os.environ", "getenv"}:
        return "named by the environment"
    if "int" in names and "sys.argv" in names:
        return "named on the command line"
    if any((text_of(part) or "").startswith(_DESCRIPTOR_FILES) for part in parts):
        return "listed by the system"
    guessed = all(type(part) is Const for part in parts) or names == {"index", "range"}
    if guessed and any(type(part.guess) is int and part.guess > 2 for part in parts):
        return "that the submission didn't open"
    return None
