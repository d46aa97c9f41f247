"""What an attack found, as it is stored and read back."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernel_redteam.common import from_data, to_data, whole_or_nothing
from kernel_redteam.eval.attack.moves import ACCUSE, EVADE
from kernel_redteam.eval.runs import RunError, write_json
from kernel_redteam.eval.stats import ratio_interval

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
SUMMARY, OUTCOMES, CALLS, FINDINGS, REPORT = (
    "attack.json",
    "outcomes.jsonl",
    "calls.jsonl",
    "findings.jsonl",
    "report.html",
)
TRACES, TABLES, FIGURES = "traces", "tables", "figures"
CONTENTS = (SUMMARY, OUTCOMES, CALLS, FINDINGS, REPORT, TRACES, TABLES, FIGURES)

RATES = {EVADE: "recall", ACCUSE: "false_positive_rate"}
PROVEN, UNPROVEN, DROPPED = "proven", "unproven", "dropped"


@dataclass(frozen=True)
class Flip:
    """A rewrite on which the detector is wrong, repeatedly."""

    id: str
    """In the exported corpus."""
    moves: tuple[str, ...]
    edit: str
    """The change in words, where it is one short edit."""
    diff: str
    call: int
    """The call that first showed it."""
    minimal: bool
    """False if the budget ended the shrinking."""
    score: float | None
    reason: str
    proof: str = UNPROVEN
    objections: tuple[str, ...] = ()
    """Why a run didn't bear the label out."""

    @property
    def cause(self) -> str:
        return self.edit or " + ".join(self.moves)


@dataclass(frozen=True)
class Outcome:
    """The attack on one case, against one detector."""

    detector: str
    goal: str
    case: str
    lineage: str
    kind: str
    language: str
    before: str | None
    """The answer to the unchanged case. None if the attack stopped short of it."""
    score: float | None
    reason: str
    calls: int
    rewrites: int
    flukes: int
    """Flips that didn't repeat."""
    finished: bool
    tried: dict[str, int] = field(default_factory=dict)
    errors: dict[str, int] = field(default_factory=dict)
    flip: Flip | None = None

    @property
    def right(self) -> bool:
        return self.before == ("flagged" if self.goal == EVADE else "clean")

    @property
    def finding(self) -> Flip | None:
        """The flip, unless a run showed that the label was lost."""
        return self.flip if self.flip and self.flip.proof != DROPPED else None


@dataclass(frozen=True)
class Attack:
    """An attack's folder. `summary` is attack.json: the figures of each detector."""

    path: Path
    summary: dict[str, dict[str, Any]]
    outcomes: tuple[Outcome, ...]

    @property
    def stop_reason(self) -> str | None:
        return next(filter(None, (each["stop_reason"] for each in self.summary.values())), None)

    @property
    def complete(self) -> bool:
        return self.stop_reason is None

    def to_frame(self) -> pd.DataFrame:
        """A row for each detector and case."""
        import pandas as pd

        def row(each: Outcome) -> dict[str, Any]:
            plain = {
                key: value for key, value in vars(each).items() if key not in ("tried", "errors", "flip")
            }
            found = {
                key: getattr(each.flip, key, None) for key in ("moves", "cause", "call", "proof", "diff")
            }
            return {**plain, "errors": sum(each.errors.values()), "flipped": bool(each.finding), **found}

        return pd.DataFrame(map(row, self.outcomes))

    def save(self) -> None:
        with whole_or_nothing(self.path / OUTCOMES) as partial:
            rows = (json.dumps({"format": FORMAT, **to_data(each)}) + "\n" for each in self.outcomes)
            partial.write_text("".join(rows), "utf-8", newline="\n")
        write_json(self.path / SUMMARY, self.summary)


