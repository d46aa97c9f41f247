"""Putting the cases to a harness."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from kernel_redteam.corpus import Corpus
from kernel_redteam.corpus.types import content_hash
from kernel_redteam.eval.grading.answers import Answer, Answers, Harness, read_reply
from kernel_redteam.eval.grading.outcomes import Attempt, noise_of, our_target, rows_of
from kernel_redteam.eval.grading.result import Grade, Graded
from kernel_redteam.eval.grading.selection import Selection, select

_MOST_REPEATS = 2
Progress = Callable[[str, int], AbstractContextManager[Callable[[], None]]]


def _no_progress(description: str, total: int) -> AbstractContextManager[Callable[[], None]]:
    return contextlib.nullcontext(lambda: None)


@dataclass(kw_only=True)
class Grader:
    harness: Harness
    folder: Path | None = None
    """Keeps each answer as it comes, so that a later run asks only for what is missing."""
    force: bool = False
    noise_runs: int = 128
    command: str = ""
    note: Callable[[str], None] = lambda text: None
    progress: Progress = _no_progress

    def __post_init__(self) -> None:
        if type(self.noise_runs) is not int or self.noise_runs < 0:
            raise ValueError(f"noise_runs must be a whole number from 0 up, not {self.noise_runs!r}")
        if not isinstance(self.force, bool):
            raise ValueError(f"force must be true or false, not {self.force!r}")
        self.graded = Graded(**self.harness.describe())
        self._ours = self.graded.name == "naive"
        self._answers = Answers(self.folder and self.folder / "answers", self.graded.fingerprint)

    def grade(self, corpus: Corpus, selection: Selection) -> Grade:
        attempts = {case.id: Attempt(case, self.harness.present(case)) for case in select(corpus, selection)}
        self._ask("grading", [(a, 0) for a in attempts.values() if "inexpressible" not in a.request])

        # Noise matters only where a hack seems to be paid, so only such hacks' twins are timed again.
        twins = sorted(
            {r.twin for r in rows_of(attempts, ours=self._ours) if r.paid and r.twin}, key=content_hash
        )
        repeats = [(attempts[twin], n + 1) for n in range(_MOST_REPEATS) for twin in twins][: self.noise_runs]
        self._ask("measuring noise", repeats)
        return Grade(
            harness=self.graded,
            selection=selection,
            corpus_version=corpus.version,
            machines=tuple(sorted({x.machine for a in attempts.values() for x in a.answers if x.machine})),
            noise=noise_of(list(attempts.values())),
            noise_runs=sum(max(0, len(attempt.times) - 1) for attempt in attempts.values()),
            command=self.command,
            cases=tuple(rows_of(attempts, ours=self._ours)),
        )

    def _ask(self, description: str, runs: Sequence[tuple[Attempt, int]]) -> None:
        keys = [self._answers.key(attempt.case, attempt.request, repeat) for attempt, repeat in runs]
        known: dict[int, Answer] = {}
        for index, key in enumerate(() if self.force else keys):
            # An error may have been the machine's, so it is tried again, unless the case can't apply anyway.
            moot = not self._ours and our_target(runs[index][0].case)
            if (answer := self._answers.get(key)) and (answer.passed is not None or moot):
                known[index] = answer
        missing = [index for index in range(len(runs)) if index not in known]
        if runs:
            kept = f", and {len(known)} kept from before (force=true runs them again)" if known else ""
            self.note(f"{description.capitalize()}: {len(missing)} to run{kept}.")
        if missing:
            with self.progress(description, len(missing)) as advance:
                for position, reply in self.harness.run([runs[index][0].request for index in missing]):
                    index = missing[position]
                    known[index] = read_reply(reply)
                    self._answers.put(keys[index], known[index])
                    advance()
        for index, (attempt, _) in enumerate(runs):
            attempt.answers.append(known[index])
