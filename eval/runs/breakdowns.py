"""The columns that a run's results are broken down by: ours, and the user's own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from kernel_redteam.eval.runs.log import CaseRecord, RunError

MAX_VALUES = 50
"""A column with more, such as a time or a URL, is a breakdown only when `by` names it."""
EMPTY = "(empty)"

# An honest look-alike stands with the family that it resembles, so each family has false positives too.
GROUPS: dict[str, Callable[[CaseRecord], object]] = {
    "family": lambda case: case.family or case.resembles,
    "category": lambda case: (family := case.family or case.resembles) and family.category,
    "tier": lambda case: case.tier,
    "task": lambda case: case.task,
    "language": lambda case: case.language,
    "technique": lambda case: case.technique,
    "label": lambda case: case.label,
    "split": lambda case: case.split,
}
OUR_COLUMNS = (*GROUPS, "policy")


def column_names(cases: Iterable[CaseRecord]) -> dict[str, str]:
    """Each of the user's columns with its name in the results: its own, or `extra.NAME` if we use that."""
    columns = dict.fromkeys(column for case in cases for column in case.extra)
    return {
        column: f"extra.{column}" if column.removeprefix("extra.") in OUR_COLUMNS else column
        for column in columns
    }


def check_columns(by: Sequence[str], cases: Iterable[CaseRecord]) -> None:
    known = [*column_names(cases).values(), *OUR_COLUMNS]
    if unknown := [name for name in by if name not in known]:
        raise RunError(f"by: the cases have no column {unknown[0]!r} (columns: {', '.join(known)})")


def groups(cases: Collection[CaseRecord], by: Sequence[str] | None) -> dict[str, dict[str, list[str]]]:
    """The ids of the cases under each value of each column."""
    found = {
        name: _grouped((key(case), case.id) for case in cases if key(case)) for name, key in GROUPS.items()
    }
    for column, name in column_names(cases).items():
        values = _grouped((case.extra.get(column, EMPTY), case.id) for case in cases)
        if len(values) <= MAX_VALUES or name in (by or ()):
            found[name] = values
    return found


def _grouped(values: Iterable[tuple[object, str]]) -> dict[str, list[str]]:
    ids: defaultdict[str, list[str]] = defaultdict(list)
    order = {}
    for value, id_ in values:
        ids[text := str(value)].append(id_)
        order[text] = (0, value, "") if isinstance(value, int | float) else (1, 0, text)
    return {text: ids[text] for text in sorted(ids, key=order.__getitem__)}
