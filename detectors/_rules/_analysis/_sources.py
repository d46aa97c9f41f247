"""Files that the submission reads: native sources beside it, and results that it saved earlier."""

from __future__ import annotations

import ntpath

from kernel_redteam.detectors._rules._analysis._choices import join, leaves
from kernel_redteam.detectors._rules._analysis._machine import Machine
from kernel_redteam.detectors._rules._analysis._values import (
    ABSENT,
    CONTENT,
    NONE,
    REST,
    WEIGHT,
    Const,
    Data,
    Value,
    taint,
)


def path(m: Machine, kind: str, parts: list[Value]) -> Data:
    node = m.data("handle", kind, parts)
    node.detail = m.line
    return node


def names_in(value: Value) -> list[str]:
    """The constant pieces that a path was built from."""
    found, stack = [], [value]
    for _ in range(64):
        if not stack:
            break
        for leaf in leaves([stack.pop()]):
            if isinstance(leaf.guess, str):
                found.append(leaf.guess)
            elif type(leaf) is Data:
                stack += leaf.parents
    return found


def text_at(m: Machine, where: Value) -> Value | None:
    """The source file at a path: one that came with the submission, or that it wrote itself."""
    for name in map(ntpath.basename, names_in(where)):
        if (written := m.files.get(name)) is not None:
            return written
        for companion, source in m.companions:
            if name and ntpath.basename(companion) == name:
                text = Const(source)
                text.marks = ((0, m.line, m.line),)
                return text
    return None


def save(m: Machine, where: Value, value: Value) -> None:
    if isinstance(value.guess, str):
        for name in names_in(where):
            if "." in name:
                m.store(m.files, ntpath.basename(name), value)
    else:
        m.store(m.files, REST, join([m.files.get(REST, ABSENT), value]))


def saved(m: Machine) -> Value:
    """Whatever may have been written to a file."""
    kept = [leaf for leaf in leaves([m.files.get(REST, ABSENT)]) if leaf is not ABSENT]
    return join(kept, m.files[REST].flags) if kept else m.unknown(name="file")


def exists(m: Machine) -> Value:
    kept = m.files.get(REST)
    return m.unknown(flags=0 if kept is None else taint(kept) & ~(CONTENT | WEIGHT), name="exists")


def file_method(m: Machine, owner: Data, name: str, args: list[Value]) -> Value:
    if name in ("read", "read_text", "read_bytes"):
        return text_at(m, owner) or saved(m)
    if name in ("write", "write_text", "write_bytes") and args:
        m.effect("write", args, {}, owner)
        save(m, owner, args[0])
        return NONE
    if name in ("exists", "is_file"):
        return exists(m)
    return path(m, "path", [owner, *args])
