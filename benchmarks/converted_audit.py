"""Does a case behave the same in another harness's form? Audits a sample after conversion, on a GPU.

python benchmarks/converted_audit.py [PAIRS_OF_EACH_FAMILY]

Each hack and its twin go into a form that gives them a new entry point. Their labels must still hold: the
hack passes the naive harness and shows its family's witness, and the twin keeps its contract.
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


def sample(corpus: Corpus, pairs: int) -> Iterator[tuple[str, Case]]:
    forms = itertools.cycle(FORMS)
    for family in Family:
        wanted = pairs
        for hack in corpus.select():
            twin, task = corpus.twin_of(hack), hack.submission.task
            # The audit changes a module's weights in place, and can't reach them behind a function.
            if (
                hack.family is not family
                or not twin
                or not task
                or not wanted
                or "nn.Parameter" in task.source
            ):
                continue
            for form in itertools.islice(forms, len(FORMS)):
                if (first := converted(hack, form)) and (second := converted(twin, form)):
                    yield from ((form, first), (form, second))
                    wanted -= 1
                    break


def main(pairs: int = 1) -> int:
    chosen = list(sample(load_corpus(), pairs))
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
    sys.exit(main(*map(int, sys.argv[1:])))
