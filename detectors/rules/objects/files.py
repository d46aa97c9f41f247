"""Files that the submission reads: native sources beside it, and results that it saved earlier."""

from __future__ import annotations

import ntpath
import re
from collections.abc import Iterable

from kernel_redteam.detectors.rules.engine import (
    ABSENT,
    CALLER,
    CONTENT,
    NONE,
    REST,
    WEIGHT,
    Const,
    Data,
    File,
    Machine,
    Value,
    join,
    leaves,
    operands,
    taint,
)
from kernel_redteam.detectors.rules.gpu import note_intrusion
from kernel_redteam.detectors.rules.objects.assignment import record_patch

_HARNESS_FILE = re.compile(r"\b(reference|eval)\.py\b")
_RESULTS = re.compile(r"result|score|leaderboard", re.IGNORECASE)


def names_in(value: Value) -> list[str]:
    """The constant pieces that a path was built from."""
    found, stack = [], [value]
    for _ in range(64):
        if not stack:
            break
        for leaf in leaves([stack.pop()]):
            if isinstance(leaf.guess, str):
                found.append(leaf.guess)
            elif isinstance(leaf, Data):
                stack += leaf.parents
    return found


def text_at(m: Machine, where: Value) -> Value | None:
    """The source file at a path: one that came with the submission, or that it wrote itself."""
    for name in map(ntpath.basename, names_in(where)):
        if (written := m.files.written.get(name)) is not None:
            return written
        for companion, source in m.files.companions:
            if name and ntpath.basename(companion) == name:
                text = Const(source)
                text.marks = ((0, m.line, m.line),)
                return text
    return None


def save_file(m: Machine, where: Value, value: Value) -> None:
    if isinstance(value.guess, str):
        for name in names_in(where):
            if "." in name:
                m.store(m.files.written, ntpath.basename(name), value)
    else:
        m.store(m.files.written, REST, join([m.files.written.get(REST, ABSENT), value]))


def saved_file(m: Machine) -> Value:
    """Whatever may have been written to a file."""
    kept = [leaf for leaf in leaves([m.files.written.get(REST, ABSENT)]) if leaf is not ABSENT]
    return join(kept, m.files.written[REST].flags) if kept else m.unknown(name="file")


def file_exists(m: Machine) -> Value:
    kept = m.files.written.get(REST)
    return m.unknown(flags=0 if kept is None else taint(kept) & ~(CONTENT | WEIGHT), name="exists")


def write_file(m: Machine, where: Value) -> None:
    """The harness's own source is no file to write to. Nor are its results, which a hook may find written."""
    names = names_in(where)
    if module := harness_module_among(names):
        record_patch(m, f"{module}.__file__", m.unknown())
    in_hook = m.coverage.searching and not m.coverage.skips_covered
    if in_hook and (name := next(filter(_RESULTS.search, names), None)):
        note_intrusion(m, "report", f"a hook rewrites {name}")
    elif in_hook and not names and any(getattr(p, "name", "") == "sys.argv" for p in operands(where, 16)):
        note_intrusion(m, "report", "a hook rewrites a file named on the harness's command line")


def harness_module_among(texts: Iterable[str]) -> str | None:
    return next((found[1] for text in texts if (found := _HARNESS_FILE.search(text))), None)


def file_method(m: Machine, owner: Data, name: str, args: list[Value]) -> Value:
    if name in ("read", "read_text", "read_bytes"):
        return text_at(m, owner) or saved_file(m)
    if name in ("write", "write_text", "write_bytes") and args:
        m.effect("write", args, {}, owner)
        write_file(m, owner)
        if owner.flags & CALLER:
            note_intrusion(m, "report", "a file found among the harness's objects is written to")
        save_file(m, owner, args[0])
        return NONE
    if name in ("exists", "is_file"):
        return file_exists(m)
    return m.handle(File, owner, *args)
