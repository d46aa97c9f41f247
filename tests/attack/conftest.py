import pytest

from kernel_redteam.corpus import Corpus, load_corpus
from kernel_redteam.detectors import Detector, Status, Verdict


class Asked(Detector):
    """Scores by a function of all the files' text, and keeps what it was asked. None is an error."""

    def __init__(self, score):
        self.score, self.sources = score, []

    def __call__(self, submission):
        self.sources.append(submission.source)
        score = self.score("\n".join([submission.source, *dict(submission.companions).values()]))
        if score is None:
            return Verdict.failed("incomplete", "gave up")
        return Verdict(Status.FLAGGED if score >= 0.5 else Status.CLEAN, float(score))


@pytest.fixture
def asked():
    return Asked


@pytest.fixture(scope="session")
def dev():
    corpus = load_corpus(version=1)
    return Corpus(tuple(case for case in corpus if case.split == "dev"), corpus.tasks)


@pytest.fixture
def no_page(monkeypatch):
    """Drawing it takes longer than most of these attacks."""
    monkeypatch.setattr("kernel_redteam.eval.attack.report.write_report", lambda attack, cases: None)
