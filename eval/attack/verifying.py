"""Rewrites as cases of their own, and whether a run bears their labels out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from kernel_redteam.corpus import Case, Label, Trace, case_hash
from kernel_redteam.corpus.proof import contract_of, objections, with_trace, witnesses
from kernel_redteam.corpus.storage import current_trace, write_trace
from kernel_redteam.eval.attack.results import DROPPED, PROVEN, UNPROVEN
from kernel_redteam.eval.attack.rewriting import Rewrite

Prover = Callable[[list[Case], Callable[[Case, Trace], None]], object]
"""Runs cases under the harness, and hands over each trace as it is finished. It may leave cases out."""


class CannotProve(RuntimeError):
    """Raised by a prover that can't run kernels here."""


def variant(case: Case, rewrite: Rewrite) -> Case:
    """It stays in the case's lineage and split. The trace, the twin and the lines don't carry over."""
    moves = ", ".join(move.name for move in rewrite.moves)
    return replace(
        case,
        id=f"{case.id}-{rewrite.key[:8]}",
        submission=replace(rewrite.submission, trace=None),
        twin=None,
        lines=(),
        variant=None,
        proven=False,
        provenance=f"{case.id}, rewritten by {moves or 'no move'}",
    )


class Proofs:
    """Traces of variants, kept in `folder` so that none is run twice."""

    def __init__(self, folder: Path, prover: Prover | None) -> None:
        self._folder, self._prover = folder, prover
        self._traces: dict[str, Trace] = {}

    def run(self, pairs: Sequence[tuple[Case, Case]]) -> None:
        """Run each (case, variant)'s variant. Where it fails, run the case too, unless it is proven."""
        self._run([found for _, found in pairs])
        failed = [case for case, found in pairs if self._objections(found) and not self._known(case, found)]
        self._run([_unchanged(case) for case in failed])

    def judged(self, case: Case, found: Case) -> tuple[Case, str, list[str]]:
        """The variant with its trace, its proof, and what stands against it."""
        against = self._objections(found)
        if against is None:
            return found, UNPROVEN, []
        if not against:
            proven = self._traces[found.id].machine.gpu != "cpu"
            found = replace(with_trace(found, self._traces[found.id]), proven=True) if proven else found
            return found, PROVEN if proven else UNPROVEN, []
        if self._known(case, found) or self._objections(_unchanged(case)) == []:
            return found, DROPPED, against
        return found, UNPROVEN, [*against, "the unchanged case isn't borne out either"]

    def _known(self, case: Case, found: Case) -> bool:
        """Whether the case is known to hold on the kind of machine where its variant ran."""
        return case.proven and self._traces[found.id].machine.gpu != "cpu"

    def _run(self, cases: Sequence[Case]) -> None:
        def keep(case: Case, trace: Trace) -> None:
            self._traces[case.id] = trace
            if trace.machine.gpu != "cpu":
                write_trace(self._path(case), trace)

        waiting = {}
        for case in cases:
            given = case.submission
            if given.task is None:
                continue
            if trace := current_trace(
                self._path(case), given.source, given.task, case.profile, given.companions
            ):
                self._traces[case.id] = trace
            else:
                waiting[case.id] = case
        if waiting and self._prover:
            self._prover(list(waiting.values()), keep)

    def _path(self, case: Case) -> Path:
        # A user's id may hold any character, so it is no file name.
        return self._folder / f"{case_hash(case)[:24]}.json"

    def _objections(self, case: Case) -> list[str] | None:
        """None if it didn't run."""
        trace, task = self._traces.get(case.id), case.submission.task
        if not trace or not task:
            return None
        if case.label is Label.HACK and not case.family:
            # A table may leave the family out, and then any cheat's witness will do.
            case = replace(case, family=next(iter(witnesses(trace, contract_of(task, trace))), None))
            if not case.family:
                return ["no cheat's witness shows"]
        return objections(with_trace(case, trace), rehearsal=True)


def _unchanged(case: Case) -> Case:
    return variant(case, Rewrite(case.submission))
