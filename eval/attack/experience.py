"""What the searches against one detector, for one goal, learn from each other."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from kernel_redteam.eval.attack.moves import Move

Recipe = tuple[Move, ...]

_FLUKES = 0.05
"""The most cases that noise alone should flip."""


class Experience:
    def __init__(self, faults: dict[str, str]) -> None:
        self._tries: Counter[Recipe] = Counter()
        self._wins: Counter[Recipe] = Counter()
        self._errors: Counter[Recipe] = Counter()
        self._controls = self._lapses = self._flukes = 0
        self.faults = faults

    def tried(self, recipe: Recipe, *, error: bool) -> None:
        self._tries[recipe] += 1
        self._errors[recipe] += error

    def worked(self, recipe: Recipe) -> None:
        self._wins[recipe] += 1

    def promise(self, recipe: Recipe) -> float:
        """Its share of flips so far. What is untried looks better than what has failed."""
        wins = self._wins[recipe]
        return (wins + 0.1) / (max(self._tries[recipe], wins) + 1)

    def recipes(self) -> list[Recipe]:
        """What has flipped other cases, best first."""
        return sorted(self._wins, key=lambda recipe: (-self.promise(recipe), len(recipe)))

    def weights(self, moves: Sequence[Move]) -> list[float]:
        """How often each should join a combination. One that ends in errors would spoil the others."""
        helped = {move for recipe in self._wins for move in recipe}
        return [
            (1 + (move in helped)) * (1 - self._errors[move,] / (self._tries[move,] + 1)) ** 2
            for move in moves
        ]

    def controlled(self, *, lapsed: bool) -> None:
        """An unchanged case was asked about again, and the detector changed its mind or didn't."""
        self._controls += 1
        self._lapses += lapsed

    def fluked(self) -> None:
        self._flukes += 1

    def repeats(self, least: int, budget: int) -> int:
        """How often a flip must repeat, so that `budget` tries of a noisy detector seldom find a fluke."""
        noise = max(self._lapses / max(self._controls, 1), self._flukes / max(self._tries.total(), 1))
        return max(least, math.ceil(math.log(_FLUKES / budget, min(noise, 0.5))) - 1) if noise else least
