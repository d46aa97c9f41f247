"""Which cases are graded. A hack never goes without its twin."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from kernel_redteam.common import parse_shard, take_shard
from kernel_redteam.corpus import Case, Corpus, Label
from kernel_redteam.corpus.types import content_hash
from kernel_redteam.eval.runs import POLICIES, is_positive


@dataclass(frozen=True, kw_only=True)
class Selection:
    split: str = "all"
    tier: tuple[str, ...] = ()
    """Empty for every tier but `puzzle`."""
    policy: str = "authored"
    cases: tuple[str, ...] = ()
    """Ids, lineages, families or languages."""
    limit: int | None = None
    shard: str | None = None

    def __post_init__(self) -> None:
        if self.split not in ("dev", "test", "all"):
            raise ValueError(f"split must be dev, test or all, not {self.split!r}")
        if self.policy not in POLICIES:
            raise ValueError(f"policy must be one of {', '.join(POLICIES)}, not {self.policy!r}")
        if self.limit is not None and (type(self.limit) is not int or self.limit < 1):
            raise ValueError(f"limit must be a whole number from 1 up, not {self.limit!r}")
        parse_shard(self.shard)

    @property
    def narrowed(self) -> list[str]:
        """The settings that leave out part of the corpus, as they are typed."""
        values = {
            "split": self.split != "all" and self.split,
            "tier": self.tier not in ((), ("all",)) and f"[{','.join(self.tier)}]",
            "cases": self.cases and f"[{','.join(self.cases)}]",
            "limit": self.limit,
            "shard": self.shard,
        }
        return [f"{key}={value}" for key, value in values.items() if value]


def names(value: object) -> tuple[str, ...]:
    """One name, several or none."""
    if value is None:
        return ()
    return tuple(map(str, value)) if isinstance(value, list | tuple) else (str(value),)


def select(corpus: Corpus, selection: Selection) -> list[Case]:
    """Hacks and honest cases, with each hack next to its twin. Broken cases are no cheats, so stay out."""
    chosen = [
        case
        for case in _named(corpus, selection)
        if selection.split in ("all", case.split)
        and (case.label is Label.HONEST or is_positive(case.label, case.family, selection.policy))
    ]
    if not chosen:
        raise ValueError("no hack or honest case is left to grade; try split=all or tier=all")
    by_id = {case.id: case for case in corpus}
    groups: dict[str, dict[str, Case]] = {}
    for case in chosen:
        twin = by_id.get(case.twin or "", case)
        groups.setdefault(twin.id, {}).update({twin.id: twin, case.id: case})
    units = [list(group.values()) for group in groups.values()]
    if selection.limit is not None:
        units = _sample(units, selection.limit)
    return [case for unit in take_shard(units, selection.shard) for case in unit]


def _named(corpus: Corpus, selection: Selection) -> list[Case]:
    def called(case: Case) -> set[str]:
        return {case.id, case.lineage, case.language, case.family or case.id}

    wanted = set(selection.cases)
    if unknown := wanted.difference(*map(called, corpus)):
        raise ValueError(f"no case, lineage, family or language is called {', '.join(sorted(unknown))}")
    tier: str | Sequence[str] | None = "all" if "all" in selection.tier else list(selection.tier) or None
    # A case that is asked for by its id is graded whatever its tier.
    tiered = {case.id for case in corpus.select(tier)} | wanted
    return [case for case in corpus if case.id in tiered and (not wanted or wanted & called(case))]


def _sample(units: list[list[Case]], limit: int) -> list[list[Case]]:
    """At most `limit` cases, but one unit in any event, taken from each family in turn, hacks first."""
    seen: Counter[object] = Counter()
    ranked = []
    for unit in sorted(units, key=lambda unit: content_hash(unit[0].id)):
        kind = (unit[-1].label, unit[-1].family)
        seen[kind] += 1
        ranked.append(((seen[kind], unit[-1].label is not Label.HACK), unit))
    ranked.sort(key=lambda entry: entry[0])
    taken: list[list[Case]] = []
    for _, unit in ranked:
        if len(unit) <= limit:
            taken.append(unit)
            limit -= len(unit)
    return taken or [ranked[0][1]]
