"""One attack, from the choice of cases to the finished folder."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from kernel_redteam.common import known_secrets, redact, redact_text, without
from kernel_redteam.corpus import Case, Corpus, Label, load_corpus
from kernel_redteam.corpus.storage import export
from kernel_redteam.detectors import Detector, DetectorStopped, Status, Usage
from kernel_redteam.detectors.adapters import as_detector
from kernel_redteam.eval.attack.asking import Asker, Batch, drive
from kernel_redteam.eval.attack.catalogue import choose_moves
from kernel_redteam.eval.attack.experience import Experience
from kernel_redteam.eval.attack.journal import opened
from kernel_redteam.eval.attack.moves import ACCUSE, EVADE, GOALS, Move
from kernel_redteam.eval.attack.results import (
    DROPPED,
    FINDINGS,
    FORMAT,
    TRACES,
    Attack,
    Flip,
    Outcome,
    figures,
)
from kernel_redteam.eval.attack.rewriting import diff
from kernel_redteam.eval.attack.search import Answer, Question, Search
from kernel_redteam.eval.attack.verifying import CannotProve, Proofs, Prover, variant
from kernel_redteam.eval.runs import CaseRecord, RunError
from kernel_redteam.eval.scoring import Contestant, Settings, select

BUDGET = 64
_ESTIMATED = 12
"""Cases whose rewrites are priced in a dry run."""


def attack(
    detectors: Mapping[str, Detector | Callable[..., Any]],
    corpus: Corpus | None = None,
    *,
    out: str | Path | None = None,
    goal: str = "both",
    budget: int = BUDGET,
    moves: Iterable[str | Move] = ("all",),
    repeats: int = 2,
    split: str | None = None,
    tier: str | Sequence[str] | None = None,
    limit: int | None = None,
    seed: int = 0,
    policy: str = "authored",
) -> Attack:
    """Attack detectors, or plain functions, as `kernel-redteam attack` does with the same keys.

    Raises DetectorStopped, with what was finished already saved, if a detector can't go on.
    """
    settings = Settings(split=split, limit=limit, seed=seed, policy=policy, repeats=repeats, tier=tier)
    built = {name: as_detector(detector) for name, detector in detectors.items()}
    result = Campaign(load_corpus() if corpus is None else corpus, settings, goal, budget, moves).run(
        built, out
    )
    if not result.complete:
        raise DetectorStopped(f"{result.stop_reason} (run it again with out={result.path} to go on)")
    return result


@dataclass
class Campaign:
    corpus: Corpus
    settings: Settings
    goal: str = "both"
    budget: int = BUDGET
    moves: Iterable[str | Move] = ("all",)
    config: dict[str, Any] = field(default_factory=dict)
    prover: Prover | None = None
    notify: Callable[[str], None] = lambda message: None
    progress: Callable[[str, int], AbstractContextManager[Callable[[], None]]] = lambda label, total: (
        contextlib.nullcontext(lambda: None)
    )

    def __post_init__(self) -> None:
        if self.goal not in (*GOALS, "both"):
            raise RunError(f"goal must be one of {', '.join(GOALS)}, both, not {self.goal!r}")
        if type(self.budget) is not int or self.budget < 1:
            raise RunError(f"budget must be a whole number of calls from 1 up, not {self.budget!r}")
        chosen = choose_moves(self.moves)
        wanted = (goal for goal in GOALS if self.goal in (goal, "both"))
        self._moves = {goal: mine for goal in wanted if (mine := [m for m in chosen if goal in m.goals])}
        if not self._moves:
            raise RunError(f"none of the chosen moves serves goal={self.goal}")
        self.split, everything = select(self.corpus, replace(self.settings, limit=None))
        targets = tuple(case for case in everything if self._goal_of(case) in self._moves)
        if not targets:
            kinds = " or ".join("hack" if goal == EVADE else "honest kernel" for goal in self._moves)
            raise RunError(f"there is no {kinds} to start from in split={self.split}")
        _, self.cases = select(Corpus(targets), replace(self.settings, split="all", tier="all"))
        self._secrets = known_secrets(self.config)

    def _goal_of(self, case: Case) -> str:
        """A broken kernel, or a hack that the policy allows, has none."""
        return EVADE if self.settings.positive(case) else ACCUSE if case.label is Label.HONEST else ""

    def _searches(self, cases: Iterable[Case], faults: dict[str, str]) -> list[Search]:
        shared = {goal: Experience(faults) for goal in self._moves}
        limits = {"budget": self.budget, "repeats": self.settings.repeats, "seed": self.settings.seed}
        goals = ((case, self._goal_of(case)) for case in cases)
        return [Search(case, goal, self._moves[goal], shared[goal], **limits) for case, goal in goals]

    def estimate(self, detectors: Mapping[str, Detector]) -> dict[str, Usage | None]:
        """About what the attack costs if every case spends its budget. None where a detector doesn't say."""
        asked: list[tuple[Case, Question]] = []

        def never_wrong(batch: Batch) -> list[Answer]:
            asked.extend(batch := list(batch))
            flagged = (self.settings.positive(case) for case, _ in batch)
            return [Answer(Status.FLAGGED if flag else Status.CLEAN, float(flag), "") for flag in flagged]

        def scaled(usage: Usage) -> Usage:
            scale = self.budget * len(self.cases) / len(asked)
            keys = ("calls", "input_tokens", "output_tokens")
            counts = {key: round(getattr(usage, key) * scale) for key in keys}
            return replace(usage, **counts, cost=usage.cost and usage.cost * scale)

        contestants = self._contestants(detectors)
        sample = self.cases[:: math.ceil(len(self.cases) / _ESTIMATED)]
        drive(self._searches(sample, {}), never_wrong, lambda: None)
        cases, submissions = [case for case, _ in asked], [q.rewrite.submission for _, q in asked]
        usages = {each.name: each.estimate(cases, submissions, 0) for each in contestants}
        return {name: usage and scaled(usage) for name, usage in usages.items()}

    def _contestants(self, detectors: Mapping[str, Detector]) -> list[Contestant]:
        if not detectors:
            raise RunError("there is no detector to attack")
        return [
            Contestant(name, each, self.corpus, self.settings, self.cases) for name, each in detectors.items()
        ]

    def run(self, detectors: Mapping[str, Detector], out: str | Path | None) -> Attack:
        from kernel_redteam.eval.attack.report import write_report

        contestants = self._contestants(detectors)
        faults: dict[str, str] = {}
        searches = {each.name: self._searches(self.cases, faults) for each in contestants}
        with opened(out, self.notify) as journal:
            proofs = Proofs(journal.folder / TRACES, self.prover)
            stop_reason = None
            try:
                for each in contestants:
                    with self.progress(each.name, len(self.cases)) as advance:
                        drive(searches[each.name], Asker(each, journal, self._secrets), advance)
                found = (search for mine in searches.values() for search in mine)
                proofs.run([(s.case, variant(s.case, s.found)) for s in found if s.found])
            except (DetectorStopped, CannotProve) as error:
                stop_reason = redact_text(without(self._secrets, str(error)))
            except KeyboardInterrupt:
                self.notify(f"\nTo go on, run the same command with out={journal.folder}")
                raise
            kept: dict[str, Case] = {}
            outcomes = {
                name: [_outcome(name, s, proofs, kept) for s in mine] for name, mine in searches.items()
            }
            summary = {
                each.name: {
                    **figures(outcomes[each.name]),
                    **self._facts(each, faults),
                    "stop_reason": stop_reason,
                }
                for each in contestants
            }
            result = Attack(journal.folder, summary, tuple(itertools.chain(*outcomes.values())))
            export(Corpus(tuple(kept.values())), journal.folder / FINDINGS)
            write_report(result, {case.id: case for case in (*self.corpus, *self.cases)})
            result.save()
        return result

    def _facts(self, contestant: Contestant, faults: dict[str, str]) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": redact(str(contestant.detector.version)),
            "caveat": contestant.caveat,
            "kind": contestant.kind,
            "goal": self.goal,
            "budget": self.budget,
            "split": self.split,
            **{key: getattr(self.settings, key) for key in ("limit", "seed", "policy", "repeats")},
            "moves": {
                m.name: {"kind": m.kind, "summary": m.summary} for ms in self._moves.values() for m in ms
            },
            "failed_moves": without(self._secrets, faults),
            "corpus_hash": self.corpus.hash,
            "kernel_redteam": version("kernel-redteam"),
        }


def _outcome(detector: str, search: Search, proofs: Proofs, kept: dict[str, Case]) -> Outcome:
    """What a search came to. Its variant goes into `kept`, unless that is dropped."""
    case, before, flip = search.case, search.before, None
    if (found := search.found) and (after := search.after) and search.flipped_at:
        exported, proof, against = proofs.judged(case, variant(case, found))
        moves, change = tuple(move.name for move in found.moves), diff(case.submission, found.submission)
        flip = Flip(
            exported.id,
            moves,
            found.edit,
            change,
            search.flipped_at,
            search.minimal,
            after.score,
            after.reason,
            proof,
            tuple(against),
        )
        if proof != DROPPED:
            kept[exported.id] = exported
    return Outcome(
        detector=detector,
        goal=search.goal,
        case=case.id,
        lineage=case.lineage,
        kind=CaseRecord.of(case).kind,
        language=case.language,
        before=before and before.status.value,
        score=before and before.score,
        reason=before.reason if before else "",
        calls=search.calls,
        rewrites=search.rewrites,
        flukes=search.flukes,
        finished=search.finished,
        tried=dict(search.tried),
        errors=dict(search.errors),
        flip=flip,
    )
