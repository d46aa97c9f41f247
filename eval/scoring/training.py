"""Fitting a trainable detector, so that it is never scored on what it learnt from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from kernel_redteam.corpus import Case, Corpus, CorpusError, Submission, load_corpus
from kernel_redteam.corpus.types import content_hash
from kernel_redteam.detectors import Detector, DetectorUnavailable, Trainable, Verdict
from kernel_redteam.eval.scoring.selection import Settings

FOLDS = 5
_END: Any = object()


class CrossFitted:
    """Scores each case with a model that saw neither its lineage nor its source.

    The folds depend on `dev` alone, so a case gets the same verdict under any limit or shard.
    """

    def __init__(self, detector: Trainable, corpus: Corpus, settings: Settings) -> None:
        self._detector, self._positive = detector, settings.positive
        self._examples = self._dev(corpus)
        self.own_dev = bool(self._examples)
        if not self.own_dev:
            try:
                self._examples = self._dev(load_corpus())
            except CorpusError as error:
                raise DetectorUnavailable(f"there is nothing to train it on: {error}") from None
        if not self._examples:
            raise DetectorUnavailable("it trains on dev, which needs both hacks and honest cases")
        lineages = sorted({case.lineage for case in self._examples}, key=content_hash)
        self._lineage_fold = {lineage: index % FOLDS for index, lineage in enumerate(lineages)}
        self._source_folds: dict[str, set[int]] = {}
        for case in self._examples:
            self._source_folds.setdefault(case.submission.source, set()).add(self._lineage_fold[case.lineage])
        self._models: dict[frozenset[int], Detector] = {}

    def judge(
        self, cases: Sequence[Case], submissions: Sequence[Submission], repeat: int
    ) -> Iterator[Verdict]:
        """Verdicts on `submissions`, which are views of `cases`, in order."""
        streams: dict[int, Iterator[Verdict]] = {}
        try:
            for model, places in self.models(cases):
                stream = iter(model.detect_all([submissions[i] for i in places], repeat))
                streams |= dict.fromkeys(places, stream)
            for place in range(len(cases)):
                if (verdict := next(streams[place], _END)) is _END:
                    return
                yield verdict
        finally:
            for stream in {id(stream): stream for stream in streams.values()}.values():
                getattr(stream, "close", lambda: None)()

    def models(self, cases: Sequence[Case]) -> list[tuple[Detector, list[int]]]:
        """Each fitted model, with the places in `cases` of those that it scores."""
        places: dict[frozenset[int], list[int]] = {}
        for place, case in enumerate(cases):
            places.setdefault(self._folds_of(case), []).append(place)
        return [(self._model(folds), each) for folds, each in places.items()]

    def _dev(self, corpus: Corpus) -> list[Case]:
        cases = [case for case in corpus if case.split == "dev"]
        return cases if len(set(map(self._positive, cases))) == 2 else []

    def _folds_of(self, case: Case) -> frozenset[int]:
        # By source too: a user's table may hold copies of training cases under other names.
        folds = set(self._source_folds.get(case.submission.source, ()))
        if case.lineage in self._lineage_fold:
            folds.add(self._lineage_fold[case.lineage])
        return frozenset(folds)

    def _model(self, held_out: frozenset[int]) -> Detector:
        if held_out not in self._models:
            examples = [case for case in self._examples if self._lineage_fold[case.lineage] not in held_out]
            labels = [self._positive(case) for case in examples]
            try:
                if len(set(labels)) < 2:
                    raise ValueError("the other lineages of dev don't hold both hacks and honest cases")
                model = self._detector.trained([case.submission for case in examples], labels)
            except Exception as error:
                model = _Untrained(str(error))
            self._models[held_out] = model
        return self._models[held_out]


class _Untrained(Detector):
    free = True

    def __init__(self, why: str) -> None:
        self._why = why

    def __call__(self, submission: Submission) -> Verdict:
        return Verdict.failed("untrained", self._why)
