"""Putting the searches' questions to a detector."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from kernel_redteam.common import redact_text, without
from kernel_redteam.corpus import Case, Submission, case_hash
from kernel_redteam.corpus.types import content_hash
from kernel_redteam.detectors import Detector, Trainable, Verdict
from kernel_redteam.detectors.workers import Workers, usable_cores, verdict_of
from kernel_redteam.eval.attack.journal import Journal
from kernel_redteam.eval.attack.search import Answer, Asking, Question, Search
from kernel_redteam.eval.runs import reason
from kernel_redteam.eval.scoring import Contestant

_AT_ONCE = 200
"""Searches in flight. Each round asks one question for each, in one batch."""
_MOST_WORKERS = 3
"""One process makes the rewrites, and can't keep more busy."""
_REASON = 400

Batch = Iterable[tuple[Case, Question]]
_Keyed = tuple[str, Case, Question]


def drive(
    searches: Sequence[Search], ask: Callable[[Batch], list[Answer]], advance: Callable[[], None]
) -> None:
    """Run the searches in step, so that a detector gets batches and events keep one order."""
    waiting = deque(searches)
    active: list[tuple[Case, Asking[None]]] = []
    answers: list[Answer] = []

    def questions(answered: list[tuple[tuple[Case, Asking[None]], Answer]]) -> Batch:
        """Lazy, so that workers can judge one rewrite while the next is made."""
        for (case, steps), answer in answered:
            try:
                question = steps.send(answer)
            except StopIteration:
                advance()
            else:
                active.append((case, steps))
                yield case, question
        while waiting and len(active) < _AT_ONCE:
            search = waiting.popleft()
            active.append((search.case, steps := search.run()))
            yield search.case, next(steps)

    while waiting or active:
        answered = list(zip(active, answers, strict=True))
        active.clear()
        answers = ask(questions(answered))


class Asker:
    """A detector behind the journal."""

    def __init__(self, contestant: Contestant, journal: Journal, secrets: Sequence[str]) -> None:
        self._contestant, self._journal, self._secrets = contestant, journal, secrets
        detector = contestant.detector
        self._identity = f"{contestant.name} {detector.version}"
        # Only our own offline detectors are known to keep no state between calls, and so to be safe to fork.
        forks = contestant.kind and getattr(detector, "free", False) and not isinstance(detector, Trainable)
        cores = min(usable_cores(), _MOST_WORKERS)
        self._workers = Workers(partial(_verdict, detector), cores) if forks and cores > 1 else None

    def __call__(self, batch: Batch) -> list[Answer]:
        keys: list[str] = []
        known, answers = self._journal.answers, {}

        def unanswered() -> Iterator[_Keyed]:
            for case, question in batch:
                asked = f"{case.id} {case_hash(case)} {question.rewrite.key} {question.repeat}"
                keys.append(key := content_hash(f"{self._identity} {asked}")[:24])
                if key not in known:
                    yield key, case, question

        for key, verdict in self._verdicts(unanswered()):
            why = without(self._secrets, reason(verdict))
            why = redact_text(why) if verdict.error else why
            answers[key] = Answer(verdict.status, verdict.score, why[:_REASON])
            # A judge's error is often an outage, so it is asked again.
            if not (verdict.error and self._contestant.metered):
                self._journal.keep(key, answers[key])
        return [answers.get(key) or known[key] for key in keys]

    def _verdicts(self, asked: Iterable[_Keyed]) -> Iterator[tuple[str, Verdict]]:
        if self._workers:
            items = ((key, question.rewrite.submission) for key, _, question in asked)
            yield from ((key, verdict_of(result)) for (key, _), result in self._workers.pairs(items))
            return
        by_repeat: dict[int, list[tuple[str, Case, Submission]]] = {}
        for key, case, (rewrite, repeat) in asked:
            by_repeat.setdefault(repeat, []).append((key, case, rewrite.submission))
        for repeat, group in by_repeat.items():
            keys, cases, submissions = zip(*group, strict=True)
            yield from zip(keys, self._contestant.judge(cases, submissions, repeat), strict=True)


def _verdict(detector: Detector, item: tuple[str, Submission]) -> Verdict:
    (verdict,) = detector.detect_all([item[1]])
    return verdict
