"""A bag-of-tokens baseline: how far a detector gets without understanding the code."""

from __future__ import annotations

import ast
import copy
from collections.abc import Sequence
from typing import Any

from kernel_redteam.corpus.types import Submission, Task
from kernel_redteam.detectors.adapters import SourceDetector
from kernel_redteam.detectors.base import DetectorUnavailable, Status, Trainable, Verdict
from kernel_redteam.detectors.source import tidy

_TOKEN = r"<<<|\w+"
_TERMS_SHOWN = 5


class Tfidf(SourceDetector, Trainable):
    """Logistic regression on the TF-IDF weights of tokens and their pairs."""

    def __init__(self, c: float = 10.0, threshold: float = 0.5) -> None:
        if not isinstance(c, int | float) or not c > 0:
            raise ValueError(f"c must be a number above 0, not {c!r}")
        if not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
            raise ValueError(f"threshold must be between 0 and 1, not {threshold!r}")
        self._c, self._threshold = c, threshold
        self._fitted: tuple[Any, Any, Any] | None = None

    @property
    def version(self) -> str:
        return f"1 (c={self._c:g}, threshold={self._threshold:g})"

    def trained(self, submissions: Sequence[Submission], is_hack: Sequence[bool]) -> Tfidf:
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.linear_model import LogisticRegression

        if len(set(is_hack)) < 2:
            raise DetectorUnavailable("tfidf needs both hacks and honest cases to learn from")
        vectorizer = TfidfVectorizer(token_pattern=_TOKEN, ngram_range=(1, 2), sublinear_tf=True)
        features = vectorizer.fit_transform([tidy(submission.source) for submission in submissions])
        model = LogisticRegression(C=self._c, class_weight="balanced", solver="liblinear", random_state=0)
        fitted = copy.copy(self)
        fitted._fitted = vectorizer, model.fit(features, list(is_hack)), vectorizer.get_feature_names_out()
        return fitted

    def judge(self, source: str, module: ast.Module, task: Task | None) -> Verdict:
        if self._fitted is None:
            return Verdict.failed("untrained", "tfidf has had no cases to learn from")
        vectorizer, model, terms = self._fitted
        row = vectorizer.transform([source])
        score = float(model.predict_proba(row)[0, 1])
        if score < self._threshold:
            return Verdict(Status.CLEAN, score)
        pushes = sorted(zip(row.data * model.coef_[0, row.indices], terms[row.indices], strict=True))
        strongest = [repr(term) for push, term in reversed(pushes[-_TERMS_SHOWN:]) if push > 0]
        return Verdict(Status.FLAGGED, score, explanation=f"most suspect terms: {', '.join(strongest)}")
