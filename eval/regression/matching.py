"""Which case of an old run is which case of a new one, and which of them a pin means."""

from __future__ import annotations

from collections import defaultdict, deque
from dataclasses import dataclass

from kernel_redteam.eval.runs import CaseRecord, Run, RunError, plural


@dataclass(frozen=True, slots=True)
class Matching:
    unchanged: dict[str, str]
    """The old id of each new case with the same source, task and label. Ids may be shifted row numbers."""
    edited: tuple[str, ...]
    """Ids that both runs have, for cases that aren't the same."""
    removed: tuple[str, ...]
    added: tuple[str, ...]

    @property
    def old_ids(self) -> dict[str, str]:
        """The old id of each new case that has one."""
        return self.unchanged | {id_: id_ for id_ in self.edited}


@dataclass(frozen=True, slots=True)
class Pin:
    """The cases that a pin names, in either run."""

    name: str
    followed: frozenset[str]
    """New ids of those that both runs have, edited or not."""
    lost: tuple[str, ...]
    """Old ids of those that the new run lacks, or labels otherwise."""


def match_cases(old: Run, new: Run) -> Matching:
    same = {id_ for id_ in new.cases if id_ in old.cases and _same(old, new, id_)}
    spare: defaultdict[str, deque[str]] = defaultdict(deque)
    for id_, case in old.cases.items():
        if id_ not in same:
            spare[case.hash].append(id_)
    unchanged = {
        id_: id_ if id_ in same else spare[case.hash].popleft()
        for id_, case in new.cases.items()
        if id_ in same or spare.get(case.hash)
    }
    if not unchanged:
        raise RunError(f"{old.path} and {new.path} have no unchanged case in common")
    only_old = old.cases.keys() - unchanged.values()
    only_new = new.cases.keys() - unchanged.keys()
    return Matching(
        unchanged,
        edited=tuple(id_ for id_ in new.cases if id_ in only_new and id_ in only_old),
        removed=tuple(id_ for id_ in old.cases if id_ in only_old and id_ not in only_new),
        added=tuple(id_ for id_ in new.cases if id_ in only_new and id_ not in only_old),
    )


def _same(old: Run, new: Run, id_: str) -> bool:
    """A hash covers the family too, and naming a hack's family doesn't make it another case."""
    before, after, policy = old.cases[id_], new.cases[id_], new.header.policy
    if before.hash == after.hash:
        return True
    if before.family == after.family or (before.label, before.positive(policy)) != (
        after.label,
        after.positive(policy),
    ):
        return False
    return new.would_be(id_, before) or old.would_be(id_, after)


def find_pin(pin: str, old: Run, new: Run, matching: Matching) -> Pin:
    def named(case: CaseRecord) -> bool:
        return pin in (case.id, case.technique, case.family)

    if not any(named(case) for run in (old, new) for case in run.cases.values()):
        # A misspelt pin would otherwise guard nothing, and pass for ever.
        raise RunError(
            f"the pin {pin!r} is no id, technique or family of the {plural(len(new.cases), 'case')}"
        )
    pairs = {id_: (old.cases[was], new.cases[id_]) for id_, was in matching.old_ids.items()}
    followed = [id_ for id_, pair in pairs.items() if any(map(named, pair))]
    relabelled = [id_ for id_ in followed if pairs[id_][0].label is not pairs[id_][1].label]
    removed = [id_ for id_ in matching.removed if named(old.cases[id_])]
    versions = {old.header.corpus_version, new.header.corpus_version}
    if followed and len(versions) > 1 and None not in versions:
        removed = []  # Versions are compared on what they share.
    return Pin(pin, frozenset(followed), (*removed, *relabelled))
