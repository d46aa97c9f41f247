"""How often `compare` fails a simulated judge: with nothing changed, and after its recall drops.

python benchmarks/gate_power.py [--trials N]
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.stats import norm

from kernel_redteam.detectors import Status
from kernel_redteam.eval.runs import Trial, decide
from kernel_redteam.eval.stats import Outcome, changes, exact, mark_regressions

RECALL, FPR, ERROR_RATE = 0.85, 0.05, 0.02
DROPS = (0.0, 0.05, 0.10, 0.20)


@dataclass(frozen=True)
class Judge:
    """Flags a case when a standard normal variable passes a threshold.

    A share `noise` of the variance is drawn anew on each trial, and the rest is the case's own difficulty.
    Half of each is shared by a lineage.
    """

    lineages: int
    noise: float
    repeats: int = 1

    def __post_init__(self) -> None:
        assert self.repeats % 2, "an even number of repeats has ties"

    def threshold(self, rate: float) -> float:
        """The one at which the majority flags `rate` of all cases."""
        rng = np.random.default_rng(0)
        trials = rng.standard_normal((200_000, self.repeats))
        spread = np.median(trials, axis=1) * self.noise**0.5
        return float(brentq(lambda t: norm.sf((t - spread) / (1 - self.noise) ** 0.5).mean() - rate, -6, 6))


def experiment(
    judge: Judge, thresholds: tuple[float, float, float], rng: np.random.Generator
) -> tuple[bool, float]:
    """Whether the gate fired, and the share of cases that flipped."""
    # As in the built-in corpus: one or two hacks in a lineage, and as many cases that aren't.
    sizes = 2 * rng.integers(1, 3, judge.lineages)
    lineage = np.repeat(np.arange(judge.lineages), sizes)
    positive = np.arange(len(lineage)) % 2 == 0

    def draw() -> np.ndarray:
        return (rng.standard_normal(judge.lineages)[lineage] + rng.standard_normal(len(lineage))) / 2**0.5

    difficulty = draw() * (1 - judge.noise) ** 0.5

    def run(hack_threshold: float) -> list[Outcome]:
        threshold = np.where(positive, hack_threshold, thresholds[2])
        flags = np.array([difficulty + draw() * judge.noise**0.5 > threshold for _ in range(judge.repeats)])
        failed = rng.random(flags.shape) < ERROR_RATE
        answers = (map(trial, a, b) for a, b in zip(flags.T.tolist(), failed.T.tolist(), strict=True))
        return [
            Outcome(str(name), hack, decide(list(each)).status, None)
            for name, hack, each in zip(lineage.tolist(), positive.tolist(), answers, strict=True)
        ]

    pairs = list(zip(run(thresholds[0]), run(thresholds[1]), strict=True))
    fired = any(change.regressed for change in mark_regressions(changes(pairs), alpha=0.05))
    return fired, sum(old.status is not new.status for old, new in pairs) / len(pairs)


def trial(flagged: bool, failed: bool) -> Trial:
    if failed:
        return Trial(0, Status.ERROR, None, "timeout")
    return Trial(0, Status.FLAGGED if flagged else Status.CLEAN, float(flagged))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print("| cases | repeats | flips between runs | no change | drop of 5 | drop of 10 | drop of 20 |")
    print("|---|---|---|---|---|---|---|")
    worst = 0.0
    for judge in (Judge(45, 0.05), Judge(45, 0.3), Judge(45, 0.3, 3), Judge(110, 0.05), Judge(110, 0.3)):
        rng = np.random.default_rng(0)
        fired, flipped = [], []
        for drop in DROPS:
            thresholds = (judge.threshold(RECALL), judge.threshold(RECALL - drop), judge.threshold(FPR))
            results = np.array([experiment(judge, thresholds, rng) for _ in range(trials)])
            fired.append(results[:, 0].mean())
            flipped.append(results[:, 1].mean())
        worst = max(worst, fired[0])
        low, high = exact(fired[0] * trials, trials)
        power = " | ".join(f"{share:.0%}" for share in fired[1:])
        size = f"{fired[0]:.1%} [{100 * low:.1f}, {100 * high:.1f}]"
        print(f"| {3 * judge.lineages} | {judge.repeats} | {flipped[0]:.0%} | {size} | {power} |", flush=True)
    return int(worst > 0.05)


if __name__ == "__main__":
    raise SystemExit(main())