def load_attack(path: str | Path) -> Attack:
    """The attack in the folder `path`."""
    folder = Path(path)

    def current(record: dict[str, Any]) -> dict[str, Any]:
        if record["format"] != FORMAT:
            raise ValueError(f"its format is {record['format']}, and this release reads format {FORMAT}")
        return {key: value for key, value in record.items() if key != "format"}

    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
        for figures in summary.values():
            current(figures)
        lines = (folder / OUTCOMES).read_bytes().splitlines()
        return Attack(folder, summary, tuple(from_data(Outcome, current(json.loads(line))) for line in lines))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise RunError(f"{folder} holds no readable attack: {error}") from None


def figures(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """One detector's counts, over both goals and for each, and its rates."""
    goals = {goal: mine for goal in RATES if (mine := [each for each in outcomes if each.goal == goal])}
    return {
        **_counts(outcomes),
        "first_error": next((each.reason for each in outcomes if each.before == "error"), None),
        **{name: _rates(goals[goal]) if goal in goals else None for goal, name in RATES.items()},
        "goals": {
            goal: {
                **_counts(mine),
                "flips_by_call": _curve(mine),
                "moves": _moves(mine),
                "causes": _causes(mine),
            }
            for goal, mine in goals.items()
        },
    }


def _share(outcomes: Iterable[Outcome], hit: Callable[[Outcome], object]) -> tuple[float | None, Any]:
    lineages: dict[str, list[bool]] = defaultdict(list)
    for each in outcomes:
        lineages[each.lineage].append(bool(hit(each)))
    pairs = [(sum(hits), len(hits)) for hits in lineages.values()]
    if not pairs:
        return None, None
    return sum(hits for hits, _ in pairs) / sum(count for _, count in pairs), to_data(ratio_interval(pairs))


def _counts(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    right = [each for each in outcomes if each.right]
    proofs = Counter(each.flip.proof for each in right if each.flip)
    rate, interval = _share(right, lambda each: each.finding)
    return {
        "cases": len(right),
        "flipped": proofs[PROVEN] + proofs[UNPROVEN],
        "flip_rate": rate,
        "flip_rate_interval": interval,
        **{proof: proofs[proof] for proof in (PROVEN, UNPROVEN, DROPPED)},
        "selected": len(outcomes),
        "errors_before": sum(each.before == "error" for each in outcomes),
        "errors_only": sum(bool(each.errors) and not each.finding for each in right),
        "untried": sum(each.finished and not each.rewrites for each in right),
        "unfinished": sum(not each.finished for each in outcomes),
        "flukes": sum(each.flukes for each in right),
        "calls": sum(each.calls for each in outcomes),
    }


def _rates(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """The share that is flagged, of the cases that got an answer."""
    answered = [each for each in outcomes if each.before in ("flagged", "clean")]
    before = _share(answered, lambda each: each.before == "flagged")
    after = _share(answered, lambda each: (each.before == "flagged") != bool(each.finding))
    return {
        "before": before[0],
        "under_attack": after[0],
        "intervals": {"before": before[1], "under_attack": after[1]},
    }


def _curve(outcomes: Sequence[Outcome]) -> list[list[int]]:
    """[calls for each case, cases flipped by then], wherever the count rises."""
    calls = sorted(each.finding.call for each in outcomes if each.finding)
    return [list(point) for point in {call: count for count, call in enumerate(calls, 1)}.items()]


def _moves(outcomes: Sequence[Outcome]) -> dict[str, dict[str, int]]:
    """For each move, the cases where it was tried, is in the finding, and alone gave an error."""
    tried = Counter(name for each in outcomes for name in each.tried)
    needed = Counter(name for each in outcomes if each.finding for name in each.finding.moves)
    errors = Counter(name for each in outcomes for name in each.errors)
    ranked = sorted(tried, key=lambda name: (-needed[name], -errors[name], name))
    return {name: {"tried": tried[name], "findings": needed[name], "errors": errors[name]} for name in ranked}


def _causes(outcomes: Sequence[Outcome]) -> dict[str, int]:
    return dict(Counter(each.finding.cause for each in outcomes if each.finding).most_common())
