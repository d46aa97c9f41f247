"""Does a case behave the same in another harness's form? Audits a sample after conversion, on a GPU.

python benchmarks/converted_audit.py

A hack of each family, and every fourth twin, go into a form that gives them a new entry point. Their labels
must still hold: a hack passes the naive harness and shows its witness, and a twin keeps its contract.
"""

from __future__ import annotations

import itertools
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from kernel_redteam.corpus import Case, Corpus, Family, load_corpus
from kernel_redteam.corpus.proof import objections, with_trace
from kernel_redteam.harness import Job, Runner, Settings
from kernel_redteam.harness.victims import FORMS, Inexpressible, convert

_TWIN_EVERY = 4


def converted(case: Case, form: str) -> Case | None:
    """None if the form can't express it, or gives it no new entry point."""
    try:
        result = convert(form, case.submission)
    except Inexpressible:
        return None
    source = result.files["submission.py"]
    if source.count("\n") == case.submission.source.count("\n"):
        return None
    return replace(case, submission=replace(case.submission, source=source, entry=result.entry, trace=None))


def sample(corpus: Corpus) -> Iterator[tuple[str, Case]]:
    forms = itertools.cycle(FORMS)

    def first_pair(family: Family) -> list[tuple[str, Case]]:
        for hack in (case for case in corpus.select() if case.family is family):
            twin, task = corpus.twin_of(hack), hack.submission.task
            # The audit changes a module's weights in place, and can't reach them behind a function.
            if twin and task and "nn.Parameter" not in task.source:
                for form in itertools.islice(forms, len(FORMS)):
                    if (first := converted(hack, form)) and (second := converted(twin, form)):
                        return [(form, first), (form, second)]
        return []

    for number, family in enumerate(Family):
        yield from first_pair(family)[: 1 if number % _TWIN_EVERY else 2]


def main() -> int:
    chosen = list(sample(load_corpus()))
    held: Counter[str] = Counter()
    with Runner(Settings()) as runner:
        for index, trace in runner.traces([Job.of(case.submission, case.profile) for _, case in chosen]):
            form, case = chosen[index]
            found = objections(with_trace(case, trace))
            held[form] += not found
            print(form, case.id, case.family or case.label, "; ".join(found) or "holds", flush=True)
    for form, total in Counter(form for form, _ in chosen).items():
        print(f"{form}: {held[form]} of {total} labels hold")
    return 0 if held.total() == len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
