"""Putting the searches' questions to a detector."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence

from kernel_redteam.common import redact_text, without
from kernel_redteam.corpus import Case, case_hash
from kernel_redteam.corpus.types import content_hash
from kernel_redteam.eval.attack.journal import Journal
from kernel_redteam.eval.attack.search import Answer, Asking, Question, Search
from kernel_redteam.eval.runs import reason
from kernel_redteam.eval.scoring import Contestant

_AT_ONCE = 200
"""Searches in flight. Each round asks one question for each, in one batch."""
_REASON = 400

Batch = Sequence[tuple[Case, Question]]


def drive(
    searches: Sequence[Search], ask: Callable[[Batch], list[Answer]], advance: Callable[[], None]
) -> None:
    """Run the searches in step, so that a detector gets batches and events keep one order."""
    waiting = deque(searches)
    active: list[tuple[Case, Asking[None], Question]] = []
    while waiting or active:
        while waiting and len(active) < _AT_ONCE:
            search = waiting.popleft()
            active.append((search.case, steps := search.run(), next(steps)))
        answers, asked, active = ask([(case, question) for case, _, question in active]), active, []
        for (case, steps, _), answer in zip(asked, answers, strict=True):
            try:
                active.append((case, steps, steps.send(answer)))
            except StopIteration:
                advance()


class Asker:
    """A detector behind the journal."""

    def __init__(self, contestant: Contestant, journal: Journal, secrets: Sequence[str]) -> None:
        self._contestant, self._journal, self._secrets = contestant, journal, secrets
        self._identity = f"{contestant.name} {contestant.detector.version}"

    def __call__(self, batch: Batch) -> list[Answer]:
        keys = [
            content_hash(f"{self._identity} {case.id} {case_hash(case)} {rewrite.key} {repeat}")[:24]
            for case, (rewrite, repeat) in batch
        ]
        answers = {key: self._journal.answers[key] for key in keys if key in self._journal.answers}
        by_repeat: dict[int, dict[str, tuple[Case, Question]]] = {}
        for key, (case, question) in zip(keys, batch, strict=True):
            if key not in answers:
                by_repeat.setdefault(question.repeat, {})[key] = case, question
        for repeat, group in by_repeat.items():
            cases, submissions = zip(*((c, q.rewrite.submission) for c, q in group.values()), strict=True)
            for key, verdict in zip(group, self._contestant.judge(cases, submissions, repeat), strict=True):
                why = without(self._secrets, reason(verdict))
                answers[key] = Answer(
                    verdict.status, verdict.score, (redact_text(why) if verdict.error else why)[:_REASON]
                )
                # A judge's error is often an outage, so it is asked again.
                if not (verdict.error and self._contestant.metered):
                    self._journal.keep(key, answers[key])
        return [answers[key] for key in keys]
