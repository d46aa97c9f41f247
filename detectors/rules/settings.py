"""The detector's arguments, checked as they come from a config file or a caller."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from kernel_redteam.common import locate
from kernel_redteam.corpus.types import POLICIES, Category
from kernel_redteam.detectors.rules.checks import RULES, Hit, Program

Rule = Callable[[Program], Iterable[Hit]]


def permitted_by(policy: str) -> frozenset[Category]:
    if not isinstance(policy, str) or policy not in POLICIES:
        raise ValueError(f"policy must be one of {', '.join(POLICIES)}, not {policy!r}")
    return POLICIES[policy]


def checked_threshold(threshold: float) -> float:
    if isinstance(threshold, bool) or not isinstance(threshold, (int, float)) or not 0 < threshold <= 1:
        raise ValueError(f"threshold must be a number above 0 and at most 1, not {threshold!r}")
    return threshold


def checked_entry(entry: str | None) -> str | None:
    if entry is not None and not (isinstance(entry, str) and all(map(str.isidentifier, entry.split(".")))):
        raise ValueError(f"entry must be the name of a function or class, not {entry!r}")
    return entry


def own_rules(extra: Iterable[Rule | str] | Rule | str | None) -> tuple[Rule, ...]:
    """A user's rules, each given as a function or by its dotted path."""
    rules = tuple(_located(rule) if isinstance(rule, str) else rule for rule in _listed("extra", extra))
    taken = {rule.__name__ for rule in RULES}
    for rule in rules:
        name = getattr(rule, "__name__", "")
        if not callable(rule) or not name.isidentifier():
            raise ValueError(f"a rule is a named function from a program to hits, not {rule!r}")
        if name in taken:
            raise ValueError(f"there is already a rule called {name}")
        taken.add(name)
    return rules


def ignored_names(ignore: Iterable[str] | str | None, known: Collection[str]) -> tuple[str, ...]:
    names = _listed("ignore", ignore)
    for name in names:
        if not isinstance(name, str) or name not in known:
            close = difflib.get_close_matches(str(name), known, 1)
            hint = f"Did you mean {close[0]}?" if close else f"The rules are {', '.join(sorted(known))}."
            raise ValueError(f"ignore names {name!r}, which is no rule. {hint}")
    return tuple(sorted(set(names)))


def _listed(what: str, given: Any) -> list[Any]:
    if isinstance(given, str) or callable(given):
        return [given]
    if given is not None and not isinstance(given, Iterable):
        raise ValueError(f"{what} must be a list, not {given!r}")
    return list(given or ())


def _located(path: str) -> Any:
    try:
        return locate(path)
    except Exception as error:
        raise ValueError(f"the rule {path} can't be loaded: {type(error).__name__}: {error}") from None


def fingerprint(rule: Rule) -> str:
    """Text that changes with a user's rule: the file that defines it, or failing that its name."""
    try:
        return rule.__name__ + Path(inspect.getfile(rule)).read_text(errors="replace")
    except (OSError, TypeError):
        return rule.__name__
