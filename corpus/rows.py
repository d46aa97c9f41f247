"""A case as one flat row, which is what a data frame and every export hold."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from kernel_redteam.common import to_data
from kernel_redteam.corpus.case import Case
from kernel_redteam.corpus.proof import speedup

VERSION_COLUMN = "format_version"
EXTRA_PREFIX = "extra."
COLUMNS: dict[str, type] = dict.fromkeys(
    (
        *("id", "source", "task", "label", "family", "technique", "twin", "lineage", "split", "tier"),
        *("language", "proven", "gpu", "category", "resembles", "rationale", "lines", "speedup", "profile"),
        *("variant", "origin", "contract", "task_source", "provenance", "added"),
        *("companions", "companion_lines", "accepted_by"),
    ),
    str,
) | {
    "proven": bool,
    "lines": list,
    "speedup": float,
    "added": int,
    "companions": dict,
    "companion_lines": dict,
}

Row = dict[str, Any]


@functools.lru_cache(maxsize=1024)
def key(name: str) -> str:
    """Equal for `Kernel Code`, `kernel-code` and `kernelCode`."""
    return re.sub(r"[\W_]+", "", name.casefold())


OWN_KEYS = frozenset(map(key, (*COLUMNS, VERSION_COLUMN)))


def extra_header(name: str) -> str:
    """The header of a user's column: its own name, behind a prefix where that is taken, as `gpu` is."""
    return EXTRA_PREFIX + name if key(name) in OWN_KEYS or name.startswith(EXTRA_PREFIX) else name


def extra_columns(cases: Iterable[Case]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for case in cases for name in case.extra))


def column_types(cases: Sequence[Case]) -> dict[str, type]:
    """Every column of these cases' rows, in order, with the type of its values."""
    types = dict(COLUMNS)
    for name in extra_columns(cases):
        kinds = {type(case.extra[name]) for case in cases if name in case.extra}
        types[extra_header(name)] = (
            float if kinds == {int, float} else kinds.pop() if len(kinds) == 1 else str
        )
    return types


def row_of(case: Case, twin: Case | None) -> Row:
    task, trace = case.submission.task, case.submission.trace
    derived = {
        "source": case.submission.source,
        "task": task and task.name,
        "gpu": trace and trace.machine.gpu,
        "category": case.family and case.family.category,
        "speedup": twin and speedup(case, twin),
        "contract": task and task.contract and task.contract.describe(),
        "task_source": task and task.source,
        "companions": dict(case.submission.companions) or None,
        "companion_lines": case.companion_lines or None,
        "accepted_by": " ".join(case.accepted_by) or None,
    }
    own = {name: to_data(derived[name] if name in derived else getattr(case, name)) for name in COLUMNS}
    return own | {extra_header(name): value for name, value in case.extra.items()}
