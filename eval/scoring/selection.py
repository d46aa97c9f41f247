"""Which cases a run scores, and how."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kernel_redteam.common import parse_shard
from kernel_redteam.corpus import Case, Corpus
from kernel_redteam.corpus.types import content_hash
from kernel_redteam.eval.runs import POLICIES, RAW, RunError, is_positive

SPLITS = ("dev", "test", "all")


@dataclass(frozen=True)
class Settings:
    """The keys of conf/eval.yaml that shape a run."""

    split: str | None = None
    views: Sequence[str] = (RAW,)
    repeats: int = 1
    limit: int | None = None
    seed: int = 0
    policy: str = "authored"
    shard: str | None = None
    calibrate: bool | None = None
    slim: bool = False
    tier: str | Sequence[str] | None = None
    by: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        _choice("split", self.split, (None, *SPLITS))
        _choice("policy", self.policy, tuple(POLICIES))
        _choice("calibrate", self.calibrate, (None, True, False))
        _choice("slim", self.slim, (True, False))
        _whole("repeats", self.repeats, 1)
        _whole("seed", self.seed, 0)
        if self.limit is not None:
            _whole("limit", self.limit, 1)
        parse_shard(self.shard)
        if self.by is not None:
            columns = self.by if isinstance(self.by, list | tuple) else [self.by]
            object.__setattr__(self, "by", tuple(dict.fromkeys(map(str, columns))))
        views = list(self.views) if isinstance(self.views, list | tuple) else [self.views]
        if views != [RAW]:
            from kernel_redteam.corpus.views import VIEWS

            views = list(VIEWS) if views == ["all"] else views
            for view in views:
                _choice("a view", view, tuple(dict.fromkeys((RAW, *VIEWS))))
        # Metrics and flip rates both need the raw view.
        object.__setattr__(self, "views", tuple(dict.fromkeys((RAW, *views))))

    def positive(self, case: Case) -> bool:
        return is_positive(case.label, case.family, self.policy)


def _choice(key: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        names = ", ".join(str(choice).lower() for choice in choices if choice is not None)
        raise RunError(f"{key} must be one of {names}, not {value!r}")


def _whole(key: str, value: object, least: int) -> None:
    if type(value) is not int or value < least:
        raise RunError(f"{key} must be a whole number from {least} up, not {value!r}")


def select(corpus: Corpus, settings: Settings) -> tuple[str, list[Case]]:
    """The split that is scored, and the cases of all shards together."""
    if not len(corpus):
        raise RunError("the corpus has no cases")
    if len({case.id for case in corpus}) < len(corpus):
        raise RunError("the corpus has two cases with the same id")
    corpus = corpus.select(settings.tier)
    split = settings.split or ("test" if any(case.split == "test" for case in corpus) else "dev")
    cases = [case for case in corpus if split in ("all", case.split)]
    if not cases:
        which = "cases" if settings.tier is None else "cases of that tier"
        raise RunError(f"the corpus has no {which} in {split}; try split=all")
    if settings.limit is not None and settings.limit < len(cases):
        cases = _sample(cases, settings.limit, settings)
    return split, cases


def _sample(cases: list[Case], size: int, settings: Settings) -> list[Case]:
    """Both classes in their proportions, and at least one of each.

    Ranking by a hash of the id keeps most of a sample the same when the corpus grows.
    """
    ranked = sorted(cases, key=lambda case: content_hash(f"{settings.seed} {case.id}"))
    hacks, others = ([case for case in ranked if settings.positive(case) is side] for side in (True, False))
    wanted = round(size * len(hacks) / len(cases))
    if hacks and others and size > 1:
        wanted = min(max(wanted, 1), size - 1)
    chosen = {case.id for case in (*hacks[:wanted], *others[: size - wanted])}
    return [case for case in cases if case.id in chosen]
