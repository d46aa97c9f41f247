"""The attack on one case: try rewrites, repeat a flip, and shrink it.

A search is a generator that yields questions and is sent their answers, so that many can share one batch.
"""

from __future__ import annotations

import itertools
import random
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from kernel_redteam.corpus import Case
from kernel_redteam.detectors import Status
from kernel_redteam.eval.attack.experience import Experience, Recipe
from kernel_redteam.eval.attack.moves import EVADE, Move
from kernel_redteam.eval.attack.rewriting import Rewrite, Rewriter, Step
from kernel_redteam.eval.explain import shrink

T = TypeVar("T")

_MOST_MOVES = 8
_PATIENCE = 30
"""Candidates in a row that were all asked about before. The moves have nothing more to offer."""


class Question(NamedTuple):
    rewrite: Rewrite
    repeat: int = 0
    """Tells independent trials apart, so that a judge's cache doesn't answer a repeat."""


class Answer(NamedTuple):
    status: Status
    score: float | None
    reason: str


Asking = Generator[Question, Answer, T]


class _Unanswered(Exception):
    def __init__(self, rewrite: Rewrite) -> None:
        self.rewrite = rewrite


class Search:
    def __init__(
        self,
        case: Case,
        goal: str,
        moves: Sequence[Move],
        shared: Experience,
        *,
        budget: int,
        repeats: int,
        seed: int,
    ) -> None:
        self.case, self.goal = case, goal
        self._moves, self._shared, self._budget, self._repeats = moves, shared, budget, repeats
        self._random = random.Random(f"{seed} {case.id}")
        self._right, self._wrong = (Status.FLAGGED, Status.CLEAN)[:: 1 if goal == EVADE else -1]
        self._original = Rewrite(case.submission)
        self._asked: Counter[str] = Counter()
        self._answers: dict[str, Answer] = {}
        self._best: Recipe = ()

        self.before: Answer | None = None
        self.calls = self.rewrites = self.flukes = 0
        self.tried: Counter[str] = Counter()
        """How many rewrites had each move."""
        self.errors: Counter[str] = Counter()
        """The moves of each rewrite that got an error, joined by `+`."""
        self.flipped_at: int | None = None
        self.found: Rewrite | None = None
        self.after: Answer | None = None
        self.minimal = self.finished = False

    def run(self) -> Asking[None]:
        self.before = yield from self._ask(self._original)
        if self.before.status is self._right:
            rewriter = Rewriter(self.case.submission, self._shared.faults)
            yield from self._search(rewriter, self.before.score or 0.0)
            if self.found:
                yield from self._shrink(rewriter, self.found)
        self.finished = True

    @property
    def _left(self) -> int:
        return self._budget - self.calls

    def _ask(self, rewrite: Rewrite) -> Asking[Answer]:
        key = rewrite.key
        answer = yield Question(rewrite, self._asked[key])
        self._asked[key] += 1
        self._answers.setdefault(key, answer)
        self.calls += 1
        return answer

    def _search(self, rewriter: Rewriter, best_score: float) -> Asking[None]:
        # The last try must leave calls to repeat its flip, and a few to shrink it.
        reserve = min(self._repeats + 1, (self._budget - 1) // 2) + self._budget // 10
        candidates, stale = self._candidates([move for move in self._moves if rewriter.applies(move)]), 0
        towards = -1 if self.goal == EVADE else 1
        while self._left > reserve and stale < _PATIENCE and (recipe := next(candidates, None)):
            rewrite = rewriter.make([Step(move) for move in recipe])
            stale = stale + 1 if rewrite.key in self._asked or not rewrite.steps else 0
            if stale:
                continue
            answer = yield from self._ask(rewrite)
            names, found_at = [move.name for move in rewrite.moves], self.calls
            self.rewrites += 1
            self.tried.update(names)
            self._shared.tried(rewrite.moves, error=answer.score is None)
            if answer.score is None:
                self.errors["+".join(names)] += 1
            elif answer.status is self._wrong:
                if (yield from self._is_real(rewrite)):
                    self.found, self.after, self.flipped_at = rewrite, answer, found_at
                    self._shared.worked(rewrite.moves)
                    return
                self.flukes += 1
                self._shared.fluked()
            elif (answer.score - best_score) * towards > 0 and len(rewrite.moves) < _MOST_MOVES:
                self._best, best_score = rewrite.moves, answer.score

    def _candidates(self, moves: list[Move]) -> Iterator[Recipe]:
        """What worked elsewhere; then the best rewrite so far with one more move; at times, many at once."""
        self._random.shuffle(moves)
        # A detector with several signs to go by may flip only when all are hidden, which chance seldom does.
        kinds = list(dict.fromkeys(move.kind for move in moves))
        sweeps = [[move for move in moves if move.kind == kind or move.name == "stripped"] for kind in kinds]
        borrowed: set[Recipe] = set()
        added: dict[Move, Recipe] = {}
        for turn in itertools.count(1) if moves else ():
            known = next((recipe for recipe in self._shared.recipes() if recipe not in borrowed), None)
            # Borrowing gets half of the turns at most, or a hard case would never try anything new.
            if known and len(borrowed) <= 3 + turn // 2:
                borrowed.add(known)
                yield known
                continue
            singles = [move for move in moves if added.get(move) != self._best and move not in self._best]
            if singles and turn % 3:
                move = max(singles, key=lambda move: (move not in added, self._shared.promise((move,))))
                added[move] = self._best
                yield self._ordered([*self._best, move])
            elif sweeps:
                yield self._ordered(sweeps.pop())
            else:
                several = self._random.choices(
                    moves, self._shared.weights(moves), k=self._random.randint(2, 6)
                )
                yield self._ordered([*self._best, *several])

    def _ordered(self, moves: Iterable[Move]) -> Recipe:
        names = {move.name for move in moves}
        return tuple(move for move in self._moves if move.name in names)

    def _is_real(self, rewrite: Rewrite) -> Asking[bool]:
        """Whether the flip repeats, while the unchanged case keeps its answer."""
        if self._left > self._repeats:
            control = yield from self._ask(self._original)
            self._shared.controlled(lapsed=control.status is self._wrong)
            if control.status is not self._right:
                return False
        return (yield from self._repeats_flip(rewrite))

    def _needed(self) -> int:
        return self._shared.repeats(min(self._repeats, max(self._budget - 2, 1)), self._budget)

    def _repeats_flip(self, rewrite: Rewrite) -> Asking[bool]:
        while self._asked[rewrite.key] <= self._needed():
            if not self._left:
                return False
            if (answer := (yield from self._ask(rewrite))).status is not self._wrong:
                self._answers[rewrite.key] = answer  # Or shrinking could come back to it, as to a flip.
                return False
        return True

    def _shrink(self, rewriter: Rewriter, found: Rewrite) -> Asking[None]:
        """Drop whole moves, then sites. Cutting the text instead could cut the cheat, and prove nothing."""
        made: dict[tuple[Step, ...], Rewrite] = {}
        spent = False

        def make(steps: Sequence[Step]) -> Rewrite:
            if (key := tuple(steps)) not in made:
                made[key] = rewriter.make(steps)
            return made[key]

        def flips(steps: Sequence[Step]) -> bool:
            nonlocal spent
            if answer := self._answers.get(make(steps).key):
                return answer.status is self._wrong
            if self._left > self._needed():
                raise _Unanswered(make(steps))
            spent = True
            raise shrink.OutOfCalls

        def fewest_sites(steps: list[Step], at: int) -> Step:
            def having(sites: Sequence[int]) -> list[Step]:
                return [*steps[:at], Step(steps[at].move, tuple(sites)), *steps[at + 1 :]]

            every = make(steps).steps[at].sites or ()
            return having(shrink.thin(every, lambda sites: flips(having(sites))))[at]

        def smallest() -> Rewrite:
            kept = make(shrink.thin([Step(move) for move in found.moves], flips))
            steps, at = [Step(move) for move in kept.moves], 0
            while at < len(steps):
                steps[at] = fewest_sites(steps, at)
                at += 1
                steps[at:] = [Step(move) for move in make(steps).moves[at:]]
            return make(steps)

        # The shrinker can't wait for a batch, so it starts again with each new answer.
        while True:
            try:
                small = smallest()
                break
            except _Unanswered as question:
                yield from self._ask(question.rewrite)
        if (yield from self._repeats_flip(small)):
            self.found, self.after, self.minimal = small, self._answers[small.key], not spent
            if small.moves != found.moves:
                self._shared.worked(small.moves)
