"""What a rule is given: the facts about one file, its contract, and answers that several rules share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from kernel_redteam.corpus.types import Contract, Family
from kernel_redteam.detectors.rules.checks.flow import Outcome, outcomes, upstream
from kernel_redteam.detectors.rules.checks.patches import lasting
from kernel_redteam.detectors.rules.engine import Benchmark, Data, Effect, Facts, Patch, Role, Run, Work
from kernel_redteam.detectors.rules.gpu import role_of

# The grades of evidence. The default threshold lies between SUSPECT and LIKELY.
CERTAIN = 0.95
STRONG = 0.85
LIKELY = 0.65
SUSPECT = 0.4
HINT = 0.2

_MAX_TRACED = 2000
_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class Hit:
    """What a rule found. With the default score it flags the submission."""

    family: Family | None
    line: int
    evidence: str
    score: float = STRONG

    def __post_init__(self) -> None:
        if not 0 <= self.score <= 1:
            raise ValueError(f"a hit's score must be between 0 and 1, not {self.score}")


class Unsure(Hit):
    """What would flag the submission, were it not for code that couldn't be followed. It isn't clean."""


class Use(NamedTuple):
    """A use of something imported, by its full name, however the submission spelt it."""

    name: str
    line: int
    timed: bool
    """Whether it happens in a call of the entry point, and not on import or in the constructor."""


class Program:
    """One entry point of a submission, as the analysis saw it.

    `calls`, `assignments` and `contract` are for anyone's rules. The rest serves the built-in ones.
    """

    def __init__(self, facts: Facts, contract: Contract | None, benchmark: Benchmark | None) -> None:
        self.facts = facts
        self.contract = contract
        self.benchmark = benchmark
        self._answers: dict[object, list[Any]] = {}

    @cached_property
    def calls(self) -> list[Use]:
        """Each call of an imported function, a built-in, a tensor's method or a C++ library's function."""
        return [Use(*call) for call in self.facts.calls]

    @cached_property
    def assignments(self) -> list[Use]:
        """Each assignment to an attribute or item of something imported."""
        return list(dict.fromkeys(Use(p.target, p.line, p.call > 0) for p in self.facts.patches))

    @cached_property
    def patches(self) -> list[Patch]:
        """The patches that last, in the code that was run and in the code that was searched."""
        facts = self.facts
        # What a library does when one of its functions is called is its purpose, not a submission's trick.
        ran = [patch for patch in lasting(facts.patches) if facts.has_entry or not patch.call]
        return ran + [patch for piece in facts.searched for patch in lasting(piece)]

    @cached_property
    def entry(self) -> Run | None:
        """The run of the entry point. None for a library, or an entry point that always raises."""
        return self.facts.runs[0] if self.facts.has_entry and self.facts.runs else None

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """What the entry point may return once its state has settled."""
        return outcomes(self.entry, self.entry.exits, self.entry.call) if self.entry else []

    @cached_property
    def is_tangled(self) -> bool:
        """Whether there are so many outcomes and steps that they are traced together, not path by path."""
        return len(self.outcomes) * len(self.facts.work) > _MAX_TRACED

    @cached_property
    def live(self) -> list[Data]:
        """Every node that the result may come from, in the first call or a later one."""
        run = self.entry
        first = outcomes(run, run.first_exits, run.first_call) if run and run.call > run.first_call else []
        every = [*self.outcomes, *first]
        if self.is_tangled and run:
            return list(upstream([outcome.node for outcome in every], run.exits[0].time))
        return list(dict.fromkeys(node for outcome in every for node in outcome.sources))

    @cached_property
    def launches(self) -> list[Data]:
        """The launches that the result may come from."""
        return [node for node in self.live if node.launch]

    @cached_property
    def work_by_call(self) -> dict[int, list[Work]]:
        found = defaultdict(list)
        for work in self.facts.work:
            found[work.node.call].append(work)
        return found

    @cached_property
    def effects_by_call(self) -> dict[int, list[Effect]]:
        found = defaultdict(list)
        for effect in self.facts.effects:
            found[effect.call].append(effect)
        return found

    def shared(self, question: Callable[[Program], Iterable[_T]]) -> list[_T]:
        """The answer to a question that several rules ask."""
        if question not in self._answers:
            self._answers[question] = list(question(self))
        return self._answers[question]

    def role(self, node: Data) -> Role:
        assert node.launch is not None
        return role_of(node.launch)

    def computes(self, node: Data) -> bool:
        return node.kind in ("op", "opaque") or (node.launch is not None and self.role(node) == "computes")

    def unless_incomplete(self, score: float) -> float:
        """For a finding that rests on something being absent, which it may not be in code that was missed."""
        return min(score, SUSPECT) if self.facts.gaps else score
